// SPDX-License-Identifier: GPL-2.0

//! The memory traffic of the system and of each socket, interval by interval.

use crate::catalogue::counter::Counter;
use crate::catalogue::scope::Scope;
use crate::catalogue::MEMORY;
use crate::interval::intervals::Parts;
use crate::interval::joiner::Joiner;
use crate::interval::Interval;
use std::ops::Range;

/// The memory traffic of one scope between two times on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The bytes read and written.
    pub bytes: f64,
    /// Bytes a second.
    pub rate: f64,
    /// Counters took turns, so the figures are estimates.
    pub scaled: bool,
}

impl Traffic {
    fn none(span: Range<u64>) -> Self {
        Self {
            start: span.start,
            end: span.end,
            ..Self::default()
        }
    }

    /// Returns the run of this and the `later` traffic, whose rate is their peak.
    #[inline]
    pub(super) fn joined(self, later: Self) -> Self {
        Self {
            start: self.start,
            end: later.end,
            bytes: self.bytes + later.bytes,
            rate: self.rate.max(later.rate),
            scaled: self.scaled | later.scaled,
        }
    }
}

/// The counters of one scope.
struct Meter {
    scope: Scope,
    /// The place and the factor of each.
    parts: Vec<(usize, f64)>,
}

impl Meter {
    /// Returns the scope's traffic in `interval`, if all of its counters measured that.
    fn traffic(&self, interval: &Interval) -> Option<Traffic> {
        let mut traffic = Traffic::none(interval.start..interval.end);
        for &(place, factor) in &self.parts {
            let measured = interval.measured.get(place)?;
            let is_whole = measured.running > 0 && measured.gap == 0;
            if !is_whole || !interval.counters[place].is_fair(measured) {
                return None;
            }
            let rate = measured.rate() * factor;
            traffic.rate += rate;
            traffic.bytes += rate * measured.enabled as f64 / 1e9;
            traffic.scaled |= measured.is_scaled();
        }
        Some(traffic)
    }
}

/// Neighbouring counters that count one socket's memory traffic in one unit.
struct Run {
    places: Range<usize>,
    factor: f64,
    /// The index of the socket's meter.
    meter: usize,
}

impl Run {
    /// Adds what its counters have counted in `time` to the `traffic` of the system and its socket.
    #[inline(always)]
    fn add(&self, count: u64, time: u64, traffic: &mut [Traffic]) {
        let bytes = count as f64 * self.factor;
        let rate = bytes * 1e9 / time as f64;
        for meter in [0, self.meter] {
            traffic[meter].bytes += bytes;
            traffic[meter].rate += rate;
        }
    }
}

/// Turns the intervals of one source into the [`Traffic`] of the system and of each socket.
///
/// Where counters take turns, it joins intervals until each has had a fair turn. Time during which
/// a domain was not measured yields nothing.
pub struct TrafficMeter {
    /// In the order in which they were met, so the system's is first.
    meters: Vec<Meter>,
    runs: Vec<Run>,
    known_counters: usize,
    joiner: Joiner,
    /// The traffic of each scope in each of the last intervals, where all counters ran throughout.
    plain: Vec<Traffic>,
}

impl Default for TrafficMeter {
    fn default() -> Self {
        Self {
            meters: Vec::new(),
            runs: Vec::new(),
            known_counters: 0,
            plain: Vec::new(),
            joiner: Joiner::awaiting(|counter| counter.measures_any(MEMORY)),
        }
    }
}

impl TrafficMeter {
    /// Takes in an interval, and passes on the traffic that it completes. Each comes with the index
    /// of its [scope](Self::scope), which is 0 for the system.
    #[inline]
    pub fn add(&mut self, interval: &Interval, mut each: impl FnMut(usize, Traffic)) {
        if self.known_counters < interval.counters.len() {
            self.learn(&interval.counters);
        }
        if !self.joiner.is_open() && self.sum_plain(interval).is_some() {
            for (index, &traffic) in self.plain.iter().enumerate() {
                each(index, traffic);
            }
        } else if let Some(joined) = self.joiner.add(interval) {
            for (index, meter) in self.meters.iter().enumerate() {
                if let Some(traffic) = meter.traffic(joined) {
                    each(index, traffic);
                }
            }
        }
    }

