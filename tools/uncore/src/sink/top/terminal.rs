// SPDX-License-Identifier: GPL-2.0

//! Taking over the terminal, and giving it back.

use crate::output;
use crate::sink::top::View;
use anyhow::{ensure, Context, Result};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Attribute, Print};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use signal_hook::consts::SIGWINCH;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use unicode_width::UnicodeWidthStr;

#[derive(Debug, PartialEq)]
pub enum Key {
    Quit,
    Scroll(isize),
    Pause,
    /// Sort the users by the next column.
    Sort,
    /// Show all channels, or fold the even ones.
    Channels,
    /// Move through a recording by this many intervals.
    Seek(isize),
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
            [b's' | b'S', rest @ ..] => (Some(Key::Sort), rest),
            [b'c' | b'C', rest @ ..] => (Some(Key::Channels), rest),
            [b' ', rest @ ..] => (Some(Key::Pause), rest),
            [ESC, b'[' | b'O', b'C', rest @ ..] | [b'l', rest @ ..] => (Some(Key::Seek(1)), rest),
            [ESC, b'[' | b'O', b'D', rest @ ..] | [b'h', rest @ ..] => (Some(Key::Seek(-1)), rest),
            [ESC, b'[', b'6', b'~', rest @ ..] | [b'>', rest @ ..] => (Some(Key::Seek(10)), rest),
            [ESC, b'[', b'5', b'~', rest @ ..] | [b'<', rest @ ..] => (Some(Key::Seek(-10)), rest),
            [ESC, b'[' | b'O', b'H', rest @ ..]
            | [ESC, b'[', b'1', b'~', rest @ ..]
            | [b'g', rest @ ..] => (Some(Key::Seek(isize::MIN)), rest),
            // F2 ends in Q.
            [ESC, b'[' | b'O', _, rest @ ..] | [_, rest @ ..] => (None, rest),
        };
        keys.extend(key);
        typed = rest;
    }
}

/// What a terminal shows, so that only the lines that change are sent to it.
#[derive(Default)]
struct Shown {
    width: usize,
    lines: Vec<String>,
}

impl Shown {
    /// Returns what makes the terminal show `lines`, with the first in reverse video.
    fn change_to(&mut self, width: usize, lines: Vec<String>) -> io::Result<Vec<u8>> {
        let mut commands = Vec::new();
        if (self.width, self.lines.len()) != (width, lines.len()) {
            self.lines = vec![String::new(); lines.len()];
            queue!(commands, Clear(ClearType::All))?;
        }
        for ((old, line), row) in self.lines.iter().zip(&lines).zip(0..) {
            if old == line {
                continue;
            }
            queue!(commands, MoveTo(0, row))?;
            if row == 0 {
                let (on, off) = (Attribute::Reverse, Attribute::Reset);
                queue!(commands, Print(format_args!("{on}{line}{off}")))?;
            } else {
                queue!(commands, Print(line))?;
            }
            // After a full line, the cursor is still on its last character.
            if line.len() < width || line.width() < width {
                queue!(commands, Clear(ClearType::UntilNewLine))?;
            }
        }
        *self = Self { width, lines };
        Ok(commands)
    }
}

/// The terminal in raw mode, on its alternate screen, until this is dropped.
pub struct Terminal {
    shown: Shown,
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
        let terminal = Self {
            shown: Shown::default(),
            keyboard,
            resized,
        };
        // A message on the alternate screen would vanish with it.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(terminal)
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
            // The terminal may have cut its lines, even if it is back at its old size.
            self.shown = Shown::default();
        }
        Ok(match typed.then(|| self.keyboard.read(&mut bytes)) {
            None => Vec::new(),
            // The terminal has hung up.
            Some(Ok(0) | Err(_)) => vec![Key::Quit],
            Some(Ok(length)) => decode(&bytes[..length]),
        })
    }

    pub fn draw(&mut self, view: &mut View) -> Result<()> {
        let (width, height) = size();
        output::print(self.shown.change_to(width, view.lines(width, height))?)
    }

    /// Gives the terminal back, and prints `view` on its ordinary screen.
    pub fn leave_showing(self, view: &mut View) -> Result<()> {
        drop(self);
        let (width, height) = size();
        let lines = view.lines(width, height);
        let text = Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n");
        output::print(format!("{}\n", text.trim_end()))
    }
}

/// Returns the screen's width and height. A serial console does not know its own.
fn size() -> (usize, usize) {
    match terminal::window_size() {
        Ok(size) if size.columns > 0 && size.rows > 0 => (size.columns.into(), size.rows.into()),
        _ => (80, 24),
    }
}

fn restore() {
    // After a hang-up these fail, and there is nothing left to restore.
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The hook has restored it, and doing so again would put the cursor above the message.
        if !std::thread::panicking() {
            restore();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_lines_are_sent_until_the_size_changes() {
        let mut shown = Shown::default();
        let mut send = |width, lines: [&str; 3]| {
            let commands = shown.change_to(width, lines.map(Into::into).into());
            String::from_utf8(commands.unwrap())
                .unwrap()
                .replace('\x1b', "^")
        };
        let all = "^[2J^[1;1H^[7mtop ^[0m^[2;1H██^[K";
        assert_eq!(send(4, ["top ", "██", ""]), all);
        assert_eq!(send(4, ["top ", "██", ""]), "");
        assert_eq!(send(4, ["top ", "", "行列"]), "^[2;1H^[K^[3;1H行列");
        assert_eq!(send(5, ["", "", "行列"]), "^[2J^[3;1H行列^[K");
    }

    #[test]
    fn keys_are_decoded_and_others_ignored() {
        let keys = decode(b"x\x1b[A\x1bOB\x1bOQj\x03");
        let expected = [Key::Scroll(-1), Key::Scroll(1), Key::Scroll(1), Key::Quit];
        assert_eq!(keys, expected);
        assert_eq!(decode(b"cs"), [Key::Channels, Key::Sort]);
        let keys = decode(b" \x1b[C\x1b[5~h");
        assert_eq!(
            keys,
            [Key::Pause, Key::Seek(1), Key::Seek(-10), Key::Seek(-1)]
        );
    }
}
