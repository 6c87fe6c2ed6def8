// SPDX-License-Identifier: GPL-2.0

//! Totals against a register that behaves as the hardware does.

use std::cell::Cell;
use uncore_hw::total::{difference, Total};

const RANGE: u64 = 1 << 48;

/// Mostly small or near a limit, where mistakes are.
fn step(random: &mut fastrand::Rng, limit: u64) -> u64 {
    match random.u8(..3) {
        0 => random.u64(..1000),
        1 => limit - random.u64(1..1000),
        _ => random.u64(..limit),
    }
}

#[derive(Default)]
struct Saturating {
    register: Cell<u64>,
    total: Total,
}

impl Saturating {
    fn count(&self, events: u64) {
        let sum = self.register.get() + events;
        self.register
            .set(if sum < RANGE { sum } else { 2 * RANGE - 1 });
    }

    fn advance(&self) -> u64 {
        self.total
            .advance_saturating(|| self.register.get(), |value| self.register.set(value))
    }
}

#[test]
fn a_wrapping_register_is_exact_for_any_step_that_it_can_hold() {
    let mut random = fastrand::Rng::with_seed(1);
    let (total, mut register) = (Total::default(), random.u64(..RANGE));
    let mut before = total.advance_wrapping(|| register);
    // Enough steps for the total itself to wrap.
    for _ in 0..200_000 {
        let events = step(&mut random, RANGE);
        register = (register + events) % RANGE;
        let after = total.advance_wrapping(|| register);
        assert_eq!(difference(before, after), events);
        before = after;
    }
}

#[test]
fn a_saturating_register_is_exact_for_any_step_that_it_can_hold() {
    let mut random = fastrand::Rng::with_seed(2);
    let counter = Saturating::default();
    let mut before = counter.advance();
    for _ in 0..200_000 {
        let room = RANGE - counter.register.get();
        assert!(room > RANGE / 100 * 99);
        let events = step(&mut random, room);
        counter.count(events);
        let after = counter.advance();
        assert_eq!(difference(before, after), events);
        assert!(!counter.total.take_saturated());
        before = after;
    }
}

#[test]
fn saturation_is_reported_once_and_counting_goes_on() {
    let counter = Saturating::default();
    counter.count(RANGE);
    let stuck = counter.advance();
    assert!(counter.total.take_saturated());
    assert!(!counter.total.take_saturated());
    counter.count(5);
    assert_eq!(difference(stuck, counter.advance()), 5);
}

#[test]
fn an_nmi_after_the_register_is_read_doubles_nothing() {
    let counter = Saturating::default();
    counter.count(RANGE / 2);
    let mut nmi_due = true;
    let read = || {
        let stale = counter.register.get();
        if std::mem::take(&mut nmi_due) {
            counter.count(7);
            assert_eq!(counter.advance(), RANGE / 2 + 7);
        }
        stale
    };
    let write = |value| counter.register.set(value);
    assert_eq!(counter.total.advance_saturating(read, write), RANGE / 2 + 7);
}

#[test]
fn an_nmi_on_either_side_of_a_rewind_sees_the_same_total() {
    let counter = Saturating::default();
    counter.count(RANGE / 2 + 3);
    let write = |value| {
        assert_eq!(counter.advance(), RANGE / 2 + 3);
        counter.register.set(value);
        assert_eq!(counter.advance(), RANGE / 2 + 3);
    };
    counter
        .total
        .advance_saturating(|| counter.register.get(), write);
    assert_eq!(counter.register.get(), 3);
    assert_eq!(counter.advance(), RANGE / 2 + 3);
}
