// SPDX-License-Identifier: GPL-2.0

//! What every counter measured over one span of time, and sums of such spans.

pub(crate) mod intervals;
pub(crate) mod joiner;
pub(crate) mod monitor;
pub(crate) mod thinned;

use crate::catalogue::counter::Counter;
use crate::entry::command_counts::CommandCounts;
use crate::entry::measured::{Measured, LONGEST_WAIT};
use crate::entry::task_reads::TaskReads;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// What every counter measured between two times, in nanoseconds on `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interval {
    /// When measuring began.
    pub began: u64,
    /// When the interval began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The counters. Intervals share the list until it changes.
    pub counters: Arc<[Counter]>,
    /// What each of them measured.
    pub measured: Vec<Measured>,
    /// What tasks have read, if they are counted and any of their spans ended in the interval.
    pub tasks: Option<TaskReads>,
    /// The same for the recorded command.
    pub command: Option<CommandCounts>,
}

impl Interval {
    /// Makes the interval of this `span` that ends `time` after measuring began.
    pub fn new(
        time: Duration,
        span: Duration,
        events: impl IntoIterator<Item = (Counter, Measured)>,
    ) -> Self {
        let (counters, measured): (Vec<_>, _) = events.into_iter().unzip();
        let end = time.max(span).as_nanos() as u64;
        Self {
            began: end - time.as_nanos() as u64,
            start: end - span.as_nanos() as u64,
            end,
            counters: counters.into(),
            measured,
            tasks: None,
            command: None,
        }
    }

    /// Returns its length.
    #[inline]
    pub fn span(&self) -> Duration {
        Duration::from_nanos(self.end.saturating_sub(self.start))
    }

    /// Returns its end, counted from when measuring began.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.end.saturating_sub(self.began))
    }

    /// Returns its part in `times`, with that share of each count and without the tasks.
    pub fn part(&self, times: Range<u64>) -> Self {
        let start = times.start.min(self.end).max(self.start);
        let end = times.end.min(self.end).max(start);
        let span = self.span().as_nanos().max(1);
        let share = |figure: u64| (u128::from(figure) * u128::from(end - start) / span) as u64;
        let measured = self.measured.iter().map(|whole| Measured {
            count: share(whole.count),
            enabled: share(whole.enabled),
            running: share(whole.running),
            gap: share(whole.gap),
        });
        Self {
            began: self.began,
            start,
            end,
            counters: self.counters.clone(),
            measured: measured.collect(),
            tasks: None,
            command: self.command.clone(),
        }
    }

    /// Returns each counter with what it measured.
    pub fn events(&self) -> impl Iterator<Item = (&Counter, &Measured)> {
        self.counters.iter().zip(&self.measured)
    }
}

/// The sum of consecutive intervals. A counter that some of them lack has a gap there, and a wait
/// for a counter that runs into a gap becomes part of it.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    sum: Interval,
    is_started: bool,
    /// No figure exceeds this.
    bound: u64,
    /// Each counter's latest wait, which the sum is scaled across; empty while none has waited.
    waits: Vec<u64>,
}

/// One counter's sum, and the wait that it ends with.
#[derive(Clone, Copy)]
struct CounterSum {
    total: Measured,
    wait: u64,
}

impl CounterSum {
    fn plus(mut self, more: Measured) -> Self {
        add_after(&mut self.total, &mut self.wait, more);
        self
    }
}

/// Adds `more` to a `total` that ends with `wait`.
fn add_after(total: &mut Measured, wait: &mut u64, more: Measured) {
    let waited = more.waited();
    if more.gap > 0 && waited == 0 {
        total.leave_out(*wait);
    }
    *wait = if more.running == 0 && waited > 0 {
        wait.saturating_add(waited)
    } else if waited <= LONGEST_WAIT {
        waited
    } else {
        // A longer one has been found to be many turns.
        0
    };
    *total += more;
}

/// Returns a number that no figure of `measured` exceeds.
#[inline(always)]
fn upper_bound(measured: &Measured) -> u64 {
    measured.count | measured.running | measured.enabled | measured.gap
}

