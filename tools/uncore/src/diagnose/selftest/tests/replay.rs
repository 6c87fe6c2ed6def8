// SPDX-License-Identifier: GPL-2.0

//! Reports that people have sent, judged again with today's catalogue and checks.

use super::super::check::Verdict;
use super::super::results::Results;
use super::super::Report;
use mock_machine::{Driver, Spec};
use serde_json::{json, Value};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use uncore_core::source::Rounds;
use uncore_core::{Measures, Topology};

const OF_THE_MODEL: &str = include_str!("../../../../tests/fixtures/selftest-1.json");

/// Has the catalogue say anew what each event of `report` measures.
fn apply_catalogue(report: &mut Report) {
    let machine = &report.machine;
    let spec = Spec {
        signature: machine.signature,
        // The fabric's events on such a part need CPUID's word that it has controllers.
        controllers: machine
            .nodes
            .iter()
            .map(|node| node.perfmon_ecx)
            .max()
            .unwrap_or(0),
        ..Spec::GENOA
    };
    let mock = spec.build(Driver::Module);
    let topology = Topology::read(mock.root(), mock.processor()).unwrap();
    let counters = Rounds::counters(&topology);
    let by_event = counters
        .iter()
        .map(|counter| ((&counter.pmu, counter.config), counter));
    let by_event = BTreeMap::from_iter(by_event);

    let trials = report.observations.trials.iter_mut();
    for counts in trials.flat_map(|trial| &mut trial.counts) {
        let counter = &mut counts.counter;
        if matches!(counter.measures, Measures::Raw(_)) {
            continue;
        }
        match by_event.get(&(&counter.pmu.clone(), counter.config)) {
            Some(known) => {
                counter.measures = known.measures.clone();
                counter.factor = known.factor;
            }
            None => counter.measures = Measures::Unknown("dropped".into()),
        }
    }
}

/// Returns what held on the reported machine, and no longer does.
fn regressions(mut report: Report) -> Vec<String> {
    apply_catalogue(&mut report);
    let then = &report.results;
    let now = Results::judge(&report.machine, &report.observations);
    let mut lost = Vec::new();
    for check in then
        .checks
        .iter()
        .filter(|check| check.verdict == Verdict::Pass)
    {
        let again = now.checks.iter().find(|again| again.key() == check.key());
        if again.is_none_or(|again| again.verdict != Verdict::Pass) {
            lost.push(check.key());
        }
    }
    for dispute in then
        .disputes
        .iter()
        .filter(|dispute| dispute.held.is_some())
    {
        let again = now.disputes.iter().find(|again| again.name == dispute.name);
        if again.is_some_and(|again| again.held != dispute.held) {
            lost.push(dispute.name.clone());
        }
    }
    lost
}

#[test]
fn what_held_on_each_reported_machine_still_holds() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/machines");
    let mut texts = vec![("the model".to_string(), OF_THE_MODEL.to_string())];
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if !path.ends_with("README.md") {
            texts.push((
                path.display().to_string(),
                fs::read_to_string(path).unwrap(),
            ));
        }
    }
    for (name, text) in texts {
        let report = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let report: Report = report.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(regressions(report), [""; 0], "{name}");
    }
}

#[test]
fn a_replay_goes_by_the_catalogue_and_not_by_the_file() {
    let changed = |from, to| {
        assert!(OF_THE_MODEL.contains(from));
        regressions(serde_json::from_str(&OF_THE_MODEL.replace(from, to)).unwrap())
    };
    assert_eq!(changed("\"factor\":64", "\"factor\":32"), [""; 0]);
    // The catalogue has no such event for reads.
    let lost = changed("\"config\":266,", "\"config\":267,");
    assert!(
        lost.contains(&"Read: socket0 memory_read_bytes".into()),
        "{lost:?}"
    );
}

/// Returns the model's report, and a short one for each two trials that follow each other.
fn seeds() -> Vec<String> {
    let mut report: Value = serde_json::from_str(OF_THE_MODEL).unwrap();
    for (part, empty) in [
        ("checks", json!([])),
        ("disputes", json!([])),
        ("metrics", json!({})),
    ] {
        report["results"][part] = empty;
    }
    let trials = report["observations"]["trials"].take();
    let mut seeds = vec![OF_THE_MODEL.into()];
    for trials in trials.as_array().unwrap().chunks(2) {
        report["observations"]["trials"] = trials.into();
        seeds.push(report.to_string());
    }
    seeds
}

#[test]
fn fuzz_selftest_reports() {
    fuzzing::run(300, &seeds(), |text| {
        let Ok(sent) = serde_json::from_slice::<Report>(text) else {
            return false;
        };
        let report = Report::new(sent.machine, sent.observations);
        let mut checks = report.results.checks.iter();
        let has_failed = checks.any(|check| check.verdict.has_failed());
        assert!(!has_failed || (!report.has_passed() && report.to_string().contains("\nFAIL: ")));
        assert!(has_failed || report.failures(&[]).is_empty());

        let again: Report = serde_json::from_slice(&serde_json::to_vec(&report).unwrap()).unwrap();
        assert_eq!(again.results.metrics, report.results.metrics);
        true
    });
}
