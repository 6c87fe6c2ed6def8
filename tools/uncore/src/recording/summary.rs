// SPDX-License-Identifier: GPL-2.0

//! Statistics of a recording's memory bandwidth, in constant memory.

mod ladder;

use super::{Interval, Losses, Timeline};
use crate::plan::Probe;
use crate::sample::{Measured, Sample};
use crate::Scope;
use anyhow::Result;
use hdrhistogram::Histogram;
use ladder::Ladder;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// How many bursts a [`Summary`] has at most.
pub const BURSTS: usize = 5;
const PEAK_OVER_LEAST_THRESHOLD: f64 = 10.0;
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

impl Traffic {
    /// Returns the run of this and the `later` traffic, whose rate is their peak.
    #[inline]
    fn joined(self, later: Self) -> Self {
        Self {
            start: self.start,
            end: later.end,
            bytes: self.bytes + later.bytes,
            rate: self.rate.max(later.rate),
            scaled: self.scaled | later.scaled,
        }
    }
}

/// What one counter, or several, add to [`Traffic`].
#[derive(Clone, Copy, Default)]
struct Share {
    rate: f64,
    bytes: f64,
}

impl Share {
    #[inline(always)]
    fn of(count: f64, running: f64, enabled: f64, factor: f64) -> Self {
        let rate = count * 1e9 / running * factor;
        let bytes = rate * enabled / 1e9;
        Self { rate, bytes }
    }

    #[inline(always)]
    fn add(&mut self, more: Self) {
        self.rate += more.rate;
        self.bytes += more.bytes;
    }

    fn traffic(self, start: u64, end: u64, scaled: bool) -> Traffic {
        Traffic {
            start,
            end,
            bytes: self.bytes,
            rate: self.rate,
            scaled,
        }
    }
}

/// The counters of one scope that have been gathered since `start`.
struct Window {
    scope: Scope,
    start: Option<u64>,
    parts: Vec<(usize, f64, Measured)>,
    /// The sum that [`Meter::sum_plain`] found.
    plain: Share,
}

impl Window {
    /// Takes in `interval`, and returns the traffic that it completes.
    fn gather(&mut self, interval: &Interval) -> Option<Traffic> {
        let start = *self.start.get_or_insert(interval.start);
        let (mut absent, mut waiting) = (false, false);
        for (place, _, sum) in &mut self.parts {
            let measured = interval.measured.get(*place).copied().unwrap_or_default();
            *sum += measured;
            absent |= measured.enabled == 0;
            // The rate during a sliver of a turn says little about a whole rotation.
            waiting |= sum.running < sum.enabled.div_ceil(4).min(LONG_TURN);
        }
        if waiting && !absent {
            return None;
        }
        let (mut total, mut scaled) = (Share::default(), false);
        for (_, factor, sum) in &mut self.parts {
            let sum = std::mem::take(sum);
            let [count, running, enabled] = [sum.count, sum.running, sum.enabled].map(|n| n as f64);
            total.add(Share::of(count, running, enabled, *factor));
            scaled |= sum.is_scaled();
        }
        self.start = None;
        (!absent).then(|| total.traffic(start, interval.end, scaled))
    }
}

/// Neighbouring probes that count one socket's memory traffic in one unit.
struct Run {
    places: Range<usize>,
    factor: f64,
    /// The index of the socket's window.
    window: usize,
}

/// Turns intervals into the [`Traffic`] of the system and of each socket.
///
/// Where counters are shared, it joins intervals until each has had a fair turn. Time during which
/// a domain was not measured yields nothing.
#[derive(Default)]
pub struct Meter {
    /// In the order of their scopes, so the system's is first.
    windows: Vec<Window>,
    runs: Vec<Run>,
    /// Room for two figures for each probe.
    columns: [Vec<f64>; 2],
    known_probes: usize,
}

impl Meter {
    /// Takes in the current interval, and passes on the traffic that it completes.
    pub fn feed<R: Read>(&mut self, timeline: &Timeline<R>, mut each: impl FnMut(Scope, Traffic)) {
        if self.known_probes < timeline.probes().len() {
            self.learn(timeline.probes());
        }
        let interval = timeline.interval();
        let is_plain = self.sum_plain(&interval.measured).is_some();
        for window in &mut self.windows {
            let traffic = match is_plain {
                true => Some(window.plain.traffic(interval.start, interval.end, false)),
                false => window.gather(interval),
            };
            if let Some(traffic) = traffic {
                each(window.scope, traffic);
            }
        }
    }

