// SPDX-License-Identifier: GPL-2.0

//! `uncore report`: from a recording to a summary, rows, a page or a Perfetto trace.

mod job;

use crate::cli::options::{self, Breakdown, Limit, DEFAULT_FILE};
use crate::output::{say, Output};
use crate::parse;
use crate::run;
use crate::run::calibration;
use crate::run::replay::{self, FileIntervals};
use crate::sink::answer::Medium;
use crate::sink::interval_rows::IntervalRows;
use crate::sink::perfetto::{self, Budget};
use crate::sink::rows::{Columns, Format, RowWriter};
use crate::sink::summarizer::summarize;
use crate::sink::summary::Report;
use crate::sink::{blocks, html, regions, summary, table};
use anyhow::{ensure, Context, Result};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use uncore_core::analysis::{bursts, BURSTS};
use uncore_core::source::Header;
use uncore_core::{Scope, Selection, Window};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording, or those of a job's nodes, which are aligned by the wall clock
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    columns: Columns,

    /// Show every table and every finding, in place of the short answer
    #[arg(short, long)]
    verbose: bool,

    /// Write a self-contained page with a timeline that can be zoomed
    #[arg(long, conflicts_with = "format", conflicts_with = "perfetto")]
    html: bool,

    /// Write a Perfetto trace with counter tracks, on CLOCK_BOOTTIME, or for a job on Unix time
    #[arg(long, conflicts_with = "format")]
    perfetto: bool,

    /// Keep a Perfetto trace within this size, by joining intervals around their peaks, unless the input is a pipe
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "256MiB",
        requires = "perfetto"
    )]
    #[arg(value_parser = options::max_size)]
    max_size: u64,

    /// Give a row for each region that was marked
    #[arg(long)]
    regions: bool,

    /// Start this long after the recording does, such as 90s or 1h 5min
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Duration>,

    /// End this long after the recording starts
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Duration>,

    /// Join the recording's intervals into ones this long
    #[arg(short = 'I', long, short_alias = 'i', value_name = "TIME")]
    #[arg(value_parser = |text: &str| parse::interval(text, Duration::from_micros(1)))]
    interval: Option<Duration>,

    #[command(flatten)]
    breakdown: Breakdown,

    #[command(flatten)]
    limit: Limit,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn moment(text: &str) -> Result<Duration> {
    parse::duration(if text.trim() == "0" { "0s" } else { text })
}

fn say_unmeasured(intervals: &FileIntervals) {
    for sentence in &intervals.header().unmeasured {
        say(table::printable(sentence));
    }
}

impl Arguments {
    /// Returns the only recording.
    fn file(&self) -> &Path {
        &self.files[0]
    }

    fn medium(&self) -> Medium {
        if self.html {
            Medium::Page
        } else {
            Medium::Terminal
        }
    }

    /// Fails if `--per` asks for tasks, and the recording at `path` has none.
    fn check_tasks(&self, path: &Path, header: &Header) -> Result<()> {
        ensure!(
            !self.breakdown.has_tasks() || header.has_tasks,
            "{} does not say who read; record that with 'uncore record --per process'",
            path.display()
        );
        Ok(())
    }

    /// Returns the sections of `report` that are wanted, as text.
    fn text(&self, report: &Report) -> String {
        blocks::text(if self.verbose {
            &report.details
        } else {
            &report.answer
        })
    }

    fn window(&self) -> Window {
        let mut window = Window::default();
        window.from = self.from.unwrap_or_default();
        window.to = self.to;
        window.step = self.interval;
        window.ends_with_tasks = self.breakdown.has_tasks();
        window
    }

    /// Runs `pass` over the part of the recording that is wanted.
    fn read<T>(&self, pass: impl FnOnce(&mut FileIntervals) -> Result<T>) -> Result<T> {
        let mut intervals = replay::open_part(self.file(), self.window())?;
        replay::set_peak(intervals.header_mut(), self.limit.peak);
        self.check_tasks(self.file(), intervals.header())?;
        pass(&mut intervals)
            .with_context(|| format!("while reporting on {}", self.file().display()))
    }

    /// Runs `pass` to the end of that part, and warns if the file ends too soon.
    fn read_whole<T>(&self, pass: impl FnOnce(&mut FileIntervals) -> Result<T>) -> Result<T> {
        self.read(|intervals| {
            replay::check_nodes(self.file(), intervals.header(), &self.breakdown.labels())?;
            calibration::say_if_ignored(intervals.header());
            let result = pass(intervals)?;
            if !intervals.is_complete() {
                say(format_args!(
                    "warning: {} was cut short; this is what it holds up to its last whole record",
                    self.file().display()
                ));
            }
            Ok(result)
        })
    }

