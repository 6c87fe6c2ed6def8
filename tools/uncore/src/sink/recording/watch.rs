// SPDX-License-Identifier: GPL-2.0

//! Following one trigger through the intervals.

use crate::output::say;
use crate::parse::condition::Trigger;
use crate::parse::nanoseconds;
use crate::sink::table;
use std::time::Duration;
use uncore_core::analysis::{Evaluator, Row};
use uncore_core::catalogue::Quantity;
use uncore_core::{Counter, Interval, Joiner, NumaMap, Selection};

/// Returns a joiner that waits for the counters behind the subject of `trigger`.
fn joiner(trigger: &Trigger, numa: NumaMap) -> Joiner {
    let subject = trigger.subject.clone();
    let terms = subject.metric.formulas().flat_map(|formula| formula.sums());
    let quantities: Vec<&Quantity> = terms.flatten().copied().collect();
    Joiner::awaiting(move |counter: &Counter| {
        let whole = counter.measures.quantity().and_then(|own| own.breaks_down);
        let is_term =
            counter.measures_any(&quantities) || whole.is_some_and(|own| quantities.contains(&own));
        let mut enclosing = numa.enclosing(&counter.scope);
        is_term && enclosing.any(|scope| subject.covers(&scope))
    })
}

fn holds(trigger: &Trigger, row: &Row) -> bool {
    let is_lower_bound = trigger.holds_for(f64::INFINITY);
    // What a gap leaves of an amount can only be too low. Any other figure can be off either way.
    if row.gap && !(is_lower_bound && row.is_amount()) {
        return false;
    }
    match row.value {
        Some(value) => trigger.holds_for(value.as_f64()),
        // Traffic beyond the peak has no share of it, and is what such a trigger waits for.
        None => row.passes_peak && row.unit == "ratio" && is_lower_bound && trigger.holds_for(1.01),
    }
}

fn evidence(row: &Row) -> String {
    let value = match row.value {
        None => "over 100%".into(),
        Some(_) if row.gap => format!("at least {}", table::value(row)),
        Some(_) if row.scaled || row.doubt.is_some() => format!("about {}", table::value(row)),
        Some(_) => table::value(row),
    };
    format!("{} {} was {value}", row.scope, row.metric)
}

pub struct Watch {
    trigger: Trigger,
    evaluator: Evaluator,
    /// The places of the rows that it is about, and how many rows there were.
    places: Vec<usize>,
    rows: usize,
    joiner: Joiner,
    /// Since when it has held, and whether it has fired since.
    since: Option<u64>,
    has_fired: bool,
    /// The user knows that it joins intervals.
    has_warned: bool,
}

impl Watch {
    pub fn new(trigger: Trigger, selection: &Selection) -> Self {
        let selection = selection.only(vec![trigger.subject.metric]);
        Self {
            evaluator: Evaluator::new(&selection, trigger.subject.label().as_slice()),
            joiner: joiner(&trigger, selection.numa),
            trigger,
            places: Vec::new(),
            rows: 0,
            since: None,
            has_fired: false,
            has_warned: false,
        }
    }

