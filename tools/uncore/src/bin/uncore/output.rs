// SPDX-License-Identifier: GPL-2.0

//! Writing rows as a table, CSV or JSON Lines.

use crate::destination::Destination;
use crate::table;
use anyhow::{ensure, Context, Result};
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;
use uncore::recording::file::MAGIC;
use uncore::{Row, Value};

const COLUMNS: &str = "time,scope,metric,value,unit,coverage";

/// The choice of a format for programs.
#[derive(Clone, Copy, clap::Args)]
#[group(id = "format", multiple = false)]
pub struct Format {
    /// Write CSV with the columns time,scope,metric,value,unit,coverage
    #[arg(long)]
    pub csv: bool,

    /// Write JSON Lines with the same keys as the CSV columns
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn is_table(self) -> bool {
        !self.csv && !self.json
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: f64,
    scope: String,
    metric: &'a str,
    value: Option<Value>,
    unit: &'a str,
    coverage: f64,
}

impl<'a> Line<'a> {
    fn new(time: Duration, row: &'a Row) -> Self {
        Self {
            time: time.as_micros() as f64 / 1e6,
            scope: row.scope.to_string(),
            metric: &row.metric,
            value: row.value,
            unit: row.unit,
            // Rounded down, so that 1 means that nothing is missing.
            coverage: (row.coverage * 1e6).floor() / 1e6,
        }
    }
}

/// Writes all of `text` to standard output.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush());
    written.context("cannot write to standard output")
}

fn is_recording(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && start == *MAGIC
}

/// Standard output or a file.
pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    name: String,
    format: Format,
    started: bool,
}

impl Output {
    /// Opens `path` but leaves it as it is. None or `-` means standard output.
    pub fn reserve(path: Option<&Path>) -> Result<Option<Destination>> {
        let Some(path) = path.filter(|&p| p != Path::new("-")) else {
            return Ok(None);
        };
        ensure!(
            !is_recording(path),
            "{} is a recording, and -o would replace it; name another file for the output",
            path.display()
        );
        Destination::open(path, true)
    }

    /// Starts writing to what [`Output::reserve`] returned.
    pub fn start(reserved: Option<Destination>, format: Format) -> Result<Self> {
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
            format,
            started: false,
        })
    }

    /// Writes the rows of the span that ends at `time`. Only a table shows `title`.
    pub fn write(&mut self, title: &str, time: Duration, rows: &[Row]) -> Result<()> {
        let mut text = Vec::new();
        let lines = rows.iter().map(|row| Line::new(time, row));
        if self.format.csv {
            if !self.started {
                writeln!(text, "{COLUMNS}")?;
            }
            let mut csv = csv::WriterBuilder::new()
                .has_headers(false)
                .from_writer(&mut text);
            lines.into_iter().try_for_each(|line| csv.serialize(line))?;
            csv.flush()?;
        } else if self.format.json {
            for line in lines {
                serde_json::to_writer(&mut text, &line)?;
                text.push(b'\n');
            }
        } else {
            let separator = if self.started { "\n" } else { "" };
            write!(text, "{separator}{title}\n{}", table::render(rows))?;
        }
        self.started = true;
        self.raw(&text)
    }

    /// Writes bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) -> Result<()> {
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
