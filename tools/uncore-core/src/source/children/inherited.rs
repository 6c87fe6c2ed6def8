// SPDX-License-Identifier: GPL-2.0

//! Counters that a program's threads and children inherit.
//!
//! None is pinned. perf restarts all of a CPU's flexible events, the uncore's too, whenever a task with
//! a pinned event is switched in.

use crate::catalogue::{Metric, BYTES_BESIDE_FLOPS};
use crate::entry::command_counts::CommandCounts;
use crate::entry::measured::Measured;
use crate::entry::work::{PairCounts, Work};
use crate::source::fills::{fill_error, Fills};
use crate::source::work::{counters_beside_watchdog, WorkEvents};
use anyhow::{bail, Context, Result};
use nix::errno::Errno;
use perf_event::{Builder, Counter, ReadFormat};
use std::collections::BTreeSet;
use std::io;
use uncore_hw::part::Part;
use uncore_os::kvm::may_include_guests;
use uncore_os::perf::{read_words, reserve_descriptors};
use uncore_os::process::threads_below;

/// How often attaching starts again because the program has made a thread meanwhile.
const ATTEMPTS: usize = 10;

/// The events that count one program.
#[derive(Clone, Debug)]
pub struct CommandEvents {
    fills: Option<Fills>,
    work: WorkEvents,
}

impl CommandEvents {
    pub(super) fn of_fills(fills: Fills) -> Self {
        Self {
            fills: Some(fills),
            work: WorkEvents::default(),
        }
    }

    /// Returns the events for its reads, given `fills`, and for the `metrics` of its work. It leaves
    /// the reads out if the work cannot be counted beside them, and does not need them.
    pub fn new(fills: Option<Fills>, metrics: &[&Metric], part: &Part) -> Result<Self> {
        let mut events = Self::within(fills, metrics, part, counters_beside_watchdog())?;
        events.work = events.work.tried();
        Ok(events)
    }

    fn within(
        fills: Option<Fills>,
        metrics: &[&Metric],
        part: &Part,
        counters: usize,
    ) -> Result<Self> {
        let mut events = Self {
            fills,
            work: WorkEvents::of(metrics, part)?,
        };
        let Some(fills) = fills else {
            return Ok(events);
        };
        let free = counters.saturating_sub(fills.counters());
        let needs_reads = |metric: &&Metric| metric.uses(&BYTES_BESIDE_FLOPS);
        match events.work.check_room(metrics, free) {
            Err(error) if metrics.iter().any(needs_reads) => return Err(error),
            Err(_) => events.fills = None,
            Ok(()) if events.work.counters() > free => {
                events.work.count_reads_with_flops(&fills, free);
            }
            Ok(()) => {}
        }
        Ok(events)
    }

    /// Returns whether they count the program's reads.
    pub fn has_reads(&self) -> bool {
        self.fills.is_some()
    }

    /// Opens them, disabled, for the thread that `aim` chooses.
    fn open(&self, aim: impl Fn(&mut Builder<'_>)) -> io::Result<Thread> {
        let includes_guests = may_include_guests();
        let prepare = |builder: &mut Builder<'_>| {
            aim(builder);
            builder.inherit(true);
            builder.read_format(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
        };
        let mut thread = Thread::default();
        let fills = self.fills.map(|fills| fills.builders(includes_guests));
        for mut builder in fills.unwrap_or_default() {
            prepare(&mut builder);
            thread.fills.push(builder.build()?);
        }
        for planned in &self.work.groups {
            let mut group = Vec::<Counter>::new();
            for mut builder in planned.builders(includes_guests) {
                prepare(&mut builder);
                let event = match group.first_mut() {
                    Some(leader) => builder.enabled(true).build_with_group(leader),
                    None => builder.build(),
                };
                group.push(event?);
            }
            thread.groups.push(group);
        }
        Ok(thread)
    }

    /// Opens them for each of `threads` that still runs.
    fn attach_to(&self, threads: &BTreeSet<i32>) -> Result<Vec<Thread>> {
        let of_fills = self.fills.map_or(0, |fills| fills.counters());
        let each = of_fills + self.work.descriptors();
        reserve_descriptors(threads.len() * each)?;
        let mut attached = Vec::new();
        for &thread in threads {
            let aim = |builder: &mut Builder<'_>| {
                builder.observe_pid(thread);
            };
            match self.open(aim) {
                Ok(own) => attached.push(own),
                Err(error) if error.raw_os_error() == Some(Errno::ESRCH as i32) => {}
                Err(error) => return Err(fill_error(error)),
            }
        }
        Ok(attached)
    }
}

/// The events of one thread, and of those that inherit them.
#[derive(Default)]
struct Thread {
    fills: Vec<Counter>,
    groups: Vec<Vec<Counter>>,
}

fn read_total(event: &Counter) -> Result<Measured> {
    let mut room = [0; 4];
    let words = read_words(event, &mut room).context("cannot read the core PMU")?;
    let &[count, enabled, running, ..] = words else {
        bail!("the core PMU gave a short reading");
    };
    Ok(Measured {
        count,
        enabled,
        running,
        gap: 0,
    })
}

