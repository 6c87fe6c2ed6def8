// SPDX-License-Identifier: GPL-2.0

//! What has failed `uncore selftest` is marked in each command, and in recordings.

use super::Bench;
use crate::run::host::Host;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use uncore_core::verdicts::{Failure, Verdicts, PEAK};
use uncore_core::{Plan, Request};

const FILE: &str = "var/lib/uncore/selftest.json";

fn failing(quantity: &str, socket: Option<u32>) -> Bench {
    let bench = Bench::genoa();
    let failed = vec![Failure::new(quantity, socket, String::new())];
    let verdicts = Verdicts::new(&bench.host.topology().unwrap(), failed);
    bench
        .host
        .machine
        .write(FILE, serde_json::to_string(&verdicts).unwrap());
    bench
}

/// Returns the scope and the metric of each row that is marked.
fn marked(json: &str) -> Vec<String> {
    let lines = json
        .lines()
        .filter(|line| line.contains("failed 'uncore selftest'"));
    let rows = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let names = rows.map(|row| format!("{} {}", row["scope"], row["metric"]).replace('"', ""));
    Vec::from_iter(BTreeSet::from_iter(names))
}

#[test]
fn a_failure_marks_what_is_made_of_it_on_its_socket_and_stays_in_a_recording() {
    let bench = failing("write_bytes", Some(1));
    let metrics = "-m memory_read_bytes,memory_bytes,l3_misses";
    let expected = ["socket1 memory_bytes", "system memory_bytes"];
    assert_eq!(
        marked(&bench.output(&format!("stat --json {metrics}"))),
        expected
    );
    let page = bench.scrape("-I 1s");
    assert!(
        page.contains("{quantity=\"memory_write_bytes\"} 1"),
        "{page}"
    );

    bench.run(&format!("record -o @data {metrics}"));
    bench.host.machine.remove(FILE);
    assert_eq!(
        marked(&bench.output(&format!("stat --json {metrics}"))),
        [""; 0]
    );
    let replayed = marked(&bench.output("report --json @data"));
    assert!(replayed.contains(&expected[0].into()), "{replayed:?}");
    assert!(!replayed
        .iter()
        .any(|row| row.starts_with("socket0") || row.ends_with("l3_misses")));
}

#[test]
fn a_failed_peak_marks_only_the_figures_that_need_it() {
    let bench = failing(PEAK, Some(0));
    let json = bench.output("stat --json --peak 900GB/s -m memory_bandwidth,memory_peak_ratio");
    assert_eq!(
        marked(&json),
        ["socket0 memory_peak_ratio", "system memory_peak_ratio"]
    );
}

#[test]
fn verdicts_that_are_damaged_or_from_other_hardware_are_named_and_ignored() {
    let other = r#"{"machine": "another", "failed": [{"quantity": "read_bytes"}]}"#;
    for (text, reason) in [(other, "other hardware"), ("{", "EOF")] {
        let bench = Bench::genoa();
        bench.host.machine.write(FILE, text);
        let plan = Plan::new(
            &Request::new(Duration::from_secs(1)),
            bench.host.topology().unwrap(),
        )
        .unwrap();
        assert!(plan.selection().failed.is_empty());
        assert!(
            plan.caveats().concat().contains(reason),
            "{:?}",
            plan.caveats()
        );
    }
}

#[test]
fn fuzz_selftest_verdicts() {
    let bench = Bench::genoa();
    let topology = bench.host.topology().unwrap();
    // Few changes outside its texts leave JSON whole.
    let check = "Write: socket1 memory_write_bytes ".repeat(8);
    let failed = vec![
        Failure::new("write_bytes", Some(1), check),
        Failure::new(PEAK, None, String::new()),
    ];
    let seed = serde_json::to_string(&Verdicts::new(&topology, failed)).unwrap();
    bench.host.machine.write(FILE, &seed);
    let read = |text: &[u8]| {
        std::fs::write(Verdicts::path(&topology), text).unwrap();
        Verdicts::read(&topology)
    };
    fuzzing::run(500, &[format!("\u{feff}{seed}"), seed], |text| {
        let Ok(verdicts) = read(text) else {
            return false;
        };
        let stored = serde_json::to_vec(&verdicts).unwrap();
        assert_eq!(read(&stored).unwrap(), verdicts);
        true
    });
}
