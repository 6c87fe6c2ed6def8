// SPDX-License-Identifier: GPL-2.0

//! Keeping a sampler's own cost in bounds.

/// Samplers may take this fraction of a CPU together. It stays well under a quarter, to leave room
/// for the interrupt's entry and exit, which they cannot time.
const CPU_SHARE: u64 = 6;
/// A new cost enters the average with one part in this many.
const SMOOTHING: u64 = 8;
const MOST_DOUBLINGS: u8 = 16;

/// Returns how far apart samples of this `cost` must be, on a CPU that has `samplers` in all.
pub fn least_interval(cost: u64, samplers: u64) -> u64 {
    cost.saturating_mul(CPU_SHARE)
        .saturating_mul(samplers.max(1))
}

/// How many periods a sampler leaves between samples: a power of two, which follows its cost.
#[derive(Default)]
pub struct Pace {
    mean_cost: u64,
    doublings: u8,
}

impl Pace {
    /// Returns the logarithm of the periods between samples; 0 unless it has backed off.
    pub fn doublings(&self) -> u8 {
        self.doublings
    }

    /// Notes what a sample cost, on a CPU that has `samplers` in all, and returns the time to the
    /// next one. Times are in nanoseconds.
    pub fn next(&mut self, period: u64, cost: u64, samplers: u64) -> u64 {
        self.mean_cost = self.mean_cost - self.mean_cost / SMOOTHING + cost / SMOOTHING;
        let least = least_interval(self.mean_cost, samplers);
        let interval = |doublings: u8| period.saturating_mul(1 << doublings);

        // It speeds up only with room to spare, so as not to flap.
        if self.doublings > 0 && interval(self.doublings - 1) / 4 * 3 >= least {
            self.doublings -= 1;
        }
        while self.doublings < MOST_DOUBLINGS && interval(self.doublings) < least {
            self.doublings += 1;
        }
        interval(self.doublings)
    }
}
