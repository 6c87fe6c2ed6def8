// SPDX-License-Identifier: GPL-2.0

//! Runs of intervals in which nothing happens but that each stream takes its sample.
//!
//! Nearly all of a fast recording is such runs. A reader that needs only a few sums of each interval
//! gets a run as one interval, and takes those sums from the samples themselves.

use super::queue::Head;
use super::stream::BufferedStream;
use crate::entry::stream_map::StreamMap;
use std::ops::Range;

/// The most intervals in a run, which bounds what a reader keeps for each.
pub(super) const MOST: u64 = 256;

/// Returns how many of the samples after the first of `heads` are each in the next `period` from
/// `start` on, and have measured all of their time.
#[inline]
pub(super) fn count(heads: &[Head], mut start: u64, period: u64) -> usize {
    let is_steady = |pair: &&[Head]| {
        let (old, new) = (&pair[0], &pair[1]);
        let is_in_period = new.time.wrapping_sub(start) < period;
        start = start.wrapping_add(period);
        is_in_period
            && new.time - old.time >= period.div_ceil(2)
            && new.enabled != old.enabled
            && new.blind == old.blind
            && !old.has_waited()
            && !new.has_waited()
    };
    heads.windows(2).take_while(is_steady).count()
}

/// The intervals that have just been given as one.
pub(crate) struct Parts<'a> {
    pub(super) streams: &'a StreamMap<BufferedStream>,
    pub(super) start: u64,
    pub(super) count: usize,
}

/// What some counters of one stream counted together in one interval.
pub(crate) struct PartSum {
    pub count: u64,
    pub enabled: u64,
}

impl Parts<'_> {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// Returns the time of each.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        let mut ends = vec![self.start; self.count];
        for stream in self.streams.values() {
            let heads = &stream.samples.last_used(self.count)[1..];
            for (end, head) in ends.iter_mut().zip(heads) {
                *end = head.time.max(*end);
            }
        }
        let mut start = self.start;
        let span = move |end| std::mem::replace(&mut start, end)..end;
        ends.into_iter().map(span)
    }

    /// Gives `take` the number of each and the sum of the counters at `places`, stream by stream.
    #[inline]
    pub(crate) fn sums(&self, places: &Range<usize>, mut take: impl FnMut(usize, PartSum)) {
        for stream in self.streams.values() {
            let Some(own) = &stream.adjacent else {
                continue;
            };
            let (first, end) = (places.start.max(own.start), places.end.min(own.end));
            if first >= end {
                continue;
            }
            let heads = stream.samples.last_used(self.count);
            let samples = stream.samples.last_used_counts(self.count);
            let mut totals = samples.map(|counts| {
                let counts = counts[first - own.start..end - own.start].iter();
                counts.fold(0u64, |sum, &count| sum.wrapping_add(count))
            });
            let mut before = totals.next().unwrap_or(0);
            for (number, (total, pair)) in totals.zip(heads.windows(2)).enumerate() {
                let sum = PartSum {
                    count: total.wrapping_sub(std::mem::replace(&mut before, total)),
                    enabled: pair[1].enabled.wrapping_sub(pair[0].enabled),
                };
                take(number, sum);
            }
        }
    }
}
