// SPDX-License-Identifier: GPL-2.0

//! The samples of one stream that are in no interval yet, kept without an allocation for each.

use crate::entry::Sample;

/// A queue gives back its room only beyond this many values, so that it does not allocate anew.
const KEPT_VALUES: usize = 1 << 14;

/// The part of a sample that is not lists.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head {
    pub(crate) time: u64,
    pub(crate) enabled: u64,
    pub(crate) blind: u64,
    counts: u32,
    waited: u32,
}

impl Head {
    /// Returns whether it has times of waiting.
    #[inline(always)]
    pub(crate) fn has_waited(&self) -> bool {
        self.waited > 0
    }

    #[inline(always)]
    fn values(&self) -> usize {
        (self.counts + self.waited) as usize
    }
}

/// A sample in a queue.
pub(crate) struct Queued<'a> {
    pub(crate) head: Head,
    pub(crate) counts: &'a [u64],
    pub(crate) waited: &'a [u64],
}

impl Queued<'_> {
    /// Returns for how long the counter at `index` has waited. The list can end before it.
    #[inline(always)]
    pub(crate) fn waited_at(&self, index: usize) -> u64 {
        self.waited.get(index).copied().unwrap_or(0)
    }
}

/// Samples in the order of their times, after the last one that has been used.
#[derive(Default)]
pub(crate) struct Queue {
    heads: Vec<Head>,
    /// The counts and then the waiting times of each sample.
    values: Vec<u64>,
    /// Where the last used sample is in each. At first that is the baseline.
    used_head: usize,
    used_values: usize,
}

impl Queue {
    /// Returns the last sample that has been used, and then those that are waiting.
    #[inline(always)]
    pub(crate) fn since_used(&self) -> &[Head] {
        self.heads.get(self.used_head..).unwrap_or_default()
    }

    /// Returns the time of the last sample.
    #[inline]
    pub(crate) fn read_until(&self) -> Option<u64> {
        self.heads.last().map(|head| head.time)
    }

    /// Returns the samples that are waiting.
    #[inline]
    pub(crate) fn heads(&self) -> &[Head] {
        self.since_used().get(1..).unwrap_or_default()
    }

    /// Returns a measure of the memory that the samples need, in words.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        16 * self.heads().len() + self.values.len() - self.used_values
    }

    /// Returns how many waiting samples come before the first whose time is not `is_early`.
    #[inline(always)]
    pub(crate) fn leading(&self, is_early: impl Fn(u64) -> bool) -> usize {
        match self.heads() {
            [first, ..] if !is_early(first.time) => 0,
            [_, second, ..] if !is_early(second.time) => 1,
            heads => heads.partition_point(|head| is_early(head.time)),
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, sample: &Sample<'_>) {
        self.heads.push(Head {
            time: sample.time,
            enabled: sample.enabled,
            blind: sample.blind,
            counts: sample.counts.len() as u32,
            waited: sample.waited.len() as u32,
        });
        self.values.extend_from_slice(sample.counts);
        if !sample.waited.is_empty() {
            self.values.extend_from_slice(sample.waited);
        }
    }

    #[inline(always)]
    fn at(&self, head: usize, values: usize) -> Queued<'_> {
        let head = self.heads[head];
        let (counts, rest) = self.values[values..].split_at(head.counts as usize);
        let waited = &rest[..head.waited as usize];
        Queued {
            head,
            counts,
            waited,
        }
    }

    /// Uses up `count` waiting samples. Returns the sample before them, and the last of them.
    #[inline(always)]
    pub(crate) fn take(&mut self, count: usize) -> (Queued<'_>, Queued<'_>) {
        // Moving the rest only when it is the smaller part keeps the cost of a sample constant.
        if self.used_head > 16 && self.used_head > self.heads.len() / 4 * 3 {
            self.drop_used();
        }
        let old_head = self.used_head;
        let old_values = self.used_values;
        self.used_values += match &self.heads[old_head..old_head + count] {
            [only] => only.values(),
            passed => passed.iter().map(Head::values).sum(),
        };
        self.used_head += count;
        (
            self.at(old_head, old_values),
            self.at(self.used_head, self.used_values),
        )
    }

    /// Returns the `count` samples that were last used up together, after the one before them.
    #[inline]
    pub(crate) fn last_used(&self, count: usize) -> &[Head] {
        &self.heads[self.used_head - count..=self.used_head]
    }

    /// Returns the counts of the same, which must have some counts and no times of waiting.
    #[inline]
    pub(crate) fn last_used_counts(&self, count: usize) -> impl Iterator<Item = &[u64]> {
        let size = self.heads[self.used_head].values();
        self.values[self.used_values - count * size..][..(count + 1) * size].chunks_exact(size)
    }

    #[cold]
    fn drop_used(&mut self) {
        self.heads.drain(..std::mem::take(&mut self.used_head));
        self.values.drain(..std::mem::take(&mut self.used_values));
        self.heads.shrink_to(KEPT_VALUES / 16);
        self.values.shrink_to(KEPT_VALUES);
    }

    /// Drops all waiting samples but the last, which holds their totals.
    pub(crate) fn keep_last(&mut self) {
        self.drop_used();
        if let [first, _, .., last] = self.heads[..] {
            self.heads.drain(1..self.heads.len() - 1);
            self.values
                .drain(first.values()..self.values.len() - last.values());
        }
    }
}
