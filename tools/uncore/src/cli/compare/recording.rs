// SPDX-License-Identifier: GPL-2.0

//! Reading one side of a comparison, and finding out whether its runs are whole.

use crate::run::markers::{EXITED, STARTED, STOPPED};
use crate::run::{self, replay};
use crate::sink::comparison::runs::{Runs, MOST_RUNS};
use crate::sink::comparison::Side;
use crate::sink::summary::FAILED;
use anyhow::{ensure, Context, Result};
use std::path::Path;
use uncore_core::source::{Entry, Header, Source};
use uncore_core::text::printable;
use uncore_core::{CommandCounts, Intervals, Label};

/// A source that notes what becomes of the command. Its entries can come after every interval, and
/// an interval can have those of several runs.
struct Watched<S> {
    source: S,
    is_command_running: bool,
    has_stopped: bool,
    failure: Option<String>,
    /// What it read in each run.
    reads: Vec<Option<CommandCounts>>,
}

impl<S: Source> Source for Watched<S> {
    #[inline]
    fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        let entry = self.source.next_entry()?;
        match entry {
            Some(Entry::Marker(_, STARTED)) => {
                self.is_command_running = true;
                if self.reads.len() < MOST_RUNS {
                    self.reads.push(None);
                }
            }
            Some(Entry::Marker(_, EXITED)) => self.is_command_running = false,
            Some(Entry::Marker(_, STOPPED)) => self.has_stopped = true,
            Some(Entry::Marker(_, name)) if name.starts_with(FAILED) => {
                self.failure.get_or_insert_with(|| printable(name));
            }
            Some(Entry::Command(counts)) => {
                if let Some(sum) = self.reads.last_mut() {
                    counts.add_to(sum);
                }
            }
            _ => {}
        }
        Ok(entry)
    }

    fn has_sample_next(&self) -> bool {
        self.source.has_sample_next()
    }

    fn is_live(&self) -> bool {
        self.source.is_live()
    }

    fn damaged(&self) -> String {
        self.source.damaged()
    }
}

/// What is known of a recording besides its figures.
pub struct State {
    pub header: Header,
    /// Says why none of its figures can be judged.
    pub fault: Option<String>,
    /// Says that it has only the first part of a run, whose rates are still good.
    pub stopped_early: Option<String>,
}

pub fn read(path: &Path, per: &[Label]) -> Result<(Side, State)> {
    let name = printable(&path.to_string_lossy());
    let source = Watched {
        source: replay::recording(path, None)?,
        is_command_running: false,
        has_stopped: false,
        failure: None,
        reads: Vec::new(),
    };
    let mut intervals = Intervals::new(source).with_context(|| format!("cannot read {name}"))?;
    let header = intervals.header().clone();
    ensure!(
        header.has_tasks || !per.iter().any(Label::is_of_tasks),
        "{name} does not say who read; record that with 'uncore record --per cgroup'"
    );
    replay::check_nodes(path, &header, per)?;
    let mut runs = Runs::new(&header, per);
    run::to_end(&mut intervals, &mut runs).with_context(|| format!("while reading {name}"))?;

    let is_complete = intervals.is_complete();
    let command = intervals.source_mut();
    let fault = match &command.failure {
        Some(failure) => Some(format!("in {name}, the {failure}")),
        None => (!is_complete).then(|| format!("{name} was cut short")),
    };
    let stopped_early = if command.is_command_running {
        Some(format!("{name} ended before its command did"))
    } else {
        (command.has_stopped).then(|| format!("{name} stopped early for lack of room"))
    };
    if let Some(last) = command.reads.last_mut() {
        last.take_if(|counts| !counts.is_last);
    }
    let state = State {
        header,
        fault,
        stopped_early,
    };
    Ok((runs.finish(name, &command.reads), state))
}
