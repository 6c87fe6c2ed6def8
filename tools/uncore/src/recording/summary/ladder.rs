// SPDX-License-Identifier: GPL-2.0

//! The largest bursts for every threshold at once.
//!
//! The threshold is known only at a recording's end, so finding the bursts plainly takes a second
//! pass. But a given run of intervals is a burst for one range of thresholds: from the higher of
//! the rates beside it up to the lowest rate in it. A stack finds each such run once, and few of
//! them are among the largest for any threshold.

use super::{Traffic, BURSTS, PEAK_OVER_LEAST_THRESHOLD};

/// One more than is shown, to tell whether the last place is tied.
const KEPT: usize = BURSTS + 1;
/// Past these, as on a long and smooth ramp, a second pass is cheaper.
const MOST_HELD: usize = 1 << 14;
const STEPS_PER_INTERVAL: u64 = 500;
const STEPS_AT_FIRST: u64 = 1 << 24;

/// The thresholds from one rate up to that of the next rung.
#[derive(Clone, Default)]
struct Rung {
    from: f64,
    /// The bytes that a run must exceed to enter `largest`.
    bar: f64,
    largest: Vec<Traffic>,
}

/// Finds the bursts in traffic that is given in order.
pub struct Ladder {
    /// Adjoining runs up to the latest interval, each with its lowest rate. Those rise.
    open: Vec<(f64, Traffic)>,
    rungs: Vec<Rung>,
    /// No threshold can be lower.
    least_threshold: f64,
    steps_left: u64,
    has_given_up: bool,
}

impl Ladder {
    pub fn new() -> Self {
        Self {
            open: Vec::new(),
            rungs: vec![Rung::default()],
            least_threshold: 0.0,
            steps_left: STEPS_AT_FIRST,
            has_given_up: false,
        }
    }

    pub fn note(&mut self, traffic: Traffic) {
        // An interval of no length would not part the runs on either side of it.
        self.has_given_up |= traffic.start == traffic.end
            || self.steps_left == 0
            || self.open.len() + self.rungs.len() > MOST_HELD;
        if self.has_given_up {
            return;
        }
        self.steps_left += STEPS_PER_INTERVAL;
        if traffic.rate > self.least_threshold * PEAK_OVER_LEAST_THRESHOLD {
            self.least_threshold = traffic.rate / PEAK_OVER_LEAST_THRESHOLD;
        }
        let latest = self.open.last();
        if latest.is_some_and(|(_, run)| run.end != traffic.start) {
            self.close_above(-1.0);
        }
        let before = self.close_above(traffic.rate);
        let run = before.map_or(traffic, |before| before.joined(traffic));
        match self.open.last_mut() {
            Some((lowest, level)) if *lowest == traffic.rate => *level = level.joined(run),
            _ => self.open.push((traffic.rate, run)),
        }
    }

    /// Ends the runs that stay above `rate`, and returns the longest.
    #[inline(always)]
    fn close_above(&mut self, rate: f64) -> Option<Traffic> {
        let mut closed = None;
        while let Some(&(lowest, run)) = self.open.last().filter(|(lowest, _)| *lowest > rate) {
            self.open.pop();
            let run = closed.map_or(run, |later| run.joined(later));
            let before = self.open.last().map_or(0.0, |(lowest, _)| *lowest);
            if lowest > self.least_threshold && self.steps_left > 0 {
                self.offer(run, before.max(rate).max(self.least_threshold), lowest);
            }
            closed = Some(run);
        }
        closed
    }

    fn rung_of(&self, threshold: f64) -> usize {
        self.rungs.partition_point(|rung| rung.from <= threshold) - 1
    }

    /// Considers `run`, which is a burst for thresholds from `from` to just below `to`.
    fn offer(&mut self, run: Traffic, from: f64, to: f64) {
        let rungs = self.rungs[self.rung_of(from)..].iter();
        let mut steps = 0;
        let mut spanned = rungs
            .take_while(|rung| rung.from < to)
            .inspect(|_| steps += 1);
        if spanned.any(|rung| run.bytes > rung.bar) {
            self.enter(run, from, to);
            steps += self.rungs.len() as u64;
        }
        self.steps_left = self.steps_left.saturating_sub(steps);
    }

    #[cold]
    fn enter(&mut self, run: Traffic, from: f64, to: f64) {
        let [first, last] = [from, to].map(|threshold| self.split_at(threshold));
        for rung in &mut self.rungs[first..last] {
            if run.bytes > rung.bar {
                let rank = rung.largest.partition_point(|it| it.bytes >= run.bytes);
                rung.largest.insert(rank, run);
                rung.largest.truncate(KEPT);
                rung.bar = rung.largest.get(KEPT - 1).map_or(0.0, |it| it.bytes);
            }
        }
        self.rungs
            .dedup_by(|upper, lower| upper.largest == lower.largest);
    }

    /// Returns the index of the rung that starts at `from`, first making it if there is none.
    fn split_at(&mut self, from: f64) -> usize {
        let index = self.rung_of(from);
        if self.rungs[index].from == from {
            return index;
        }
        let lower = self.rungs[index].clone();
        self.rungs.insert(index + 1, Rung { from, ..lower });
        index + 1
    }

    /// Returns what [`super::bursts`] would, or `None` if only that can tell.
    pub fn finish(mut self, threshold: f64) -> Option<Vec<Traffic>> {
        self.close_above(-1.0);
        let rung = self.rung_of(threshold);
        let mut found = self.rungs.swap_remove(rung).largest;
        // The sums here are in another order, so rounding could rank two equal bursts otherwise.
        let is_tie = |pair: &[Traffic]| pair[1].bytes > pair[0].bytes * (1.0 - 1e-9);
        let is_sure = !self.has_given_up && self.steps_left > 0 && !found.windows(2).any(is_tie);
        found.truncate(BURSTS);
        is_sure.then_some(found)
    }
}
