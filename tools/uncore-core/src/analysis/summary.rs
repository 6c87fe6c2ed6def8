// SPDX-License-Identifier: GPL-2.0

//! Statistics of a source's memory bandwidth, in constant memory.

#[cfg(test)]
mod tests;

use super::bursts::{
    edge_above, rate_histogram, BurstCounter, BurstFinder, PEAK_OVER_LEAST_THRESHOLD,
};
use super::findings::{Judge, Saturation, Verdict};
use super::regions::Regions;
use super::row::Row;
use super::traffic::{Traffic, TrafficMeter};
use crate::catalogue::scope::{Label, Scope};
use crate::catalogue::MEMORY;
use crate::entry::marks::Marks;
use crate::entry::{Header, Losses, Source};
use crate::interval::intervals::{Intervals, Parts};
use crate::interval::Interval;
use anyhow::Result;
use hdrhistogram::Histogram;
use std::collections::BTreeMap;

/// How many bursts a [`Summary`] has at most.
pub const BURSTS: usize = 5;
const MOST_MARKERS: usize = 16 * 1024;

/// How the bandwidth of one scope was distributed over time.
pub struct Distribution {
    /// Microseconds at each rate.
    histogram: Histogram<u64>,
    /// The traffic with the highest rate.
    pub peak: Traffic,
    /// Some of the traffic was [`Traffic::scaled`].
    pub scaled: bool,
}

impl Distribution {
    fn new() -> Self {
        Self {
            histogram: rate_histogram(),
            peak: Traffic::default(),
            scaled: false,
        }
    }

    #[inline]
    fn note(&mut self, traffic: Traffic) {
        let microseconds = (traffic.end - traffic.start).div_ceil(1000);
        // Only a rate beyond 2^63, from a hostile file, does not fit.
        let _ = self.histogram.record_n(traffic.rate as u64, microseconds);
        self.scaled |= traffic.scaled;
        if traffic.rate > self.peak.rate {
            self.peak = traffic;
        }
    }

    /// Returns the rate that was not exceeded for `share` of the time, to three digits.
    pub fn quantile(&self, share: f64) -> f64 {
        (self.histogram.value_at_quantile(share) as f64).min(self.peak.rate)
    }

    /// Returns the rate above which traffic is a burst: twice the median, and a tenth of the peak,
    /// rounded up in the fourth digit.
    pub fn burst_threshold(&self) -> f64 {
        let rate = (2.0 * self.quantile(0.5)).max(self.peak.rate / PEAK_OVER_LEAST_THRESHOLD);
        edge_above(rate)
    }
}

/// What one pass over a source finds.
#[non_exhaustive]
pub struct Summary {
    /// The sum of all intervals.
    pub totals: Interval,
    /// How many intervals there were.
    pub intervals: u64,
    /// For the system and each socket, where it was ever measured.
    pub bandwidth: BTreeMap<Scope, Distribution>,
    /// The system's largest bursts, unless it takes another pass, with [`bursts`], to find them.
    pub bursts: Option<Vec<Traffic>>,
    /// How many bursts there were in all.
    pub burst_count: u64,
    /// What did not go to plan.
    pub losses: Losses,
    /// What limited the run.
    pub verdict: Verdict,
    /// The regions that programs marked.
    pub regions: Regions,
    /// The times and the names of the first markers.
    pub markers: Vec<(u64, String)>,
}

impl Summary {
    /// Reads all the intervals that are left.
    pub fn of(intervals: &mut Intervals<impl Source>) -> Result<Self> {
        let mut builder = SummaryBuilder::for_rest_of(intervals, &[]);
        while intervals.advance()? {
            builder.add_current(intervals);
        }
        Ok(builder.finish(intervals.losses()))
    }

    /// Returns the rows of the command's own reads, if they were recorded for this time.
    pub fn command_rows(&self) -> Vec<Row> {
        self.totals.command_rows()
    }
}

/// Makes a [`Summary`] of intervals that arrive one by one.
pub struct SummaryBuilder {
    judge: Judge,
    regions: Regions,
    markers: Vec<(u64, String)>,
    intervals: u64,
    /// Reads without writes, or the reverse, are not the bandwidth.
    has_bandwidth: bool,
    meter: TrafficMeter,
    /// By the meter's number of their scope, which is 0 for the system.
    distributions: Vec<Option<Distribution>>,
    bursts: BurstFinder,
    burst_counter: BurstCounter,
}

