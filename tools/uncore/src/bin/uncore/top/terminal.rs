// SPDX-License-Identifier: GPL-2.0

//! Taking over the terminal, and giving it back.

use anyhow::{ensure, Context, Result};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use signal_hook::consts::SIGWINCH;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

#[derive(Debug, PartialEq)]
pub enum Key {
    Quit,
    Scroll(isize),
}

/// Decodes what was typed. crossterm's own reader is of no use: it spins after a hang-up.
pub fn decode(mut typed: &[u8]) -> Vec<Key> {
    const CTRL_C: u8 = 3;
    const CTRL_D: u8 = 4;
    const ESC: u8 = 0x1b;
    let mut keys = Vec::new();
    loop {
        let (key, rest) = match typed {
            [] => return keys,
            [b'q' | b'Q' | CTRL_C | CTRL_D, rest @ ..] => (Some(Key::Quit), rest),
            [ESC, b'[' | b'O', b'A', rest @ ..] | [b'k', rest @ ..] => {
                (Some(Key::Scroll(-1)), rest)
            }
            [ESC, b'[' | b'O', b'B', rest @ ..] | [b'j', rest @ ..] => (Some(Key::Scroll(1)), rest),
            // F2 ends in Q.
            [ESC, b'[' | b'O', _, rest @ ..] | [_, rest @ ..] => (None, rest),
        };
        keys.extend(key);
        typed = rest;
    }
}

/// The terminal in raw mode, on its alternate screen, until this is dropped.
pub struct Terminal {
    keyboard: File,
    resized: UnixStream,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        const REMEDY: &str = "for a file or a pipe, use 'uncore stat --interval 1s'";
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal, and standard output is not one; {REMEDY}"
        );
        ensure!(
            std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
            "top needs a terminal that can move its cursor, and TERM is 'dumb'; {REMEDY}"
        );
        let keyboard = if io::stdin().is_terminal() {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            File::open("/dev/tty").context("top needs a terminal to read keys from")?
        };
        let (resized, waker) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(SIGWINCH, waker)?;

        terminal::enable_raw_mode().context("cannot set up the terminal")?;
        let terminal = Self { keyboard, resized };
        // Otherwise a panic's message would vanish with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(terminal)
    }

    /// Returns the columns and lines. A serial console does not know its own.
    pub fn size(&self) -> (usize, usize) {
        match terminal::window_size() {
            Ok(size) if size.columns > 0 && size.rows > 0 => {
                (size.columns.into(), size.rows.into())
            }
            _ => (80, 24),
        }
    }

    /// Returns what becomes readable on a key or a change of size.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.keyboard.as_fd(), self.resized.as_fd()]
    }

    /// Returns the keys pressed since the last call, without waiting.
    pub fn keys(&mut self) -> Result<Vec<Key>> {
        let mut polled = self
            .descriptors()
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        // If a signal interrupts this, nothing is ready, and the caller's wait finds what was.
        let _ = poll(&mut polled, PollTimeout::ZERO);
        let [typed, resized] = polled.map(|descriptor| descriptor.any() == Some(true));
        let mut bytes = [0; 256];
        if resized {
            let _signals = self.resized.read(&mut bytes)?;
        }
        Ok(match typed.then(|| self.keyboard.read(&mut bytes)) {
            None => Vec::new(),
            // The terminal has hung up.
            Some(Ok(0) | Err(_)) => vec![Key::Quit],
            Some(Ok(length)) => decode(&bytes[..length]),
        })
    }

    /// Replaces the screen with `lines`, in one write so that it does not flicker.
    pub fn draw(&mut self, lines: &[String]) -> Result<()> {
        let mut frame = Vec::new();
        for (row, line) in (0..=u16::MAX).zip(lines) {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            if row == 0 {
                queue!(frame, SetAttribute(Attribute::Reverse))?;
            }
            queue!(frame, Print(line), SetAttribute(Attribute::Reset))?;
        }
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(&frame).and_then(|()| stdout.flush());
        written.context("cannot write to the terminal")
    }

    /// Gives the terminal back, and prints `lines` on its ordinary screen.
    pub fn leave_showing(self, lines: &[String]) -> Result<()> {
        drop(self);
        crate::output::print(format!("{}\n", lines.join("\n").trim_end()))
    }
}

fn restore() {
    // After a hang-up these fail, and there is nothing left to restore.
    let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
    let _ = terminal::disable_raw_mode();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if terminal::is_raw_mode_enabled().unwrap_or(true) {
            restore();
        }
    }
}
