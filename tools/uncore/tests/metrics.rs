// SPDX-License-Identifier: GPL-2.0

//! The arithmetic from counts to rows.

use std::sync::Arc;
use std::time::Duration;
use uncore::machine::Domain;
use uncore::plan::{Probe, Quantity, Quantity::*};
use uncore::sample::Measured;
use uncore::{rows, Row, Sample, Scope, Selection, Value};

const SECOND: u64 = 1_000_000_000;

fn ran(count: u64, percent: u64) -> Measured {
    Measured {
        count,
        enabled: SECOND,
        running: SECOND / 100 * percent,
        gap: 0,
    }
}

/// One second of events, each with its socket and factor.
fn sample(events: &[(u32, Quantity, u64, Measured)]) -> Sample {
    let events = events.iter().map(|(socket, quantity, factor, measured)| {
        let probe = Probe {
            pmu: "amd_df".into(),
            domain: Domain::Node(*socket, 0),
            config: 0,
            quantity: quantity.clone(),
            factor: *factor,
            scope: Scope::Socket(*socket),
        };
        (Arc::new(probe), *measured)
    });
    Sample {
        time: Duration::from_secs(1),
        span: Duration::from_secs(1),
        events: events.collect(),
    }
}

fn row(sample: &Sample, scope: Scope, metric: &str) -> Row {
    let mut rows = rows(sample, &Selection::default(), &[]).into_iter();
    let found = rows.find(|row| row.scope == scope && row.metric == metric);
    found.unwrap()
}

fn system(sample: &Sample, metric: &str) -> Option<Value> {
    row(sample, Scope::System, metric).value
}

#[test]
fn bytes_stay_exact_beyond_64_bits() {
    let sample = sample(&[
        (0, ReadBytes, 64, ran(u64::MAX, 100)),
        (1, WriteBytes, 64, ran(1, 100)),
    ]);
    assert_eq!(system(&sample, "memory_bytes"), Some(Value::Count(1 << 70)));
}

#[test]
fn each_event_is_scaled_by_its_own_share() {
    let sample = sample(&[
        (0, MemoryBytes, 64, ran(10, 25)),
        (1, MemoryBytes, 64, ran(10, 100)),
    ]);
    let all = row(&sample, Scope::System, "memory_bytes");
    assert_eq!(all.value, Some(Value::Count(3200)));
    assert_eq!((all.coverage, all.scaled), (0.625, true));
    assert!(!row(&sample, Scope::Socket(1), "memory_bytes").scaled);
    let rate = system(&sample, "memory_bandwidth");
    assert_eq!(rate, Some(Value::Real(3200.0)));
}

#[test]
fn a_sum_with_a_part_that_never_ran_has_no_value() {
    let sample = sample(&[
        (0, MemoryBytes, 64, ran(0, 0)),
        (1, MemoryBytes, 64, ran(0, 100)),
    ]);
    assert_eq!(system(&sample, "memory_bytes"), None);
    assert_eq!(system(&sample, "memory_bandwidth"), None);
    let idle = row(&sample, Scope::Socket(1), "memory_bytes");
    assert_eq!(idle.value, Some(Value::Count(0)));
}

#[test]
fn a_ratio_needs_events_that_ran_together_and_a_divisor() {
    let ratio = |misses, accesses| {
        let events = [(0, L3Misses, 1, misses), (0, L3Accesses, 1, accesses)];
        system(&sample(&events), "l3_miss_ratio")
    };
    assert_eq!(ratio(ran(1, 50), ran(4, 50)), Some(Value::Real(0.25)));
    assert_eq!(ratio(ran(1, 50), ran(4, 40)), None);
    assert_eq!(ratio(ran(0, 100), ran(0, 100)), None);
}

#[test]
fn latency_is_weighted_by_requests_and_keeps_its_unit() {
    for (quantity, unit) in [(LatencyNanoseconds, "ns"), (LatencyCycles, "cycles")] {
        let sample = sample(&[
            (0, quantity.clone(), 10, ran(30, 100)),
            (0, LatencyRequests, 1, ran(3, 100)),
            (1, quantity, 10, ran(20, 100)),
            (1, LatencyRequests, 1, ran(1, 100)),
        ]);
        let row = row(&sample, Scope::System, "l3_miss_latency");
        assert_eq!((row.value, row.unit), (Some(Value::Real(125.0)), unit));
    }
}

#[test]
fn a_gap_is_flagged_and_never_scaled_across() {
    let mut totals = sample(&[(0, MemoryBytes, 1, ran(5, 100))]);
    totals.extend(&sample(&[
        (0, MemoryBytes, 1, Measured::nothing(totals.span)),
        (1, MemoryBytes, 1, ran(5, 100)),
    ]));
    // One socket has left, and the other has come late.
    for socket in [0, 1] {
        let row = row(&totals, Scope::Socket(socket), "memory_bytes");
        assert_eq!(row.value, Some(Value::Count(5)));
        assert_eq!((row.coverage, row.gap, row.scaled), (0.5, true, false));
    }
}