impl SummaryBuilder {
    /// Starts on the source that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self::naming(header, &[])
    }

    /// Does the same, and has the findings name tasks as the scopes of `per` do.
    pub fn naming(header: &Header, per: &[Label]) -> Self {
        Self {
            judge: Judge::of_source(header, per),
            regions: Regions::default(),
            markers: Vec::new(),
            intervals: 0,
            has_bandwidth: header.has_all_of(MEMORY),
            meter: TrafficMeter::default(),
            distributions: Vec::new(),
            bursts: BurstFinder::new(BURSTS),
            burst_counter: BurstCounter::new(),
        }
    }

    /// Does the same for the rest of `intervals`, which then serve [`SummaryBuilder::add_current`]
    /// alone. That is much faster.
    pub fn for_rest_of(intervals: &mut Intervals<impl Source>, per: &[Label]) -> Self {
        intervals.join_steady(Saturation::STRETCH);
        Self::naming(intervals.header(), per)
    }

    /// Takes in what `intervals` have just advanced to.
    #[inline]
    pub fn add_current(&mut self, intervals: &Intervals<impl Source>) {
        let (markers, marks) = (intervals.markers(), intervals.marks());
        self.add_parts(intervals.interval(), intervals.parts(), markers, marks);
    }

    /// Takes in the next interval, with the markers and the marks that were passed with it.
    #[inline]
    pub fn add(&mut self, interval: &Interval, markers: &[(u64, String)], marks: &Marks) {
        self.add_parts(interval, None, markers, marks);
    }

    #[inline]
    fn add_parts(
        &mut self,
        interval: &Interval,
        parts: Option<Parts<'_>>,
        markers: &[(u64, String)],
        marks: &Marks,
    ) {
        let room = MOST_MARKERS - self.markers.len();
        self.markers.extend(markers.iter().take(room).cloned());
        self.judge.add(interval);
        self.regions.add(interval, marks, |_, _| {});
        self.intervals += parts.as_ref().map_or(1, Parts::len) as u64;
        if !self.has_bandwidth {
            return;
        }
        let note = |scope: usize, traffic| {
            if scope >= self.distributions.len() {
                self.distributions.resize_with(scope + 1, || None);
            }
            let distribution = self.distributions[scope].get_or_insert_with(Distribution::new);
            distribution.note(traffic);
            if scope == 0 {
                self.bursts.note(traffic);
                self.burst_counter.note(traffic);
            }
        };
        match parts {
            Some(parts) => self.meter.add_parts(interval, &parts, note),
            None => self.meter.add(interval, note),
        }
    }

    /// Returns the summary of a source that had these `losses`.
    pub fn finish(mut self, losses: Losses) -> Summary {
        let mut bandwidth = BTreeMap::new();
        for (scope, distribution) in self.distributions.into_iter().enumerate() {
            if let Some(distribution) = distribution {
                bandwidth.insert(self.meter.scope(scope).clone(), distribution);
            }
        }
        let system = bandwidth.get(&Scope::system());
        let threshold = system.map(Distribution::burst_threshold);
        let totals = self.judge.totals().clone();
        let verdict = self.judge.conclude(&totals.command_rows());
        Summary {
            totals,
            bursts: threshold.and_then(|threshold| self.bursts.finish(threshold)),
            burst_count: threshold.map_or(0, |threshold| self.burst_counter.above(threshold)),
            intervals: self.intervals,
            regions: self.regions,
            markers: self.markers,
            verdict,
            bandwidth,
            losses,
        }
    }
}

/// Returns up to `count` of the system's runs above `threshold`, most bytes first. The rate of
/// each is its peak.
pub fn bursts(
    intervals: &mut Intervals<impl Source>,
    threshold: f64,
    count: usize,
) -> Result<Vec<Traffic>> {
    let (mut meter, mut finder) = (
        TrafficMeter::default(),
        BurstFinder::above(threshold, count),
    );
    while intervals.advance()? {
        meter.add(intervals.interval(), |scope, traffic| {
            if scope == 0 {
                finder.note(traffic);
            }
        });
    }
    Ok(finder.finish(threshold).unwrap_or_default())
}
