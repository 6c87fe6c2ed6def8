// SPDX-License-Identifier: GPL-2.0

//! A summary is the same whether steady intervals come one by one or together.

use super::*;
use crate::catalogue::{L3_MISSES, READ_BYTES, WRITE_BYTES};
use crate::entry::{Closing, Entry, Sample};
use crate::format::Writer;
use crate::source::Recording;
use crate::{Counter, Domain, Measures, Peak};
use fastrand::Rng;

const PERIOD: u64 = 1_000_000;

fn counters(stream: u32) -> Vec<Counter> {
    let socket = stream % 2;
    let counter = |domain, quantity| {
        let measures = Measures::Quantity(quantity);
        let mut counter = Counter::new("pmu", domain, Scope::socket(socket), measures);
        counter.factor = 64;
        counter
    };
    if stream == 2 {
        return vec![counter(Domain::Cache(socket, 0), &L3_MISSES)];
    }
    let node = Domain::Node(socket, 0);
    vec![counter(node, &READ_BYTES), counter(node, &WRITE_BYTES)]
}

/// Returns a second or so of three streams, which now and then skip, lag, pause, reopen or are
/// marked.
fn recording(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    let mut peak = Peak::default();
    peak.set_given(4e11);
    let header = Header {
        period_ns: PERIOD,
        streams: 3,
        peak: Some(peak),
        ..Header::default()
    };
    writer.write(&Entry::Header(&header)).unwrap();
    let lists = [0, 1, 2].map(counters);
    for (stream, counters) in (0..).zip(&lists) {
        writer.write(&Entry::Opened(stream, counters)).unwrap();
    }
    let mut totals = lists.each_ref().map(|counters| vec![0; counters.len()]);
    let mut blind = [0; 3];
    let mut numbers = [0, 1, 2];
    let slice = rng.u64(1..70);
    let rarity = rng.u32(20..500);
    for first in (1..1200).step_by(slice as usize) {
        if rng.u32(..10) == 0 {
            let time = first * PERIOD + rng.u64(..slice * PERIOD);
            writer.write(&Entry::Marker(time, "marker")).unwrap();
        }
        if rng.u64(..300) < slice {
            let stream = rng.usize(..3);
            let closing = Closing::new(numbers[stream], true);
            writer.write(&Entry::Closed(closing)).unwrap();
            numbers[stream] += 3;
            let opened = Entry::Opened(numbers[stream], &lists[stream]);
            writer.write(&opened).unwrap();
        }
        for (stream, totals) in totals.iter_mut().enumerate() {
            for period in first..first + slice {
                let most = 250_000 << (period / 90 % 4);
                for total in totals.iter_mut() {
                    *total += rng.u64(most / 2..most);
                }
                let mut time = period * PERIOD + rng.u64(..PERIOD / 50);
                match rng.u32(..rarity) {
                    0 => continue,
                    1 => time += PERIOD * 9 / 10,
                    2 => blind[stream] += 1000,
                    _ => {}
                }
                let sample = Sample {
                    enabled: time - blind[stream],
                    blind: blind[stream],
                    ..Sample::new(numbers[stream], time, totals)
                };
                writer.write(&Entry::Sample(sample)).unwrap();
            }
        }
    }
    writer.write(&Entry::End).unwrap();
    writer.flush().unwrap();
    drop(writer);
    bytes
}

fn figures(summary: &Summary) -> impl PartialEq + std::fmt::Debug + '_ {
    let of_scope = |own: &Distribution| (own.peak, [0.1, 0.5, 0.9].map(|at| own.quantile(at)));
    let bandwidth = Vec::from_iter(summary.bandwidth.values().map(of_scope));
    let counts = [summary.intervals, summary.burst_count, summary.totals.end];
    let lists = (&summary.totals.measured, &summary.bursts, &summary.markers);
    (bandwidth, counts, lists, &summary.verdict)
}

#[test]
fn joining_steady_intervals_changes_no_figure() {
    let (mut intervals_in_all, mut advances, mut findings) = (0, 0, 0);
    for seed in 0..40 {
        let bytes = recording(&mut Rng::with_seed(seed));
        let open = || Intervals::new(Recording::new(&bytes[..]).unwrap()).unwrap();

        let mut intervals = open();
        let mut builder = SummaryBuilder::new(intervals.header());
        while intervals.advance().unwrap() {
            builder.add(intervals.interval(), intervals.markers(), intervals.marks());
        }
        let one_by_one = builder.finish(intervals.losses());

        let mut intervals = open();
        let mut builder = SummaryBuilder::for_rest_of(&mut intervals, &[]);
        while intervals.advance().unwrap() {
            builder.add_current(&intervals);
            advances += 1;
        }
        let together = builder.finish(intervals.losses());
        assert_eq!(figures(&together), figures(&one_by_one), "seed {seed}");
        intervals_in_all += together.intervals;
        findings += together.verdict.findings.len();
    }
    assert!(advances < intervals_in_all * 2 / 3 && findings > 0);
}

#[test]
fn reading_ahead_loses_no_marker() {
    const STREAMS: u32 = 32;
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    let header = Header {
        period_ns: PERIOD,
        streams: STREAMS,
        ..Header::default()
    };
    writer.write(&Entry::Header(&header)).unwrap();
    for stream in 0..STREAMS {
        writer.write(&Entry::Opened(stream, &counters(2))).unwrap();
    }
    for time in (1..=40).map(|period| period * PERIOD) {
        // Three periods of these just fit among those that may wait.
        for _ in 0..330 {
            writer.write(&Entry::Marker(time, "marker")).unwrap();
        }
        for stream in 0..STREAMS {
            let sample = Sample::new(stream, time, &[0]);
            writer.write(&Entry::Sample(sample)).unwrap();
        }
    }
    writer.flush().unwrap();
    drop(writer);
    let mut intervals = Intervals::new(Recording::new(&bytes[..]).unwrap()).unwrap();
    let summary = Summary::of(&mut intervals).unwrap();
    assert_eq!(summary.markers.len(), 40 * 330);
}