impl Thread {
    /// Returns the totals of its fills, and then those of its groups' events.
    fn read(&self) -> Result<Vec<Measured>> {
        let events = self.fills.iter().chain(self.groups.iter().flatten());
        events.map(read_total).collect()
    }
}

pub(super) struct Inherited {
    events: CommandEvents,
    threads: Vec<Thread>,
    /// Those of each event, over all threads.
    totals: Vec<Measured>,
    may_miss_threads: bool,
}

impl Inherited {
    pub fn start(events: &CommandEvents) -> Result<Self> {
        let thread = events.open(|builder| {
            builder.enable_on_exec(true);
        });
        Ok(Self::of(events, vec![thread.map_err(fill_error)?]))
    }

    pub fn attach(events: &CommandEvents, pids: &[i32]) -> Result<Self> {
        let mut threads = threads_below(pids);
        let mut attempt = 1;
        loop {
            let mut attached = Self::of(events, events.attach_to(&threads)?);
            // A new thread has inherited the counters or not, and nothing tells which.
            let later = threads_below(pids);
            attached.may_miss_threads = !later.is_subset(&threads);
            if !attached.may_miss_threads || attempt == ATTEMPTS {
                return Ok(attached);
            }
            threads = later;
            attempt += 1;
        }
    }

    fn of(events: &CommandEvents, threads: Vec<Thread>) -> Self {
        let of_fills = events.fills.map_or(0, |fills| fills.counters());
        let of_work = events.work.groups.iter().map(|group| group.events.len());
        Self {
            events: events.clone(),
            threads,
            totals: vec![Measured::default(); of_fills + of_work.sum::<usize>()],
            may_miss_threads: false,
        }
    }

    pub fn is_proven(&self) -> bool {
        self.events.fills.is_some_and(|fills| fills.is_proven)
    }

    pub fn enable(&mut self) -> Result<()> {
        for thread in &mut self.threads {
            let leaders = thread.groups.iter_mut().map(|group| &mut group[0]);
            for event in thread.fills.iter_mut().chain(leaders) {
                event.enable().context("cannot start the core PMU")?;
            }
        }
        Ok(())
    }

    /// Returns the counts since the last call. It adds the threads up, as perf does with those that
    /// inherit an event.
    pub fn read(&mut self) -> Result<CommandCounts> {
        let mut totals = vec![Measured::default(); self.totals.len()];
        for thread in &mut self.threads {
            for (total, more) in totals.iter_mut().zip(thread.read()?) {
                *total += more;
            }
        }
        let step = |(now, before): (&Measured, &Measured)| Measured {
            count: now.count.saturating_sub(before.count),
            enabled: now.enabled.saturating_sub(before.enabled),
            running: now.running.saturating_sub(before.running),
            gap: 0,
        };
        let mut steps = Vec::from_iter(totals.iter().zip(&self.totals).map(step));
        self.totals = totals;

        let fills = self.events.fills;
        let of_fills = fills.map_or(0, |fills| fills.counters());
        let work = self.work(&steps.split_off(of_fills), &self.totals[of_fills..]);
        Ok(CommandCounts {
            is_proven: self.is_proven() || steps.iter().any(|step| step.count > 0),
            has_remote: fills.is_some_and(|fills| fills.events.remote.is_some()),
            has_gap: self.may_miss_threads,
            events: steps,
            work,
            ..CommandCounts::default()
        })
    }

    /// Returns the work in the `steps` of the groups' events, which have reached `totals`.
    fn work(&self, steps: &[Measured], totals: &[Measured]) -> Work {
        let mut work = Work {
            time: steps.first().map_or(0, |step| step.enabled),
            ..Work::default()
        };
        let mut first = 0;
        for group in &self.events.work.groups {
            let amounts =
                |events: &[Measured]| group.amounts(events[first..].iter().map(|own| own.count));
            work[group.pair] = PairCounts {
                amounts: amounts(steps),
                // The groups are read in turn, so their own times differ a little.
                running: match steps[first].running {
                    0 => 0,
                    _ => work.time.saturating_sub(steps[first].waited()),
                },
                is_proven: group.is_proven_by(amounts(totals)),
            };
            first += group.events.len();
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::metrics::{FLOPS_PER_BYTE, IPC, MEMORY_BOUND_RATIO};
    use crate::source::work::tests::{processor, GENOA, ROME};

    #[test]
    fn fills_make_way_only_for_work_that_could_never_run_beside_them() {
        let plan = |metrics: &[&Metric], signature, counters| {
            let (part, fills) = processor(signature);
            let events = CommandEvents::within(Some(fills), metrics, &part, counters).ok()?;
            Some(events.has_reads())
        };
        assert_eq!(plan(&[], ROME, 5), Some(true));
        assert_eq!(plan(&[&IPC], GENOA, 5), Some(true));
        assert_eq!(plan(&[&MEMORY_BOUND_RATIO], GENOA, 6), Some(true));
        assert_eq!(plan(&[&MEMORY_BOUND_RATIO], GENOA, 5), Some(true));
        assert_eq!(plan(&[&IPC], ROME, 5), Some(false));
        assert_eq!(plan(&[&FLOPS_PER_BYTE], ROME, 5), None);
    }
}
