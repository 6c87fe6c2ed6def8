// SPDX-License-Identifier: GPL-2.0

//! `uncore record`.

use crate::destination::Destination;
use crate::report::describe_losses;
use crate::say;
use crate::workload::{Wake, Workload};
use anyhow::{bail, ensure, Context, Result};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use uncore::recording::file::{Entry, Writer};
use uncore::recording::{Losses, Tap, Translator};
use uncore::{input, Machine};
use uncore_ring::record::{LEAST_PERIOD, MOST_PERIOD, SETS};

/// Where a recording goes, and is looked for, unless a file is named.
pub const DEFAULT_FILE: &str = "uncore.data";

/// The longest that records wait in memory, and so the most that a kill can cost.
const WRITE_EVERY: Duration = Duration::from_millis(100);
/// How often to look for the records that start and end a recording, which wake nobody.
const LOOK_EVERY: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,

    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,

    /// The time between samples, from 100us to 60s
    #[arg(
        short = 'I',
        long,
        short_alias = 'i',
        value_name = "TIME",
        default_value = "100us"
    )]
    #[arg(value_parser = period)]
    interval: Duration,

    /// What to record, of memory, l3, bus, latency and links
    #[arg(
        long,
        value_name = "SET",
        value_delimiter = ',',
        default_value = "memory,l3"
    )]
    #[arg(value_parser = set)]
    sets: Vec<u64>,

    /// The command to run; its status becomes ours. Without one, record until Ctrl-C
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn period(text: &str) -> Result<Duration> {
    let period = input::duration(text)?;
    let allowed = LEAST_PERIOD.into()..=MOST_PERIOD.into();
    ensure!(
        allowed.contains(&period.as_nanos()),
        "the interval must be from 100us to 60s"
    );
    Ok(period)
}

fn set(text: &str) -> Result<u64> {
    let names = SETS.map(|(name, _)| name);
    match names
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text.trim()))
    {
        Some(bit) => Ok(1 << bit),
        None => bail!("use some of: {}", names.join(", ")),
    }
}

struct Recorder<'a> {
    tap: Tap,
    translator: Translator,
    /// The latest entry, whose room the next one takes over.
    entry: Entry,
    writer: Writer<Destination>,
    path: &'a Path,
    losses: Losses,
    /// The first lanes that have not taken a sample yet; unknown until the header.
    unstarted: Option<Vec<u32>>,
    ended: bool,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write to {}", path.display())
}

impl Recorder<'_> {
    /// Moves what has arrived into the file, and returns whether anything had.
    fn drain(&mut self) -> Result<bool> {
        let records = self.tap.read(|record| {
            self.translator.translate_into(record, &mut self.entry)?;
            self.losses.note(&self.entry);
            match (&self.entry, &mut self.unstarted) {
                (Entry::Header(header), _) => self.unstarted = Some((0..header.lanes).collect()),
                (Entry::Step(_) | Entry::Closed(_), Some(lanes)) if !lanes.is_empty() => {
                    lanes.retain(|&lane| lane != record.lane);
                }
                (Entry::End, _) => self.ended = true,
                _ => {}
            }
            self.writer
                .write(&self.entry)
                .with_context(|| cannot_write(self.path))
        })?;
        self.writer
            .flush()
            .with_context(|| cannot_write(self.path))?;
        Ok(records > 0)
    }

    fn drain_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let mut waited = Duration::ZERO;
        while !is_done(self) {
            ensure!(
                waited < PATIENCE,
                "the kernel has stopped sending records; see dmesg"
            );
            std::thread::sleep(LOOK_EVERY);
            waited = if self.drain()? {
                Duration::ZERO
            } else {
                waited + LOOK_EVERY
            };
        }
        Ok(())
    }

    fn record(mut self, workload: &mut Workload) -> Result<()> {
        self.writer.output().keep()?;
        let mut wake = Wake::Due;
        while wake == Wake::Due {
            wake = workload.wait(Some(Instant::now() + WRITE_EVERY), &[self.tap.as_fd()])?;
            self.drain()
                .context("the recording stops here, and what was written can be read")?;
        }
        self.tap.end()?;
        self.drain_until(|recorder| recorder.ended)?;
        say(format_args!(
            "wrote {}: {}",
            self.path.display(),
            describe_losses(&self.losses)
        ));
        Ok(())
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut workload = Workload::new()?;
    let machine = Machine::discover()?;
    let sets = arguments.sets.iter().fold(0, |all, set| all | set);
    let tap = Tap::start(&machine, sets, arguments.interval)?;
    let path = &arguments.output;
    let writer = Writer::new(Destination::create(path, arguments.force)?);
    let command = arguments
        .command
        .iter()
        .map(|word| word.to_string_lossy().into());
    let mut recorder = Recorder {
        tap,
        translator: Translator::new(machine, command.collect()),
        entry: Entry::End,
        writer: writer.with_context(|| cannot_write(path))?,
        path,
        losses: Losses::default(),
        unstarted: None,
        ended: false,
    };
    // The command starts only once every domain has its baseline.
    recorder.drain_until(|recorder| recorder.unstarted.as_ref().is_some_and(Vec::is_empty))?;
    workload.spawn(&arguments.command)?;
    let outcome = recorder.record(&mut workload);
    workload.finish(outcome)
}