    /// Does the same for each of the `parts` of `interval`.
    #[inline]
    pub(crate) fn add_parts(
        &mut self,
        interval: &Interval,
        parts: &Parts<'_>,
        mut each: impl FnMut(usize, Traffic),
    ) {
        if self.known_counters < interval.counters.len() {
            self.learn(&interval.counters);
        }
        let scopes = self.meters.len();
        self.plain.clear();
        for span in parts.spans() {
            let none = Traffic::none(span);
            self.plain.extend(std::iter::repeat_n(none, scopes));
        }
        for run in &self.runs {
            parts.sums(&run.places, |number, sum| {
                let traffic = &mut self.plain[number * scopes..];
                run.add(sum.count, sum.enabled, traffic);
            });
        }
        for part in self.plain.chunks_exact(scopes.max(1)) {
            for (index, &traffic) in part.iter().enumerate() {
                each(index, traffic);
            }
        }
    }

    /// Returns the scope for an index that [`TrafficMeter::add`] has given.
    pub fn scope(&self, index: usize) -> &Scope {
        &self.meters[index].scope
    }

    /// Sums all scopes in one go, provided that the counters of each run all ran throughout, by
    /// one clock.
    #[inline(always)]
    fn sum_plain(&mut self, interval: &Interval) -> Option<()> {
        self.plain.clear();
        let none = Traffic::none(interval.start..interval.end);
        self.plain.resize(self.meters.len(), none);
        for run in &self.runs {
            let measured = interval.measured.get(run.places.clone())?;
            let time = measured.first().filter(|first| first.enabled > 0)?.enabled;
            let mut count = 0u64;
            // It stays 0 if all times agree, and no count is large enough for the sum to wrap.
            let mut odd = 0;
            for event in measured {
                count = count.wrapping_add(event.count);
                odd |= (event.enabled ^ time)
                    | (event.running ^ time)
                    | (event.count >> 48)
                    | event.gap;
            }
            if odd != 0 {
                return None;
            }
            run.add(count, time, &mut self.plain);
        }
        Some(())
    }

    /// Returns the index of the meter of `scope`, first adding it if it is new.
    fn meter(&mut self, scope: Scope) -> usize {
        let found = self.meters.iter().position(|meter| meter.scope == scope);
        found.unwrap_or_else(|| {
            self.meters.push(Meter {
                scope,
                parts: Vec::new(),
            });
            self.meters.len() - 1
        })
    }

    #[cold]
    fn learn(&mut self, counters: &[Counter]) {
        let new = counters.iter().enumerate().skip(self.known_counters);
        for (place, counter) in new.filter(|(_, counter)| counter.measures_any(MEMORY)) {
            let factor = counter.factor as f64;
            let scopes = [Scope::system(), Scope::socket(counter.domain.socket())];
            let [_, meter] = scopes.map(|scope| {
                let index = self.meter(scope);
                self.meters[index].parts.push((place, factor));
                index
            });
            let extends = |run: &Run| {
                (run.places.end, run.factor, run.meter) == (place, factor, meter)
                    && counters[run.places.start].domain == counter.domain
            };
            match self.runs.last_mut() {
                Some(run) if extends(run) => run.places.end += 1,
                _ => self.runs.push(Run {
                    places: place..place + 1,
                    factor,
                    meter,
                }),
            }
        }
        self.known_counters = counters.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalogue::READ_BYTES, Domain, Measured, Measures};
    use std::time::Duration;

    #[test]
    fn a_long_wait_for_a_counter_is_not_filled_with_the_rate_that_follows() {
        let measures = Measures::Quantity(&READ_BYTES);
        let counter = Counter::new("", Domain::Node(0, 0), Scope::socket(0), measures);
        let mut meter = TrafficMeter::default();
        let mut nanoseconds = 0;
        for step in 1..=110 {
            let running = if step > 100 { 100_000_000 } else { 0 };
            let measured = Measured {
                count: running,
                enabled: 100_000_000,
                running,
                gap: 0,
            };
            let [time, span] = [100 * step, 100].map(Duration::from_millis);
            let interval = Interval::new(time, span, [(counter.clone(), measured)]);
            meter.add(&interval, |scope, traffic| {
                nanoseconds += u64::from(scope == 0) * (traffic.end - traffic.start)
            });
        }
        assert_eq!(nanoseconds, 1_000_000_000);
    }

    #[test]
    fn an_interval_with_a_gap_has_no_rate() {
        let measures = Measures::Quantity(&READ_BYTES);
        let counter = Counter::new("", Domain::Node(0, 0), Scope::socket(0), measures);
        let measured = Measured {
            count: 64,
            enabled: 60,
            running: 60,
            gap: 940,
        };
        let span = Duration::from_nanos(1000);
        let interval = Interval::new(span, span, [(counter, measured)]);
        TrafficMeter::default().add(&interval, |_, traffic| panic!("{traffic:?}"));
    }
}
