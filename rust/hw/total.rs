// SPDX-License-Identifier: GPL-2.0

//! Extending a 48-bit count register to a total that does not overflow.
//!
//! A [`Total`] belongs to a register, not to an event, and only ever advances. An event notes the
//! total when it starts and counts the difference. All state is one word, so any CPU of the domain
//! can advance it at any time, from an NMI too, with no lock.
//!
//! These are the `core` atomics rather than the kernel's, because C never sees the word and the
//! code also runs on the host.

use core::sync::atomic::{
    AtomicBool,
    AtomicU64,
    Ordering::{
        AcqRel,
        Acquire,
        Relaxed,
        Release, //
    }, //
};

/// The count in a register.
const COUNT: u64 = (1 << 48) - 1;
/// Set by a memory controller when its count has stuck at the maximum.
const SATURATED: u64 = 1 << 48;
/// What a saturating register keeps when it is rewound. Events between the read and the write are
/// lost, so it is done rarely; but early, to leave over 99% of the range for the next step.
const KEPT: u64 = (1 << 40) - 1;

/// Totals are 63 bits wide.
const TOTAL: u64 = u64::MAX >> 1;
/// Set beside the total while the register is being rewound, when the two do not agree.
const REWINDING: u64 = !TOTAL;

/// A value that no total has.
pub const NO_TOTAL: u64 = u64::MAX;

/// Returns the number of events between two totals.
pub fn difference(earlier: u64, later: u64) -> u64 {
    later.wrapping_sub(earlier) & TOTAL
}

/// All that one count register has counted.
///
/// The low bits of the total equal those of the register when it was last read.
#[derive(Default)]
pub struct Total {
    word: AtomicU64,
    saturated: AtomicBool,
}

impl Total {
    /// Reads a register that wraps, and returns the total.
    ///
    /// It is exact if fewer than 2^48 events happened since the last call.
    #[inline]
    pub fn advance_wrapping(&self, mut read: impl FnMut() -> u64) -> u64 {
        loop {
            let old = self.word.load(Acquire);
            let new = old.wrapping_add(read().wrapping_sub(old) & COUNT) & TOTAL;
            if self.replace(old, new) {
                return new;
            }
        }
    }

    /// Reads a register that saturates, rewinds it if it has run far, and returns the total.
    ///
    /// It is exact unless [`Total::take_saturated`] says otherwise.
    #[inline]
    pub fn advance_saturating(&self, mut read: impl FnMut() -> u64, write: impl Fn(u64)) -> u64 {
        loop {
            let old = self.word.load(Acquire);
            if old & REWINDING != 0 {
                // We may have interrupted the rewinder, so we cannot wait. Its total is fresh.
                return old & TOTAL;
            }
            let register = read();
            let new = (old & !KEPT).wrapping_add(register & COUNT) & TOTAL;
            if register <= KEPT {
                if self.replace(old, new) {
                    return new;
                }
            } else if self.replace(old, new | REWINDING) {
                if register & SATURATED != 0 {
                    self.saturated.store(true, Relaxed);
                }
                write(register & KEPT);
                self.word.store(new, Release);
                return new;
            }
        }
    }

    /// Returns whether the register has saturated, and so lost events, since the last call.
    pub fn take_saturated(&self) -> bool {
        self.saturated.load(Relaxed) && self.saturated.swap(false, Relaxed)
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.word
            .compare_exchange(old, new, AcqRel, Relaxed)
            .is_ok()
    }
}
