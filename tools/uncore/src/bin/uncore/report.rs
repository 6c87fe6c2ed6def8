// SPDX-License-Identifier: GPL-2.0

//! `uncore report`.

mod html;
mod perfetto;
mod text;

use crate::output::{Format, Output};
use crate::record::DEFAULT_FILE;
use crate::say;
use anyhow::{ensure, Context, Result};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use uncore::recording::{summary::Summary, Timeline};
use uncore::{rows, Per, Selection};

pub use text::describe_losses;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,

    #[command(flatten)]
    format: Format,

    /// Write a self-contained page with a timeline that can be zoomed
    #[arg(long, conflicts_with_all = ["format", "perfetto"])]
    html: bool,

    /// Write a Perfetto trace with counter tracks, on CLOCK_BOOTTIME
    #[arg(long, conflicts_with = "format")]
    perfetto: bool,

    /// Break figures down further; the system and the sockets are always given
    #[arg(
        long,
        value_delimiter = ',',
        ignore_case = true,
        conflicts_with = "html"
    )]
    per: Vec<Per>,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// A recording that can be read from its start more than once.
struct Source<'a>(&'a Path);

impl Source<'_> {
    /// Runs `pass` over the recording.
    fn read<T>(&self, pass: impl FnOnce(&mut Timeline<File>) -> Result<T>) -> Result<T> {
        let cannot_read = || format!("cannot read {}", self.0.display());
        let file = File::open(self.0).with_context(cannot_read)?;
        let mut timeline = Timeline::new(file).with_context(cannot_read)?;
        pass(&mut timeline).with_context(|| format!("while reporting on {}", self.0.display()))
    }

    /// Runs `pass` to the recording's end, and warns if that comes too soon.
    fn read_whole<T>(&self, pass: impl FnOnce(&mut Timeline<File>) -> Result<T>) -> Result<T> {
        self.read(|timeline| {
            let result = pass(timeline)?;
            if !timeline.is_complete() {
                say(format_args!(
                    "warning: {} was cut short; this is what it holds up to its last whole record",
                    self.0.display()
                ));
            }
            Ok(result)
        })
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        file, format, per, ..
    } = &arguments;
    let destination = arguments.output.as_deref();
    ensure!(
        !(arguments.perfetto && destination.is_none() && io::stdout().is_terminal()),
        "a Perfetto trace is binary; name a file for it with -o"
    );
    // Refuse a bad destination before a long read, but change it only once there is a report.
    let reserved = Output::reserve(destination)?;
    let open = || Output::start(reserved, *format);
    let source = Source(file);

    if arguments.perfetto {
        source.read_whole(|timeline| perfetto::write(timeline, per, &mut open()?))?;
    } else if !format.is_table() {
        source.read_whole(|timeline| {
            let mut output = open()?;
            while timeline.advance()? {
                let sample = timeline.sample();
                output.write("", sample.time, &rows(&sample, &Selection::default(), per))?;
            }
            output.flush()
        })?;
    } else {
        ensure!(
            fs::metadata(file)
                .ok()
                .is_none_or(|it| it.is_file() || it.is_dir()),
            "a summary reads its recording twice, so it cannot come from a pipe; save it first"
        );
        let (summary, report) = source.read_whole(|timeline| {
            let summary = Summary::of(timeline)?;
            let report = text::render(&source, timeline, &summary, per)?;
            Ok((summary, report))
        })?;
        let mut output = open()?;
        match arguments.html {
            true => {
                source.read(|timeline| html::write(timeline, &summary, &report, &mut output))?
            }
            false => output.raw(report.as_bytes())?,
        }
        output.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}
