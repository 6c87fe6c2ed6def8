// SPDX-License-Identifier: GPL-2.0

//! The BPF program that reads a domain's counters, and the record that it writes.
//!
//! A record is 64-bit words: the head, and then those of each group.

use crate::source::assembler::*;
use crate::source::group::Reading;
use std::os::fd::RawFd;

/// The program rests until this many times its last run has passed, and so takes a sixth of a CPU
/// at most. The shorter of the last two runs counts, so one interruption costs no samples.
const SHARE: i32 = 6;

/// The words of a record's head. The program keeps its state in them too.
const TIME: i16 = 0;
const FAILED: i16 = 1;
const LAST_RUN: i16 = 2;
const REST: i16 = 3;
const HEAD: usize = 4;

/// Returns the words in a record of groups with these numbers of events.
pub(crate) fn record_words(groups: &[usize]) -> usize {
    HEAD + groups.iter().copied().map(group_words).sum::<usize>()
}

/// What one run of the program wrote.
pub(crate) struct Record<'a>(pub &'a [u64]);

impl Record<'_> {
    /// Returns when the run began, on `CLOCK_MONOTONIC`.
    pub(crate) fn time(&self) -> u64 {
        self.0[TIME as usize]
    }

    /// Returns whether an event could not be read, because it has moved to another CPU.
    pub(crate) fn has_failed(&self) -> bool {
        self.0[FAILED as usize] != 0
    }

    /// Returns for how long after its last run the program skipped its turns.
    pub(crate) fn rest(&self) -> u64 {
        self.0[REST as usize]
    }

    /// Fills in the reading of each group. Each must have its number of counts already.
    pub(crate) fn decode(&self, readings: &mut [Reading]) {
        let mut words = &self.0[HEAD..];
        for reading in readings {
            words = decode(words, reading);
        }
    }
}

/// A result of 0 keeps perf from writing a sample of its own.
fn end_without_sample(program: &mut Program) {
    program.with_constant(MOVE_CONSTANT, R0, 0);
    program.exit();
}

/// Returns the program for groups with these numbers of events.
///
/// The map `events` holds the events in order and then the output. `memory` has room for a record.
pub(crate) fn assemble(groups: &[usize], events: RawFd, memory: RawFd) -> Vec<u64> {
    let mut program = Program::default();
    program.with_register(MOVE, CONTEXT, R1);
    program.load_map(RECORD, MAP_VALUE, memory);
    program.call(KTIME_GET_NS);
    program.with_register(MOVE, BEGAN, R0);

    // Skip this turn if the rest is not over.
    program.load(R1, TIME);
    program.load(R2, REST);
    program.with_register(ADD, R1, R2);
    program.push(SKIP_IF_AT_LEAST, BEGAN, R1, 2, 0);
    end_without_sample(&mut program);

    let mut end = Position {
        event: 0,
        word: HEAD,
    };
    program.read_groups(groups, events, &mut end);
    program.store(TIME, BEGAN);
    program.store(FAILED, ERRORS);

    program.with_register(MOVE, R1, CONTEXT);
    program.load_map(R2, MAP, events);
    program.with_constant(MOVE_CONSTANT, R3, end.event as i32);
    program.with_register(MOVE, R4, RECORD);
    program.with_constant(MOVE_CONSTANT, R5, 8 * end.word as i32);
    program.call(PERF_EVENT_OUTPUT);

    // Work out the next rest.
    program.call(KTIME_GET_NS);
    program.with_register(SUBTRACT, R0, BEGAN);
    program.load(R1, LAST_RUN);
    program.store(LAST_RUN, R0);
    program.push(SKIP_IF_AT_LEAST, R1, R0, 1, 0);
    program.with_register(MOVE, R0, R1);
    program.with_constant(MULTIPLY_CONSTANT, R0, SHARE);
    program.store(REST, R0);
    end_without_sample(&mut program);
    program.0
}
