// SPDX-License-Identifier: GPL-2.0

//! One stream's state between intervals.

use super::queue::Queue;
use crate::entry::measured::Measured;
use crate::entry::Closing;
use std::ops::Range;

/// A stream, with those of its samples that are in no interval yet.
#[derive(Default)]
pub(crate) struct BufferedStream {
    /// Where its counters are in an interval.
    pub(crate) places: Vec<usize>,
    /// The same, if they follow one another.
    pub(crate) adjacent: Option<Range<usize>>,
    pub(crate) samples: Queue,
    /// How many samples it has lost.
    pub(crate) lost: u64,
    pub(crate) closing: Option<Closing>,
    /// It began after the others did, and has not yet been in an interval.
    pub(crate) is_late: bool,
}

impl BufferedStream {
    pub(crate) fn new(places: Vec<usize>, is_late: bool) -> Self {
        let first = places.first().copied().unwrap_or(0);
        let range = first..first + places.len();
        Self {
            adjacent: places.iter().copied().eq(range.clone()).then_some(range),
            places,
            is_late,
            ..Self::default()
        }
    }

    /// Moves the difference over its next `count` samples into `measured`, by means of `put`.
    /// Returns the time of the last of them.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        count: usize,
        measured: &mut [Measured],
        put: impl Fn(&mut Measured, Measured),
    ) -> u64 {
        let (old, new) = self.samples.take(count);
        let enabled = new.head.enabled.wrapping_sub(old.head.enabled);
        let gap = new.head.blind.wrapping_sub(old.head.blind);
        let difference = |count: u64, old_count: u64, waited: u64| Measured {
            count: count.wrapping_sub(old_count),
            enabled,
            running: enabled.saturating_sub(waited),
            gap,
        };
        let counts = new.counts.iter().zip(old.counts);
        if let (Some(places), []) = (&self.adjacent, new.waited) {
            for (measured, (&count, &old_count)) in measured[places.clone()].iter_mut().zip(counts)
            {
                put(measured, difference(count, old_count, 0));
            }
            return new.head.time;
        }
        for (index, (&place, (&count, &old_count))) in self.places.iter().zip(counts).enumerate() {
            let waited = if new.waited.is_empty() {
                0
            } else {
                new.waited_at(index).wrapping_sub(old.waited_at(index))
            };
            put(&mut measured[place], difference(count, old_count, waited));
        }
        new.head.time
    }

    /// Returns the time of its last sample, if that is in no interval yet.
    #[inline]
    pub(crate) fn last_waiting(&self) -> Option<u64> {
        self.samples.heads().last().map(|head| head.time)
    }

    /// Returns the time of its first waiting sample that is not before `time`.
    #[inline]
    pub(crate) fn first_from(&self, time: u64) -> Option<u64> {
        let earlier = self.samples.leading(|sampled| sampled < time);
        self.samples.heads().get(earlier).map(|head| head.time)
    }

    /// Returns whether it has ended with the source.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.closing.is_some_and(|closing| !closing.early)
    }

    /// Returns whether it has ended because its domain has gone offline.
    #[inline]
    pub(crate) fn has_gone_offline(&self) -> bool {
        self.closing.is_some_and(|closing| closing.early)
    }
}