    /// Sums all scopes in one go, provided that there is nothing to gather: no window is open,
    /// and every counter ran throughout.
    fn sum_plain(&mut self, measured: &[Measured]) -> Option<()> {
        for window in &mut self.windows {
            window.start.is_none().then_some(())?;
            window.plain = Share::default();
        }
        let mut system = Share::default();
        for run in &self.runs {
            let measured = measured.get(run.places.clone())?;
            let [counts, times] = self.columns.each_mut().map(|it| &mut it[..measured.len()]);
            for ((it, count), time) in measured.iter().zip(&mut *counts).zip(&mut *times) {
                // Signed numbers convert in one instruction.
                let (signed_count, enabled) = (it.count as i64, it.enabled as i64);
                (signed_count >= 0 && enabled > 0 && it.running == it.enabled).then_some(())?;
                (*count, *time) = (signed_count as f64, enabled as f64);
            }
            // The divisions take most of the time. In a loop of their own, they go two at once.
            for (count, time) in counts.iter_mut().zip(&mut *times) {
                let share = Share::of(*count, *time, *time, run.factor);
                (*count, *time) = (share.rate, share.bytes);
            }
            let (rates, bytes) = (counts, times);
            let mut socket = self.windows[run.window].plain;
            for (&rate, &bytes) in rates.iter().zip(&*bytes) {
                system.add(Share { rate, bytes });
                socket.add(Share { rate, bytes });
            }
            self.windows[run.window].plain = socket;
        }
        self.windows.first_mut()?.plain = system;
        Some(())
    }

    /// Returns the index of the window of `scope`, first adding it if it is new.
    fn window(&mut self, scope: Scope) -> usize {
        let found = self.windows.binary_search_by_key(&scope, |it| it.scope);
        found.unwrap_or_else(|index| {
            let window = Window {
                scope,
                start: None,
                parts: Vec::new(),
                plain: Share::default(),
            };
            self.windows.insert(index, window);
            let moved = self.runs.iter_mut().filter(|run| run.window >= index);
            moved.for_each(|run| run.window += 1);
            index
        })
    }

    fn learn(&mut self, probes: &[Arc<Probe>]) {
        let new = probes.iter().enumerate().skip(self.known_probes);
        for (place, probe) in new.filter(|(_, probe)| probe.quantity.is_memory()) {
            let factor = probe.factor as f64;
            let [_, window] = [Scope::System, Scope::Socket(probe.domain.socket())].map(|scope| {
                let index = self.window(scope);
                let part = (place, factor, Measured::default());
                self.windows[index].parts.push(part);
                index
            });
            match self.runs.last_mut() {
                Some(run)
                    if (run.places.end, run.factor, run.window) == (place, factor, window) =>
                {
                    run.places.end += 1;
                }
                _ => self.runs.push(Run {
                    places: place..place + 1,
                    factor,
                    window,
                }),
            }
        }
        self.known_probes = probes.len();
        self.columns.fill(vec![0.0; probes.len()]);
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

    /// Returns the rate above which traffic is a burst: twice the median, and a tenth of the peak.
    pub fn burst_threshold(&self) -> f64 {
        (2.0 * self.quantile(0.5)).max(self.peak.rate / PEAK_OVER_LEAST_THRESHOLD)
    }
}

/// What each probe has measured so far.
#[derive(Default)]
struct Totals {
    measured: Vec<Measured>,
    span: Duration,
    /// No figure exceeds this.
    bound: u64,
}

impl Totals {
    fn add(&mut self, interval: &Interval) {
        let missed = Measured::nothing(self.span);
        self.measured.resize(interval.measured.len(), missed);
        self.span += interval.span();

        let figures = interval.measured.iter();
        let bits = figures.fold([0; 2], |[even, odd], it| {
            [even | it.count | it.running, odd | it.enabled | it.gap]
        });
        self.bound = self.bound.max(missed.gap).saturating_add(bits[0] | bits[1]);
        let pairs = self.measured.iter_mut().zip(&interval.measured);
        if self.bound == u64::MAX {
            return pairs.for_each(|(total, more)| *total += *more);
        }
        // Sums that cannot overflow need not saturate, and take half as long.
        for (total, more) in pairs {
            *total = Measured {
                count: total.count + more.count,
                enabled: total.enabled + more.enabled,
                running: total.running + more.running,
                gap: total.gap + more.gap,
            };
        }
    }
}

/// What one pass over a recording finds.
pub struct Summary {
    pub totals: Sample,
    pub intervals: u64,
    /// For the system and each socket, where it was ever measured.
    pub bandwidth: BTreeMap<Scope, Distribution>,
    /// The system's largest bursts, unless it takes another pass, with [`bursts`], to find them.
    pub bursts: Option<Vec<Traffic>>,
    pub losses: Losses,
}

impl Summary {
    /// Reads `timeline` to its end.
    pub fn of<R: Read>(timeline: &mut Timeline<R>) -> Result<Self> {
        let (mut meter, mut bandwidth) = (Meter::default(), BTreeMap::new());
        let (mut totals, mut ladder, mut intervals) = (Totals::default(), Ladder::new(), 0);
        while timeline.advance()? {
            totals.add(timeline.interval());
            intervals += 1;
            meter.feed(timeline, |scope, traffic| {
                let distribution = bandwidth.entry(scope).or_insert_with(Distribution::new);
                distribution.note(traffic);
                if scope == Scope::System {
                    ladder.note(traffic);
                }
            });
        }
        let (probes, system) = (timeline.probes(), bandwidth.get(&Scope::System));
        Ok(Self {
            totals: Sample {
                time: totals.span,
                span: totals.span,
                events: probes.iter().cloned().zip(totals.measured).collect(),
            },
            bursts: system.and_then(|system| ladder.finish(system.burst_threshold())),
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
                Some(run) => *run = run.joined(traffic),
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
