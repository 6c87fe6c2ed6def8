// SPDX-License-Identifier: GPL-2.0

//! What the intervals of a source must add up to.

use std::collections::BTreeMap;

/// Sets the running totals that go into intervals against the counts that come out.
#[derive(Default)]
pub struct TotalsCheck {
    /// Each stream's last sample.
    latest: BTreeMap<u32, Vec<u64>>,
    sampled: u128,
    reported: u128,
}

impl TotalsCheck {
    /// Notes a new stream, whose first sample is its baseline.
    pub fn open(&mut self, stream: u32) {
        self.latest.remove(&stream);
    }

    /// Notes a sample, whose `totals` may have wrapped.
    pub fn sample(&mut self, stream: u32, totals: &[u64]) {
        let before = self.latest.insert(stream, totals.into());
        for (before, now) in before.unwrap_or_default().into_iter().zip(totals) {
            self.sampled += u128::from(now.wrapping_sub(before));
        }
    }

    /// Notes the counts of an interval.
    pub fn report(&mut self, counts: impl Iterator<Item = u64>) {
        self.reported += counts.map(u128::from).sum::<u128>();
    }

    /// Panics unless the two sides agree. They need not if a count can have overflowed.
    #[track_caller]
    pub fn assert_balance(&self) {
        if self.sampled <= u64::MAX.into() {
            assert_eq!(self.reported, self.sampled);
        }
    }
}
