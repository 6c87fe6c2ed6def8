// SPDX-License-Identifier: GPL-2.0

//! Turning readings of a 48-bit count register into steps that add up exactly.
//!
//! A [`Mark`] is how far one event has counted its register. Whoever moves the mark has claimed the
//! events in between. All state is one word, so any CPU of the domain can do that at any time, from
//! an NMI too, with no lock. Only the event's own CPU starts and stops it.
//!
//! These are the `core` atomics rather than the kernel's, because C never sees the word and the
//! code also runs on the host.

use core::sync::atomic::{
    AtomicU64,
    Ordering::{
        AcqRel,
        Acquire,
        Relaxed,
        Release, //
    }, //
};

/// The count in a register.
pub const COUNT: u64 = (1 << 48) - 1;
/// Set by a memory controller when its count has stuck at the maximum.
const SATURATED: u64 = 1 << 48;
/// Above this, a saturating register is rewound to zero. Events between the read and the write are
/// lost, so it is done rarely; but early, to leave over 99% of the range for the next step.
const CEILING: u64 = (1 << 40) - 1;

/// The count is in the top of the word, where subtraction wraps as the register does.
const SHIFT: u32 = 16;
const STATE: u64 = (1 << SHIFT) - 1;

const SATURATES: u64 = 1 << 0;
const STOPPED: u64 = 1 << 1;
/// The register is being written, and does not agree with the mark.
const WRITING: u64 = 1 << 2;
/// The machine may sleep at any moment, which resets the registers.
const WARY: u64 = 1 << 3;
/// The register has saturated since [`Mark::take_loss`].
const LOST: u64 = 1 << 4;
/// The writer is not the event's own CPU, which can therefore wait for it.
const ELSEWHERE: u64 = 1 << 5;
const FLAGS: u64 = (1 << 6) - 1;
/// The other bits of the state count starts and writes, so that a reader that slept through one
/// cannot move the mark by a value from before, or from another register.
const EPOCH: u64 = STATE & !FLAGS;

/// A count register, as [`Mark::step`] needs it.
pub trait Register {
    /// Reads the count.
    fn read(&self) -> u64;
    /// Writes the count.
    fn write(&self, count: u64);
    /// Returns whether the control register has the counter count.
    fn is_enabled(&self) -> bool;
    /// Writes the control register anew.
    fn enable(&self);
}

/// The value of an event's register up to which it has been counted.
pub struct Mark(AtomicU64);

fn moved(word: u64, register: u64) -> u64 {
    (register << SHIFT) | (word & STATE)
}

fn next_epoch(word: u64) -> u64 {
    (word & !EPOCH) | (word.wrapping_add(FLAGS + 1) & EPOCH)
}

fn distance(from: u64, to: u64) -> u64 {
    (to & !STATE).wrapping_sub(from & !STATE) >> SHIFT
}

impl Mark {
    /// Makes a stopped mark for a register that wraps, or one that `saturates`.
    pub fn new(saturates: bool) -> Self {
        Self(AtomicU64::new(
            STOPPED | if saturates { SATURATES } else { 0 },
        ))
    }

    /// Reads an enabled register and returns a value to start from, with room to count.
    pub fn baseline(&self, register: &impl Register) -> u64 {
        let value = register.read();
        if self.0.load(Relaxed) & SATURATES == 0 || value <= CEILING {
            return value;
        }
        register.write(0);
        0
    }

    /// Starts a stopped mark at the value `register`.
    #[inline]
    pub fn start(&self, register: u64, wary: bool) {
        let word = next_epoch(self.0.load(Relaxed)) & (EPOCH | SATURATES);
        let word = word | if wary { WARY } else { 0 };
        self.0.store(moved(word, register), Release);
    }

    /// Makes steps count nothing, and returns the value that the mark stays at. Unless a quick step
    /// has just read the disabled register, use [`Mark::last_step`].
    #[inline]
    pub fn stop(&self) -> u64 {
        self.0.fetch_or(STOPPED, AcqRel);
        self.0.load(Relaxed) >> SHIFT
    }

    /// Steps and stops, once no other CPU is writing a register that is about to change hands.
    pub fn last_step(&self, register: &impl Register) -> u64 {
        let mut events = 0u64;
        loop {
            let before = self.0.load(Acquire);
            events = events.wrapping_add(self.step(register, true));
            let word = self.0.load(Acquire);
            // A write begun meanwhile, by us or by another CPU, may have put off the step.
            let is_undisturbed = (before ^ word) & EPOCH == 0 && before & ELSEWHERE == 0;
            if is_undisturbed && self.replace(word, word | STOPPED) {
                return events;
            }
            core::hint::spin_loop();
        }
    }

    /// Says whether each step is to look for a reset of the registers.
    pub fn set_wary(&self, wary: bool) {
        match wary {
            true => self.0.fetch_or(WARY, AcqRel),
            false => self.0.fetch_and(!WARY, AcqRel),
        };
    }

    /// Returns whether the register has saturated, and so lost events, since the last call.
    pub fn take_loss(&self) -> bool {
        self.0.load(Relaxed) & LOST != 0 && self.0.fetch_and(!LOST, AcqRel) & LOST != 0
    }

    /// Does the work of [`Mark::step`] with one read, or returns `None` in any unusual case. The
    /// flag says whether the register is one that saturates.
    #[inline(always)]
    pub fn quick_step(
        &self,
        read_wrapping: impl FnOnce() -> u64,
        read_saturating: impl FnOnce() -> u64,
    ) -> Option<(u64, bool)> {
        let old = self.0.load(Acquire);
        let claim = |register| {
            let new = moved(old, register);
            self.replace(old, new)
                .then_some(new.wrapping_sub(old) >> SHIFT)
        };
        if old & FLAGS == 0 {
            Some((claim(read_wrapping())?, false))
        } else if old & (FLAGS & !SATURATES) == 0 {
            let register = Some(read_saturating()).filter(|&value| value <= CEILING);
            Some((claim(register?)?, true))
        } else {
            None
        }
    }

    /// Moves the mark to the register's value and returns the events in between.
    ///
    /// That is exact for any number that the register can hold, unless [`Mark::take_loss`] says
    /// otherwise or a reset has wiped them. Only the event's `own_cpu` mends a reset.
    pub fn step(&self, register: &impl Register, own_cpu: bool) -> u64 {
        loop {
            let old = self.0.load(Acquire);
            // We may have interrupted the writer, so we cannot wait. Its mark is fresh.
            if old & (STOPPED | WRITING) != 0 {
                return 0;
            }
            let value = register.read();
            let was_reset = old & WARY != 0 && !register.is_enabled();
            let saturates = old & SATURATES != 0;
            let (new, events) = match value {
                _ if was_reset => (old, 0),
                SATURATED.. if saturates => (moved(old, value) | LOST, 0),
                _ => (moved(old, value), distance(old, moved(old, value))),
            };
            let writes = if was_reset {
                own_cpu
            } else {
                saturates && value > CEILING
            };
            let writing = WRITING | if own_cpu { 0 } else { ELSEWHERE };
            if !writes {
                if self.replace(old, new) {
                    return events;
                }
            } else if self.replace(old, next_epoch(new) | writing) {
                if was_reset {
                    register.enable();
                    self.finish_writing(self.baseline(register));
                } else {
                    register.write(0);
                    self.finish_writing(0);
                }
                return events;
            }
        }
    }

    fn finish_writing(&self, register: u64) {
        let finish = |word| Some(moved(word, register) & !(WRITING | ELSEWHERE));
        let _ = self.0.fetch_update(AcqRel, Relaxed, finish);
    }

    #[inline(always)]
    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
    }
}
