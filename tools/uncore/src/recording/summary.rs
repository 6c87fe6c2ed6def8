// SPDX-License-Identifier: GPL-2.0

//! Statistics of a recording's memory bandwidth, in constant memory.

use super::{Losses, Timeline};
use crate::plan::Probe;
use crate::sample::{Measured, Sample};
use crate::Scope;
use anyhow::Result;
use hdrhistogram::Histogram;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

/// A counter that has run this long is believed, however small its share of the time.
const LONG_TURN: u64 = 20_000_000;

/// The memory traffic of one scope between two times on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub start: u64,
    pub end: u64,
    pub bytes: f64,
    /// Bytes a second.
    pub rate: f64,
    /// Counters were shared, so the figures are estimates.
    pub scaled: bool,
}

/// The counters of one scope that have been gathered since `start`.
#[derive(Default)]
struct Window {
    start: Option<u64>,
    parts: Vec<(usize, f64, Measured)>,
}

/// Turns intervals into the [`Traffic`] of the system and of each socket.
///
/// Where counters are shared, it joins intervals until each has had a fair turn. Time during which
/// a domain was not measured yields nothing.
#[derive(Default)]
pub struct Meter {
    windows: BTreeMap<Scope, Window>,
    known_probes: usize,
}

impl Meter {
    /// Takes in the current interval, and passes on the traffic that it completes.
    pub fn feed<R: Read>(&mut self, timeline: &Timeline<R>, mut each: impl FnMut(Scope, Traffic)) {
        self.learn(timeline.probes());
        let interval = timeline.interval();
        for (&scope, window) in &mut self.windows {
            let start = *window.start.get_or_insert(interval.start);
            let (mut absent, mut waiting) = (false, false);
            for (place, _, sum) in &mut window.parts {
                let measured = interval.measured.get(*place).copied().unwrap_or_default();
                *sum += measured;
                absent |= measured.enabled == 0;
                // The rate during a sliver of a turn says little about a whole rotation.
                waiting |= sum.running < sum.enabled.div_ceil(4).min(LONG_TURN);
            }
            if waiting && !absent {
                continue;
            }
            let mut traffic = Traffic {
                start,
                end: interval.end,
                ..Traffic::default()
            };
            for (_, factor, sum) in &mut window.parts {
                let sum = std::mem::take(sum);
                let rate = sum.rate() * *factor;
                traffic.rate += rate;
                traffic.scaled |= sum.is_scaled();
                traffic.bytes += rate * sum.enabled as f64 / 1e9;
            }
            window.start = None;
            if !absent {
                each(scope, traffic);
            }
        }
    }

    fn learn(&mut self, probes: &[Arc<Probe>]) {
        for (place, probe) in probes.iter().enumerate().skip(self.known_probes) {
            if probe.quantity.is_memory() {
                for scope in [Scope::System, Scope::Socket(probe.domain.socket())] {
                    let part = (place, probe.factor as f64, Measured::default());
                    self.windows.entry(scope).or_default().parts.push(part);
                }
            }
        }
        self.known_probes = probes.len();
    }
}

/// How the bandwidth of one scope was distributed over time.
pub struct Distribution {
    /// Microseconds at each rate.
    histogram: Histogram<u64>,
    pub peak: Traffic,
    /// Some of the traffic was [`Traffic::scaled`].
    pub scaled: bool,
}

impl Distribution {
    fn new() -> Self {
        Self {
            histogram: Histogram::new(3).expect("three digits are within the allowed range"),
            peak: Traffic::default(),
            scaled: false,
        }
    }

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

    /// Returns the rate above which traffic is a burst: twice the median, and a tenth of the peak.
    pub fn burst_threshold(&self) -> f64 {
        (2.0 * self.quantile(0.5)).max(self.peak.rate / 10.0)
    }
}

/// What one pass over a recording finds.
pub struct Summary {
    pub totals: Sample,
    pub intervals: u64,
    /// For the system and each socket, where it was ever measured.
    pub bandwidth: BTreeMap<Scope, Distribution>,
    pub losses: Losses,
}

impl Summary {
    /// Reads `timeline` to its end.
    pub fn of<R: Read>(timeline: &mut Timeline<R>) -> Result<Self> {
        let (mut meter, mut bandwidth) = (Meter::default(), BTreeMap::new());
        let (mut totals, mut span, mut intervals) = (Vec::new(), Duration::ZERO, 0);
        while timeline.advance()? {
            let interval = timeline.interval();
            totals.resize(interval.measured.len(), Measured::nothing(span));
            for (total, measured) in totals.iter_mut().zip(&interval.measured) {
                *total += *measured;
            }
            (span, intervals) = (span + interval.span(), intervals + 1);
            meter.feed(timeline, |scope, traffic| {
                let distribution = bandwidth.entry(scope).or_insert_with(Distribution::new);
                distribution.note(traffic);
            });
        }
        Ok(Self {
            totals: Sample {
                time: span,
                span,
                events: timeline.probes().iter().cloned().zip(totals).collect(),
            },
            intervals,
            bandwidth,
            losses: timeline.losses(),
        })
    }
}

/// Returns up to `count` of the system's runs above `threshold`, most bytes first. The rate of
/// each is its peak.
pub fn bursts<R: Read>(
    timeline: &mut Timeline<R>,
    threshold: f64,
    count: usize,
) -> Result<Vec<Traffic>> {
    let (mut meter, mut found) = (Meter::default(), Vec::<Traffic>::new());
    let keep_largest = |found: &mut Vec<Traffic>| {
        found.sort_by(|a, b| b.bytes.total_cmp(&a.bytes));
        found.truncate(count);
    };
    while timeline.advance()? {
        meter.feed(timeline, |scope, traffic| {
            if scope != Scope::System || traffic.rate <= threshold {
                return;
            }
            match found.last_mut().filter(|run| run.end == traffic.start) {
                Some(run) => {
                    run.end = traffic.end;
                    run.bytes += traffic.bytes;
                    run.scaled |= traffic.scaled;
                    run.rate = run.rate.max(traffic.rate);
                }
                None => {
                    keep_largest(&mut found);
                    found.push(traffic);
                }
            }
        });
    }
    keep_largest(&mut found);
    Ok(found)
}
