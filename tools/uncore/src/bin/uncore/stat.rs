// SPDX-License-Identifier: GPL-2.0

//! `uncore stat`.

use crate::options::{self, Reading, Selecting};
use crate::output::{Format, Output};
use crate::workload::{Wake, Workload};
use crate::{say, table};
use anyhow::Result;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use uncore::{rows, Per, Selection, Session};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print figures this often, such as 100ms or 2s
    #[arg(short = 'I', long, short_alias = 'i', value_name = "TIME")]
    #[arg(value_parser = options::interval)]
    interval: Option<Duration>,

    /// Stop after this many intervals, which are 1s unless given
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Break figures down further; the system and the sockets are always given
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    per: Vec<Per>,

    #[command(flatten)]
    format: Format,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    selecting: Selecting,

    #[command(flatten)]
    reading: Reading,

    /// Accepted for perf stat's sake: uncore counters always cover all CPUs
    #[arg(short, long, hide = true)]
    all_cpus: bool,

    /// The command to run; its status becomes ours
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut workload = Workload::new()?;
    let selection = arguments.selecting.selection();
    let session = arguments.reading.start(&selection)?;
    for metric in selection.left_out(session.machine())? {
        say(format_args!(
            "{metric} is not available on this machine; 'uncore list' shows what is"
        ));
    }
    let reserved = Output::reserve(arguments.output.as_deref())?;
    workload.spawn(&arguments.command)?;
    let outcome = Output::start(reserved, arguments.format)
        .and_then(|mut output| count(&arguments, &selection, session, &mut output, &mut workload));
    workload.finish(outcome)
}

fn count(
    arguments: &Arguments,
    selection: &Selection,
    mut session: Session,
    output: &mut Output,
    workload: &mut Workload,
) -> Result<()> {
    let interval = arguments
        .interval
        .or(arguments.count.map(|_| DEFAULT_INTERVAL));
    // Even with nothing to print, look now and then for domains that have returned.
    let period = interval.unwrap_or(DEFAULT_INTERVAL);
    let mut deadline = session.started();
    let (mut intervals, mut said) = (0, BTreeSet::new());

    let wake = loop {
        // Keep to the schedule, but do not make up for intervals that were missed.
        deadline += period;
        if deadline < Instant::now() {
            deadline = Instant::now() + period;
        }
        let wake = workload.wait(Some(deadline), &[])?;
        let sample = session.sample()?;
        intervals += 1;
        if interval.is_some() {
            let title = format!("{:.3} s", sample.time.as_secs_f64());
            output.write(
                &title,
                sample.time,
                &rows(&sample, selection, &arguments.per),
            )?;
            output.flush()?;
        }
        // Without an interval, a turn missed in the last moment of the run is nothing to report.
        let totals = &session.totals().events;
        if interval.is_some() || totals.values().any(|m| m.running == 0 || m.gap > 0) {
            for notice in session.notices() {
                if said.insert(notice.clone()) {
                    say(session.explain(notice));
                }
            }
        }
        if wake != Wake::Due || Some(intervals) == arguments.count {
            break wake;
        }
    };

    let totals = session.totals();
    let title = format!("Total over {:.3} s", totals.span.as_secs_f64());
    let rows = rows(totals, selection, &arguments.per);
    if interval.is_none() || arguments.format.is_table() {
        output.write(&title, totals.time, &rows)?;
    } else if wake == Wake::Interrupted {
        // Among the intervals' rows, totals would be added up with them.
        say(format_args!("{title}\n{}", table::render(&rows).trim_end()));
    }
    output.flush()
}