    fn row_writer(&self, intervals: &FileIntervals, output: Output) -> RowWriter {
        say_unmeasured(intervals);
        RowWriter::new(output, self.format, self.columns, intervals)
    }

    fn write_rows(&self, intervals: &mut FileIntervals, output: Output) -> Result<()> {
        // Timestamps count from the first sample, which only the first interval shows.
        let has_interval = intervals.advance()?;
        let writer = self.row_writer(intervals, output);
        let mut sink = IntervalRows::new(intervals.header(), &self.breakdown.labels(), writer);
        if has_interval {
            run::Sink::interval(&mut sink, intervals)?;
            run::to_end(intervals, &mut sink)?;
        }
        sink.finish(intervals)
    }

    fn write_regions(&self, intervals: &mut FileIntervals, mut output: Output) -> Result<()> {
        let summary = summarize(intervals, &[])?;
        let selection = Selection::of_source(intervals.header());
        if self.format.is_table() {
            let section = regions::section(&summary.regions, &selection, intervals.began());
            output.write(blocks::text(&[section]).as_bytes())?;
            return output.flush();
        }
        regions::notes(&summary.regions).iter().for_each(say);
        let mut writer = self.row_writer(intervals, output);
        writer.write(
            String::new,
            summary.totals.time(),
            &regions::rows(&summary.regions, &selection),
        )?;
        writer.flush()
    }

    fn write_trace(&self, open: impl FnOnce() -> Result<Output>) -> Result<()> {
        let per = &self.breakdown.labels();
        let budget = if replay::is_stream(self.file()) {
            Budget::NONE
        } else {
            self.read(|intervals| Budget::find(intervals, per, self.max_size))?
        };
        self.read_whole(|intervals| {
            say_unmeasured(intervals);
            perfetto::write(intervals, per, budget, &mut open()?)
        })
    }

    fn write_summary(&self, open: impl FnOnce() -> Result<Output>) -> Result<()> {
        ensure!(
            !replay::is_stream(self.file()),
            "a summary reads its recording twice, so it cannot come from a pipe; save it first"
        );
        let (summary, report) = self.read_whole(|intervals| {
            let mut summary = summarize(intervals, &self.breakdown.labels())?;
            if let (None, Some(system)) = (&summary.bursts, summary.bandwidth.get(&Scope::system()))
            {
                let threshold = system.burst_threshold();
                summary.bursts = Some(self.read(|afresh| bursts(afresh, threshold, BURSTS))?);
            }
            let report = summary::report(
                intervals,
                &summary,
                &self.breakdown.labels(),
                self.window(),
                self.medium(),
            );
            Ok((summary, report))
        })?;
        let mut output = open()?;
        if self.html {
            let per = self.breakdown.labels();
            self.read(|afresh| html::write(afresh, &summary, &report, &per, &mut output))?;
        } else {
            output.write(self.text(&report).as_bytes())?;
        }
        output.flush()
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let destination = arguments.output.as_deref();
    ensure!(
        !(arguments.perfetto && destination.is_none() && io::stdout().is_terminal()),
        "a Perfetto trace is binary; name a file for it with -o"
    );
    ensure!(
        arguments
            .to
            .is_none_or(|to| to > arguments.from.unwrap_or_default()),
        "--to must be later than --from; both count from the start of the recording"
    );
    ensure!(
        !arguments.columns.has_any() || !arguments.format.is_table(),
        "--timestamp and --host add columns to rows; use them with --csv or --json"
    );
    ensure!(
        !arguments.regions || arguments.breakdown.labels().is_empty(),
        "a region has figures only for the whole machine; leave out --per"
    );
    ensure!(
        !arguments.perfetto || !arguments.breakdown.has_tasks(),
        "a Perfetto trace has no tracks for processes or cgroups; use --csv or --json for those"
    );
    if arguments.files.len() > 1 {
        return job::run(&arguments).map(|()| ExitCode::SUCCESS);
    }
    if (arguments.from.is_some() || arguments.to.is_some()) && !replay::is_stream(arguments.file())
    {
        ensure!(
            arguments.read(FileIntervals::advance)?,
            "{} has no interval in that part; 'uncore report' gives its length and its period",
            arguments.file().display()
        );
    }
    // Refuse a bad destination before a long read, but change it only once there is a report.
    let reserved = Output::reserve(destination)?;
    let open = || Output::start(reserved);

    if arguments.perfetto {
        arguments.write_trace(open)?;
    } else if arguments.regions && !arguments.html {
        arguments.read_whole(|intervals| arguments.write_regions(intervals, open()?))?;
    } else if !arguments.format.is_table() {
        arguments.read_whole(|intervals| arguments.write_rows(intervals, open()?))?;
    } else {
        arguments.write_summary(open)?;
    }
    Ok(ExitCode::SUCCESS)
}
