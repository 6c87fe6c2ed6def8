// SPDX-License-Identifier: GPL-2.0

//! Standard output, standard error and the file of `-o`.

pub mod destination;
pub mod file_name;

use crate::output::destination::{Access, Destination};
use anyhow::{ensure, Context, Result};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use uncore_core::format::MAGIC;
use uncore_core::text::printable;

/// Writes a line to standard error, which unlike `eprintln!` survives its being closed.
pub fn say(message: impl Display) {
    // A message can quote names that others chose.
    let lines: Vec<_> = message.to_string().split('\n').map(printable).collect();
    let text = format!("uncore: {}\n", lines.join("\n"));
    if cfg!(test) {
        // The tests' harness captures only this.
        eprint!("{text}");
    } else {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Returns whether the reader of our output has gone, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints a report and returns its status, which a closed pipe must not turn into success.
pub fn conclude(report: &impl Display, good: bool) -> Result<ExitCode> {
    match print(format!("{report}\n")) {
        Err(error) if is_closed_pipe(&error) => {}
        written => written?,
    }
    Ok(if good {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Writes all of `text` to standard output.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
        .context("cannot write to standard output")
}

/// Returns whether `path` is a file that `uncore record` has written.
pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && start == *MAGIC
}

/// Standard output or a file.
pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    name: String,
}

impl Output {
    /// Opens `path` but leaves it as it is. None or `-` means standard output.
    pub fn reserve(path: Option<&Path>) -> Result<Option<Destination>> {
        Self::reserve_with(path, Access::Private)
    }

    /// Does the same for an output that need not be private.
    pub fn reserve_with(path: Option<&Path>, access: Access) -> Result<Option<Destination>> {
        let Some(path) = path.filter(|&path| path != Path::new("-")) else {
            return Ok(None);
        };
        ensure!(
            !is_recording(path),
            "{} is a recording, and -o would replace it; name another file for the output",
            path.display()
        );
        Destination::open(path, true, access)
    }

    /// Starts writing to what [`Output::reserve`] returned.
    pub fn start(reserved: Option<Destination>) -> Result<Self> {
        let (writer, name): (Box<dyn Write>, _) = match reserved {
            Some(mut destination) => {
                destination.keep()?;
                let name = destination.name.clone();
                (Box::new(destination), name)
            }
            None => (Box::new(io::stdout()), "standard output".into()),
        };
        Ok(Self {
            writer: BufWriter::new(writer),
            name,
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let result = self.writer.write_all(bytes);
        self.explain(result)
    }

    pub fn flush(&mut self) -> Result<()> {
        let result = self.writer.flush();
        self.explain(result)
    }

    fn explain(&self, result: io::Result<()>) -> Result<()> {
        result.with_context(|| format!("cannot write to {}", self.name))
    }
}
