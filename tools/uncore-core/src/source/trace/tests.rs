// SPDX-License-Identifier: GPL-2.0

//! What comes from the trace PMU, and what goes to it.

use super::decoder::{kernel_list, Decoder};
use crate::plan::EventList;
use crate::source::{header, Entry, Header};
use crate::{Intervals, Topology};
use fuzzing::TotalsCheck;
use mock_machine::Driver;
use uncore_ring::record::{self, Body, Counter, Kind, Record, Request, Source};

/// Returns a machine, and all that it can count.
fn genoa() -> (Topology, EventList, Header) {
    let machine = mock_machine::genoa(Driver::Module);
    let topology = Topology::read(machine.root(), machine.processor()).unwrap();
    let plan = EventList::everything(&topology);
    let header = header::describe(&topology, &plan).unwrap();
    (topology, plan, header)
}

/// Returns a whole recording with one counter of each kind in `list`. One lane closes and returns.
fn whole_recording(list: &[Request]) -> Vec<u8> {
    let counter = |kind, source| {
        let mut requests = list.iter().filter(|request| !request.is_fallback);
        let &Request { pmu, config, .. } = requests.find(|request| request.kind == kind).unwrap();
        Counter {
            source,
            pmu,
            config,
        }
        .encode()
    };
    let controller = counter(Kind::Controller, Source::Controller(3));
    let of_node = [controller, counter(Kind::Fabric, Source::Fabric)].concat();
    let of_cache = counter(Kind::Cache, Source::Cache);
    let opened = |counters| Body::Opened {
        socket: 0,
        domain: 0,
        counters,
    };
    let sample = |totals, waited| Body::Sample {
        doublings: 0,
        lost: 0,
        blind: 0,
        totals,
        waited,
    };
    let closed = |early| Body::Closed {
        early,
        produced: 3,
        lost: 0,
        initial_ring: 1,
        final_ring: 1,
    };
    let start = Body::Start {
        version: record::VERSION,
        period: 100,
        lanes: 2,
    };
    let mut words = Vec::new();
    for (lane, time, body) in [
        (0, 0, start),
        (0, 0, opened(&of_node)),
        (1, 0, opened(&of_cache)),
        (0, 1, sample(&[1, 2], &[])),
        (1, 2, sample(&[3], &[])),
        (0, 101, sample(&[4, 5], &[0, 30])),
        (1, 102, sample(&[6], &[])),
        (1, 110, closed(true)),
        (0, 201, sample(&[7, 8], &[0, 60])),
        (2, 250, opened(&of_cache)),
        (2, 302, sample(&[0], &[])),
        (0, 401, sample(&[9, 10], &[0, 90])),
        (2, 402, sample(&[11], &[])),
        (0, 410, closed(false)),
        (2, 410, closed(false)),
        (0, 420, Body::End),
    ] {
        words.extend(Record { lane, time, body }.encode(&mut [0; 16]).unwrap());
    }
    fuzzing::bytes(&words)
}

/// Returns the records of known kinds in `words`, each of which must survive being encoded.
fn records(mut words: &[u64]) -> Vec<Record<'_>> {
    let mut records = Vec::new();
    while let Some(&first) = words.first() {
        let Some((own, later)) = words.split_at_checked(record::words(first).max(1)) else {
            break;
        };
        words = later;
        if let Some(record) = Record::decode(own) {
            let mut buffer = vec![0; own.len()];
            let again = record.encode(&mut buffer).and_then(Record::decode);
            assert_eq!(again, Some(record));
            records.push(record);
        }
    }
    records
}

/// Returns whether `records` are accepted as a whole recording. If so, its intervals add up.
fn is_whole(records: &[Record<'_>], mut decoder: Decoder, is_live: bool) -> bool {
    let Some((&first, later)) = records.split_first() else {
        return false;
    };
    let mut intervals = match decoder.entry(first) {
        Ok(Entry::Header(header)) if is_live => Intervals::pushed_live(header),
        Ok(Entry::Header(header)) => Intervals::pushed(header),
        _ => return false,
    };
    let mut check = TotalsCheck::default();
    for &record in later {
        let pushed = decoder
            .entry(record)
            .and_then(|entry| intervals.push(entry));
        match record.body {
            _ if pushed.is_err() => return false,
            Body::Opened { .. } => check.open(record.lane),
            Body::Sample { totals, .. } => check.sample(record.lane, totals),
            _ => {}
        }
        while intervals.pull() {
            let measured = intervals.interval().measured.iter();
            check.report(measured.map(|measured| measured.count));
        }
        if intervals.is_complete() {
            check.assert_balance();
            return true;
        }
    }
    false
}

#[test]
fn fuzz_trace_records() {
    let (topology, mut plan, header) = genoa();
    // With every event, copying the plan would take most of the time.
    plan.requests
        .dedup_by_key(|request| (request.block, request.is_fallback));
    let seed = whole_recording(&kernel_list(&plan, &topology));
    let header = Header {
        machine: None,
        ..header
    };
    fuzzing::run(2000, &[seed], |input| {
        let words = fuzzing::words(input);
        let records = records(&words);
        let outcomes = [false, true].map(|is_live| {
            let decoder = Decoder::new(&topology, plan.clone(), header.clone(), is_live);
            is_whole(&records, decoder, is_live)
        });
        outcomes[0]
    });
}

#[test]
fn fuzz_counter_lists() {
    let (topology, plan, _) = genoa();
    let list = kernel_list(&plan, &topology);
    let seeds = Vec::from_iter(list.iter().map(|request| fuzzing::bytes(&request.encode())));
    fuzzing::run(20_000, &seeds, |input| {
        fuzzing::words(input).chunks_exact(2).all(|entry| {
            let request = Request::decode([entry[0], entry[1]]);
            // The manual allows three kinds, and a fallback of the first.
            let is_allowed = [0, 1, 2, 1 << 16].contains(&(entry[1] >> 32));
            assert_eq!(request.is_some(), is_allowed);
            assert!(request.is_none_or(|request| request.encode() == entry));
            is_allowed
        })
    });
}