#[inline(always)]
fn combine(one: &Measured, other: &Measured, operation: impl Fn(u64, u64) -> u64) -> Measured {
    Measured {
        count: operation(one.count, other.count),
        enabled: operation(one.enabled, other.enabled),
        running: operation(one.running, other.running),
        gap: operation(one.gap, other.gap),
    }
}

impl Totals {
    /// Returns the sum so far.
    pub fn sum(&self) -> &Interval {
        &self.sum
    }

    /// Adds the interval that follows.
    #[inline]
    pub fn add(&mut self, next: &Interval) {
        if let Some(tasks) = &next.tasks {
            self.sum.tasks.get_or_insert_default().add(tasks);
        }
        if let Some(counts) = &next.command {
            counts.add_to(&mut self.sum.command);
        }
        if !Arc::ptr_eq(&self.sum.counters, &next.counters) || !self.is_started {
            return self.add_other_counters(next);
        }
        let span = next.end.saturating_sub(next.start);
        self.sum.end = self.sum.end.saturating_add(span);
        if !self.waits.is_empty() || !self.add_plain(&next.measured) {
            self.waits.resize(next.measured.len(), 0);
            let pairs = self.sum.measured.iter_mut().zip(&next.measured);
            for ((total, more), wait) in pairs.zip(&mut self.waits) {
                add_after(total, wait, *more);
            }
        }
    }

    /// Joins all but the heaviest thousand or two of the processes that have ended, so that a sum over
    /// a long time stays small. Their reads stay with their cgroups, or beyond 16,384 with their owners.
    pub fn join_ended_processes(&mut self) {
        if let Some(tasks) = &mut self.sum.tasks {
            tasks.join_ended();
        }
    }

    /// Adds `next` in one quick pass, unless a counter has waited or a sum could overflow. Returns
    /// whether it has.
    #[inline]
    fn add_plain(&mut self, next: &[Measured]) -> bool {
        let mut bound = 0;
        let mut waited = 0;
        for (total, more) in self.sum.measured.iter_mut().zip(next) {
            bound |= more.count | more.enabled | more.gap;
            waited |= more.enabled ^ more.running;
            *total = combine(total, more, u64::wrapping_add);
        }
        if let Some(bound) = self.bound.checked_add(bound).filter(|_| waited == 0) {
            self.bound = bound;
            return true;
        }
        for (total, more) in self.sum.measured.iter_mut().zip(next) {
            *total = combine(total, more, u64::wrapping_sub);
        }
        false
    }

    #[cold]
    fn add_other_counters(&mut self, next: &Interval) {
        if !self.is_started {
            self.is_started = true;
            self.sum.began = next.began;
            self.sum.start = next.start;
            self.sum.end = next.start;
        }
        self.waits.resize(self.sum.measured.len(), 0);
        let mut earlier = BTreeMap::new();
        for ((counter, &total), &wait) in self.sum.events().zip(&self.waits) {
            earlier.insert(counter, CounterSum { total, wait });
        }

        // The counters of `next` come first, and then those that it lacks.
        let missed = CounterSum {
            total: Measured::nothing(self.sum.span()),
            wait: 0,
        };
        let mut sums = Vec::new();
        for (counter, &more) in next.events() {
            sums.push(earlier.remove(counter).unwrap_or(missed).plus(more));
        }
        let counters = if earlier.is_empty() {
            next.counters.clone()
        } else {
            let lacking = earlier.keys().copied();
            next.counters.iter().chain(lacking).cloned().collect()
        };
        let absent = Measured::nothing(next.span());
        sums.extend(earlier.into_values().map(|sum| sum.plus(absent)));

        self.waits.clear();
        if sums.iter().any(|sum| sum.wait > 0) {
            self.waits.extend(sums.iter().map(|sum| sum.wait));
        }
        self.bound = sums
            .iter()
            .fold(0, |bound, sum| bound | upper_bound(&sum.total));
        self.sum.end = self.sum.end.saturating_add(absent.gap);
        self.sum.counters = counters;
        self.sum.measured = sums.iter().map(|sum| sum.total).collect();
    }
}