    /// Returns the unit of its subject, if any row of `interval` is that.
    pub fn unit_in(&mut self, interval: &Interval) -> Option<&'static str> {
        let mut rows = self.evaluator.rows(interval).iter();
        let row = rows.find(|row| self.trigger.subject.covers(&row.scope))?;
        Some(row.unit)
    }

    /// Has a condition that has fired, and still holds at `time`, fire again with the next interval.
    pub fn rearm(&mut self, time: u64) {
        if std::mem::take(&mut self.has_fired) {
            self.since = Some(time.saturating_sub(nanoseconds(self.trigger.duration)));
        }
    }

    /// Takes in an interval. If the condition has newly held for long enough, returns when it began
    /// to, and the evidence.
    pub fn add(&mut self, latest: &Interval) -> Option<(u64, String)> {
        let interval = self.joiner.add(latest)?;
        if !self.has_warned && interval.span() > latest.span() {
            self.has_warned = true;
            say(format_args!(
                "the events of {} take turns, so its trigger sees means over about {:.0?}, and can miss \
                 a shorter burst",
                self.trigger.subject.metric,
                interval.span()
            ));
        }
        let rows = self.evaluator.rows(interval);
        if self.rows != rows.len() {
            self.rows = rows.len();
            self.places = (0..rows.len())
                .filter(|&place| self.trigger.subject.covers(&rows[place].scope))
                .collect();
        }
        let mut own = self.places.iter().map(|&place| &rows[place]);
        let Some(row) = own.find(|row| holds(&self.trigger, row)) else {
            self.since = None;
            self.has_fired = false;
            return None;
        };
        let since = *self.since.get_or_insert(interval.start);
        let is_due =
            Duration::from_nanos(latest.end.saturating_sub(since)) >= self.trigger.duration;
        if !is_due || self.has_fired {
            return None;
        }
        self.has_fired = true;
        Some((since, evidence(row)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use uncore_core::{catalogue::READ_BYTES, Domain, Measured, Measures, Scope};

    /// Returns when `trigger` fires, and since when it held, for milliseconds of these MB or no turn.
    fn firings(trigger: &str, megabytes: &[Option<u64>]) -> Vec<(usize, u64)> {
        let mut selection = Selection::default();
        selection.peak.set_given(10e9);
        let mut watch = Watch::new(Trigger::parse(trigger).unwrap(), &selection);
        let counter = Counter::new(
            "",
            Domain::Node(0, 0),
            Scope::socket(0),
            Measures::Quantity(&READ_BYTES),
        );
        let fire = |(place, amount): (usize, &Option<u64>)| {
            let (count, running) =
                amount.map_or((0, 0), |megabytes| (megabytes * 1_000_000, 1_000_000));
            let measured = Measured {
                count,
                enabled: 1_000_000,
                running,
                gap: 0,
            };
            let [time, span] = [place as u64 + 1, 1].map(Duration::from_millis);
            let (since, _) =
                watch.add(&Interval::new(time, span, [(counter.clone(), measured)]))?;
            Some((place, since / 1_000_000))
        };
        megabytes.iter().enumerate().filter_map(fire).collect()
    }

    #[test]
    fn it_fires_once_each_time_that_the_condition_has_held_for_long_enough() {
        let traffic = [0, 9, 0, 9, 9, 9, 0, 9, 9].map(Some);
        assert_eq!(
            firings("memory_bandwidth > 5GB/s", &traffic),
            [(1, 1), (3, 3), (7, 7)]
        );
        assert_eq!(
            firings("socket memory_bandwidth > 5GB/s for 2ms", &traffic),
            [(4, 3), (8, 7)]
        );
        assert_eq!(firings("socket1 memory_bandwidth > 5GB/s", &traffic), []);
    }

    #[test]
    fn what_was_not_measured_is_never_low() {
        assert_eq!(
            firings(
                "memory_bandwidth < 5GB/s",
                &[None, None, Some(9), None, Some(1)]
            ),
            [(4, 3)]
        );
    }

    #[test]
    fn traffic_beyond_the_peak_is_a_high_share_of_it() {
        let traffic = [1, 9, 1, 30].map(Some);
        assert_eq!(
            firings("memory_peak_ratio > 80%", &traffic),
            [(1, 1), (3, 3)]
        );
        assert_eq!(firings("memory_peak_ratio < 5%", &traffic), []);
    }

    #[test]
    fn a_sum_with_a_gap_can_be_high_but_never_low() {
        let value = Some(uncore_core::analysis::Value::Count(2000));
        let mut row = Row::new(Scope::system(), "memory_bytes", value, "bytes");
        row.gap = true;
        let holds = |text| holds(&Trigger::parse(text).unwrap(), &row);
        assert!(holds("memory_bytes > 1000") && !holds("memory_bytes < 3000"));
        assert_eq!(evidence(&row), "system memory_bytes was at least 2.0 kB");
    }
}
