// SPDX-License-Identifier: GPL-2.0

//! Whatever the records, tasks are charged with what their CPU has counted, and with no more.

use super::*;
use crate::catalogue::work::Pair;
use crate::source::tasks::work::Samplers;
use crate::source::work::{tests::processor, tests::GENOA, EventGroup};

// Types that perf does not have stand for what happens between records.
const READ_FILLS: u32 = 0x80;
const READ_WORK: u32 = 0x81;
const END_READING: u32 = 0x82;
const TASK: u64 = 7 | (7 << 32);

/// Returns a record as an input has it: its type and its length in a word, and its body.
fn record(kind: u32, body: &[u64]) -> Vec<u64> {
    [&[u64::from(kind) | ((body.len() as u64) << 8)], body].concat()
}

#[test]
fn fuzz_perf_records() {
    let work = |time| [4, time, time, 0, 77, time, 78, 2 * time, 79, 0, 80];
    let seed = [
        record(PERF_RECORD_CGROUP, &[5, 0x612f, TASK, 1]),
        record(PERF_RECORD_FORK, &[TASK, TASK, 2, TASK, 2]),
        record(PERF_RECORD_COMM, &[TASK, 0x61, TASK, 3]),
        record(PERF_RECORD_SAMPLE, &work(5)),
        record(PERF_RECORD_SAMPLE, &[&[TASK], &work(10)[..]].concat()),
        record(PERF_RECORD_SAMPLE, &[TASK, 3, 10, 0, 10, 1, 5]),
        record(READ_FILLS, &[3, 20, 0, 20, 2]),
        record(READ_WORK, &work(20)),
        record(PERF_RECORD_SAMPLE, &[8, 0, 5]),
        record(PERF_RECORD_SAMPLE, &[8, 3, 30, 0, 30, 3, 5]),
        record(END_READING, &[]),
        record(PERF_RECORD_EXIT, &[TASK, TASK, 40, TASK, 40]),
        record(PERF_RECORD_SAMPLE, &[REAPED.into(), 3, 40, 0, 40, 4, 5]),
        record(PERF_RECORD_LOST, &[1, 40]),
        record(PERF_RECORD_SAMPLE, &[0, 3, 50, 0, 50, 5, ROOT]),
    ];
    let seeds = [11, seed.len()].map(|records| fuzzing::bytes(&seed[..records].concat()));
    let events = EventGroup::new(Pair::Ipc, &processor(GENOA).0).unwrap();
    let samplers = Samplers {
        leader: 77,
        has_timer: true,
    };
    fuzzing::run(5000, &seeds, |input| {
        let mut ring = Ring::new();
        ring.decoder.socket = Some(1);
        ring.decoder.work = WorkDecoder::new(true);
        ring.decoder.work.add_group(events.clone(), samplers);
        let mut is_all_owned = true;
        let mut rest = &fuzzing::words(input)[..];
        while let Some((&head, later)) = rest.split_first() {
            let [kind, length, ..] = head.to_le_bytes();
            let body;
            (body, rest) = later.split_at(later.len().min(length.into()));
            let is_of_nobody = |&first: &u64| [0, REAPED].contains(&(first as u32));
            match kind.into() {
                READ_FILLS => ring.decoder.await_task(body.iter().copied()),
                READ_WORK => ring.decoder.work.await_task(0, body),
                END_READING => {
                    let share = ring.decoder.work.busy_share();
                    assert!((0.0..=1.0).contains(&share));
                    ring.decoder.work.conclude(share, &mut ring.batch);
                    ring.decoder.conclude();
                    ring.decoder.release(&mut ring.batch);
                }
                kind => {
                    is_all_owned &=
                        kind != PERF_RECORD_LOST && !body.first().is_some_and(is_of_nobody);
                    ring.take(kind, body);
                }
            }
        }
        ring.decoder.release(&mut ring.batch);

        let sum = |part: fn(&Reads) -> u64| -> u128 {
            let reads = ring.batch.reads.values();
            reads.map(|reads| u128::from(part(reads))).sum()
        };
        let entered = ring.decoder.entered;
        for (charged, total) in [
            (sum(|reads| reads.bytes), entered.bytes),
            (sum(|reads| reads.remote_bytes), entered.remote_bytes),
            (sum(|reads| reads.work.time), entered.time),
        ] {
            assert!(charged <= total.into());
            assert!(charged == total.into() || !is_all_owned);
        }
        is_all_owned && entered.bytes > 0
    });
}
