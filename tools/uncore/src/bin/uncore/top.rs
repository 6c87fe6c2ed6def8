// SPDX-License-Identifier: GPL-2.0

//! `uncore top`.

mod terminal;
#[cfg(test)]
mod tests;
mod view;

use crate::options::Reading;
use crate::workload::{Wake, Workload};
use anyhow::Result;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use terminal::{Key, Terminal};
use uncore::{input, Machine, Metric, Selection};
use view::View;

#[derive(clap::Args)]
pub struct Arguments {
    /// Update this often, such as 500ms or 2s
    #[arg(short = 'I', long, short_aliases = ['i', 'd'], value_name = "TIME")]
    #[arg(default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// Stop after this many intervals, and leave the last one on the screen
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    #[command(flatten)]
    reading: Reading,
}

fn interval(text: &str) -> Result<Duration> {
    input::interval(text, Duration::from_millis(50))
}

/// Selects only what is shown, so that no other event competes for the counters.
fn selection(machine: &Machine) -> Result<Selection> {
    let probes = Selection::default().probes(machine)?;
    let wanted = |metric: &Metric| view::shows(metric) && metric.is_measured_by(&probes);
    Ok(Selection {
        metrics: Metric::ALL.into_iter().filter(wanted).collect(),
        events: Vec::new(),
    })
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut signals = Workload::new()?;
    let selection = selection(&Machine::discover()?)?;
    let mut session = arguments.reading.start(&selection)?;
    let mut terminal = Terminal::open()?;
    let mut view = View::new(arguments.interval);
    let mut deadline = session.started() + arguments.interval;
    let mut intervals = 0;

    while Some(intervals) != arguments.count {
        let (width, height) = terminal.size();
        terminal.draw(&view.render(width, height))?;
        if signals.wait(Some(deadline), &terminal.descriptors())? != Wake::Due {
            break;
        }
        for key in terminal.keys()? {
            match key {
                Key::Quit => return Ok(ExitCode::SUCCESS),
                Key::Scroll(lines) => view.scroll(lines),
            }
        }
        if Instant::now() >= deadline {
            let sample = session.sample()?;
            let notice = session.notices().first().map(ToString::to_string);
            view.update(&sample, &selection, notice);
            intervals += 1;
            // Keep to the schedule, but do not make up for intervals that were missed.
            deadline += arguments.interval;
            if deadline < Instant::now() {
                deadline = Instant::now() + arguments.interval;
            }
        }
    }
    if Some(intervals) == arguments.count {
        let (width, height) = terminal.size();
        terminal.leave_showing(&view.render(width, height))?;
    }
    Ok(ExitCode::SUCCESS)
}
