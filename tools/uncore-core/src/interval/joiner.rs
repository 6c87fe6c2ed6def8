// SPDX-License-Identifier: GPL-2.0

//! Joining intervals until events that take turns have each had a fair one.

use crate::catalogue::counter::Counter;
use crate::catalogue::PmuKind;
use crate::interval::{Interval, Totals};
use std::sync::Arc;
use std::time::Duration;

/// A join ends after this long, and the events that still lack a fair turn have no value in it.
const LONGEST_JOIN: Duration = Duration::from_secs(2);

/// A join that would leave less than this of its source goes on to the end instead.
const LEAST_REST: u64 = 100_000_000;

/// Joins the intervals of one source into the shortest ones in which its events have values.
///
/// While no event takes turns, it passes each interval on as it is.
pub struct Joiner {
    is_awaited: Box<dyn Fn(&Counter) -> bool + Send + Sync>,
    least_span: Duration,
    /// When the source ends, if that is known.
    end: Option<u64>,
    /// The places of the awaited ones among `counters`.
    places: Vec<usize>,
    counters: Arc<[Counter]>,
    /// The intervals that have not been passed on yet, and the last sum that has.
    open: Option<Box<Totals>>,
    closed: Totals,
}

/// It waits for every counter.
impl Default for Joiner {
    fn default() -> Self {
        Self::awaiting(|_| true)
    }
}

impl Joiner {
    /// Waits only for some counters.
    pub fn awaiting(is_awaited: impl Fn(&Counter) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_awaited: Box::new(is_awaited),
            least_span: Duration::ZERO,
            end: None,
            places: Vec::new(),
            counters: Arc::default(),
            open: None,
            closed: Totals::default(),
        }
    }

    /// Returns a joiner for each kind of PMU, which waits for the counters of that kind.
    pub fn for_each_kind() -> [(PmuKind, Self); 3] {
        let kinds = [PmuKind::Controller, PmuKind::Fabric, PmuKind::L3];
        kinds.map(|kind| (kind, Self::awaiting(move |counter| counter.kind() == kind)))
    }

    /// Also joins intervals until they last for `span`.
    pub fn at_least(mut self, span: Duration) -> Self {
        self.least_span = span;
        self
    }

    /// How long before the end of a source [`Joiner::end_at`] must be called.
    pub const NOTICE: Duration = Duration::from_nanos(LEAST_REST);

    /// Says when the source ends, so that the last join is not too short to have values.
    pub fn end_at(&mut self, end: u64) {
        self.end = Some(end);
    }

    /// Returns whether it holds intervals that it has not passed on.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn is_complete(&mut self, interval: &Interval) -> bool {
        if interval.span() < self.least_span {
            return false;
        }
        if !Arc::ptr_eq(&self.counters, &interval.counters) {
            self.counters = interval.counters.clone();
            self.places = (0..self.counters.len())
                .filter(|&place| (self.is_awaited)(&self.counters[place]))
                .collect();
        }
        let measured = &interval.measured[..];
        let has_waited = |&place: &usize| measured[place].waited() > 0;
        if !self.places.iter().any(has_waited) {
            return true;
        }
        let rest = self.end.map(|end| end.saturating_sub(interval.end));
        let is_near_end = rest.is_some_and(|rest| (1..LEAST_REST).contains(&rest));
        let is_fair = |&place: &usize| self.counters[place].is_fair(&measured[place]);
        !is_near_end && (self.places.iter().all(is_fair) || interval.span() >= LONGEST_JOIN)
    }

    /// Takes in the next interval, and returns the one that it completes.
    #[inline]
    pub fn add<'a>(&'a mut self, interval: &'a Interval) -> Option<&'a Interval> {
        if !self.is_open() && self.is_complete(interval) {
            return Some(interval);
        }
        let mut totals = self.open.take().unwrap_or_default();
        totals.add(interval);
        let is_complete = self.is_complete(totals.sum());
        self.open = Some(totals);
        if is_complete {
            self.finish()
        } else {
            None
        }
    }

    /// Returns the sum of the intervals that it still holds, if there are any.
    pub fn finish(&mut self) -> Option<&Interval> {
        self.closed = *self.open.take()?;
        Some(self.closed.sum())
    }
}
