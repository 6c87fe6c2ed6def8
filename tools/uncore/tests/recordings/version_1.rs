// SPDX-License-Identifier: GPL-2.0

//! Version 1 of the format, which `uncore` reads and no longer writes.

use crate::made_up::{self, steady, Entry, PERIOD};
use crate::{Report, VERSION_1};
use fuzzing::recording::frame;
use serde_json::json;
use uncore_core::format::MAGIC;

/// An entry is its kind and then its fields, as the manual gives them.
fn encode_entry(entry: &Entry) -> postcard::Result<Vec<u8>> {
    match entry {
        Entry::Header(header) => {
            let header = json!({
                "command": header.command,
                "period_ns": header.period_ns,
                "origin_ns": header.origin_ns,
                "lanes": header.streams,
            });
            postcard::to_stdvec(&(0u32, header.to_string()))
        }
        Entry::Opened { stream, factor } => {
            let counters = json!([{
                "pmu": "amd_umc",
                "domain": { "node": [stream, 0] },
                "config": 0,
                "quantity": "read_bytes",
                "factor": factor,
                "scope": { "channel": [stream, 0] },
            }]);
            postcard::to_stdvec(&(1u32, stream, counters.to_string()))
        }
        Entry::Step(step) => {
            let doublings = 0u8;
            let lost = 0u64;
            let head = (step.stream, step.nanoseconds, doublings, lost, step.blind);
            let waited = if step.waited > 0 {
                vec![step.waited]
            } else {
                Vec::new()
            };
            postcard::to_stdvec(&(2u32, head, vec![step.count], waited))
        }
        Entry::Closed { stream, early } => {
            let statistics = [0u64; 4];
            postcard::to_stdvec(&(3u32, stream, early, statistics))
        }
        Entry::End => postcard::to_stdvec(&4u32),
    }
}

/// Returns a file of version 1 with all of `entries` in one frame.
pub fn encode(entries: &[Entry]) -> Vec<u8> {
    let payload: Vec<_> = entries
        .iter()
        .flat_map(|entry| encode_entry(entry).unwrap())
        .collect();
    [&MAGIC[..], &1u32.to_le_bytes(), &frame(&payload)].concat()
}

#[test]
fn a_released_file_opens_whole() {
    let report = Report::of(VERSION_1, &["--csv", "--per", "channel"]);
    assert_eq!(report.status, Some(0));
    assert_eq!(report.stderr, "");
    let csv = report.text();
    assert!(csv.starts_with("time,scope,metric,value,unit,coverage\n"));
    let sum = |key: &str| -> u64 {
        csv.lines()
            .filter_map(|line| line.split_once(key)?.1.split(',').next())
            .map(|value| value.parse::<u64>().unwrap())
            .sum()
    };
    assert_eq!(sum(",system,memory_bytes,"), 64_000_000);
    assert_eq!(sum(",channel1.3,memory_read_bytes,"), 64_000_000);
    assert_eq!(sum(",socket0,l3_misses,"), 4242);

    let text = Report::of(VERSION_1, &["-v"]).text();
    assert!(!text.contains("gap") && text.contains(", 0 lost"), "{text}");
    let imbalance = text
        .lines()
        .find(|line| line.contains("channel1.3 64.0 MB"));
    assert!(
        imbalance.is_some_and(|line| line.contains("12.00")),
        "{text}"
    );
}

#[test]
fn a_released_file_that_is_cut_short_gives_what_is_left() {
    let report = Report::of(&VERSION_1[..VERSION_1.len() - 100], &[]);
    report.expect(0, "cut short");
    report.expect(0, "64.0 MB");
}

#[test]
fn pauses_and_waits_read_as_in_the_newest_version() {
    let mut entries = made_up::entries(&[steady(1..20), steady(1..20)]);
    for (number, step) in made_up::steps(&mut entries).enumerate() {
        match number % 5 {
            1 => step.blind = PERIOD / 2,
            3 => step.waited = PERIOD / 3,
            _ => {}
        }
    }
    let rows = |file: Vec<u8>| {
        let report = Report::of(&file, &["--csv", "--per", "channel"]);
        report.expect(0, ",channel1.0,memory_read_bytes,6400,");
        report.text()
    };
    assert_eq!(rows(encode(&entries)), rows(made_up::encode(&entries)));
}
