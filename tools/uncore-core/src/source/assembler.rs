// SPDX-License-Identifier: GPL-2.0

//! Assembling BPF programs that read groups of events.
//!
//! They read no kernel structure, so one text suits every kernel. A group takes these 64-bit words:
//! its counts, last first, and its leader's enabled and running times. Each read stores a count and
//! both times, so reading the leader last leaves just that.

use super::group::Reading;
use std::os::fd::RawFd;

/// Operation codes. Those with `_CONSTANT` take the immediate value in place of a register.
pub(super) const ADD: u8 = 0x0f;
pub(super) const ADD_CONSTANT: u8 = 0x07;
pub(super) const SUBTRACT: u8 = 0x1f;
pub(super) const MULTIPLY_CONSTANT: u8 = 0x27;
const OR: u8 = 0x4f;
pub(super) const MOVE: u8 = 0xbf;
pub(super) const MOVE_CONSTANT: u8 = 0xb7;
const LOAD: u8 = 0x79;
const LOAD_WIDE: u8 = 0x18;
const STORE: u8 = 0x7b;
pub(super) const SKIP_IF_AT_LEAST: u8 = 0x3d;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// What [`LOAD_WIDE`] makes of a map's descriptor.
pub(super) const MAP: u8 = 1;
pub(super) const MAP_VALUE: u8 = 2;

/// The kernel's helpers. They take R1 to R5, return R0, and keep R6 to R9.
pub(super) const KTIME_GET_NS: i32 = 5;
pub(super) const PERF_EVENT_OUTPUT: i32 = 25;
const PERF_EVENT_READ_VALUE: i32 = 55;

pub(super) const R0: u8 = 0;
pub(super) const R1: u8 = 1;
pub(super) const R2: u8 = 2;
pub(super) const R3: u8 = 3;
pub(super) const R4: u8 = 4;
pub(super) const R5: u8 = 5;
pub(super) const CONTEXT: u8 = 6;
/// The address of the memory that the program writes.
pub(super) const RECORD: u8 = 7;
pub(super) const BEGAN: u8 = 8;
/// It is not 0 if a read has failed.
pub(super) const ERRORS: u8 = 9;

#[derive(Default)]
pub(super) struct Program(pub Vec<u64>);

impl Program {
    pub fn push(&mut self, code: u8, target: u8, source: u8, offset: i16, constant: i32) {
        let [low, high] = offset.to_le_bytes();
        let head = u32::from_le_bytes([code, target | (source << 4), low, high]);
        self.0
            .push(u64::from(head) | (u64::from(constant as u32) << 32));
    }

    pub fn with_register(&mut self, code: u8, target: u8, source: u8) {
        self.push(code, target, source, 0, 0);
    }

    pub fn with_constant(&mut self, code: u8, target: u8, constant: i32) {
        self.push(code, target, 0, 0, constant);
    }

    pub fn load(&mut self, target: u8, word: i16) {
        self.push(LOAD, target, RECORD, 8 * word, 0);
    }

    pub fn store(&mut self, word: i16, source: u8) {
        self.push(STORE, RECORD, source, 8 * word, 0);
    }

    pub fn load_map(&mut self, target: u8, what: u8, map: RawFd) {
        self.push(LOAD_WIDE, target, what, 0, map);
        self.0.push(0);
    }

    pub fn call(&mut self, helper: i32) {
        self.with_constant(CALL, 0, helper);
    }

    /// Ends the program with the result in [`R0`].
    pub fn exit(&mut self) {
        self.with_constant(EXIT, 0, 0);
    }

    /// Reads `groups` with these numbers of events into [`RECORD`], and sets [`ERRORS`]. The events
    /// are in order in the map `events`. It begins at `next`, and moves that past them.
    pub fn read_groups(&mut self, groups: &[usize], events: RawFd, next: &mut Position) {
        self.with_constant(MOVE_CONSTANT, ERRORS, 0);
        for &size in groups {
            let last_first = (next.event..next.event + size).rev();
            for (word, event) in (next.word..).zip(last_first) {
                self.load_map(R1, MAP, events);
                self.with_constant(MOVE_CONSTANT, R2, event as i32);
                self.with_register(MOVE, R3, RECORD);
                self.with_constant(ADD_CONSTANT, R3, 8 * word as i32);
                self.with_constant(MOVE_CONSTANT, R4, 24);
                self.call(PERF_EVENT_READ_VALUE);
                self.with_register(OR, ERRORS, R0);
            }
            next.event += size;
            next.word += group_words(size);
        }
    }
}

/// A place in the map of events, and in the memory.
#[derive(Default)]
pub(super) struct Position {
    pub event: usize,
    pub word: usize,
}

/// Returns the words of a group with so many `events`.
pub(super) fn group_words(events: usize) -> usize {
    events + 2
}

/// Fills in `reading` from the start of `words`, and returns the rest. It must have its number of
/// counts already.
#[inline]
pub(super) fn decode<'a>(words: &'a [u64], reading: &mut Reading) -> &'a [u64] {
    let (own, rest) = words.split_at(group_words(reading.counts.len()));
    if let [counts @ .., enabled, running] = own {
        reading.enabled = *enabled;
        reading.running = *running;
        for (place, &count) in reading.counts.iter_mut().rev().zip(counts) {
            *place = count;
        }
    }
    rest
}
