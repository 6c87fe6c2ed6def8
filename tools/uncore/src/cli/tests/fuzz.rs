// SPDX-License-Identifier: GPL-2.0

//! No recording makes `uncore` crash, hang, take all memory or lose a count.

mod seeds;

use super::Bench;
use anyhow::Result;
use fuzzing::{recording, TotalsCheck};
use seeds::Seed;
use serde_json::Value;
use std::fs;
use std::io::Cursor;
use uncore_core::analysis::Summary;
use uncore_core::format::Writer;
use uncore_core::source::{Entry, Recording, Source};
use uncore_core::{CommandCounts, Intervals, Marks, Measured, TaskReads};

/// These take any recording that can be read.
const PLAIN_COMMANDS: [&str; 8] = [
    "report @in",
    "report @in -v --per channel",
    "report @in --json --timestamp --host",
    "report @in --csv --per channel -I 2ms",
    "report @in --html",
    "report @in --perfetto --max-size 64k",
    "report @in --regions",
    "report @in --regions --csv",
];
const OTHER_COMMANDS: [&str; 15] = [
    "report @in -v --per numa,process",
    "report @in --csv --per cgroup",
    "report @in --json --per pod,job,numa",
    "report @in --html --per process",
    "report @in --from 200ns --to 3s -I 1us",
    "report @in --from 6ms --json",
    "report @in @other -v --per cgroup",
    "report @in @other --html",
    "report @in @other --json",
    "report @in @other --regions",
    "report @in @other --perfetto --max-size 64k",
    "compare @in @in --per cgroup --fail-above command~memory_read_bytes~+1%",
    "compare @in @other --markdown -v",
    "compare @other @in --json",
    "compare @other @in --html --fail-above memory_bytes+1%",
];

/// An interval, in a form that can be compared.
#[derive(Debug, PartialEq)]
struct Seen {
    start: u64,
    end: u64,
    measured: Vec<Measured>,
    tasks: Option<TaskReads>,
    command: Option<CommandCounts>,
    marks: Marks,
    markers: Vec<(u64, String)>,
}

fn intervals(recording: Result<Recording<Cursor<&[u8]>>>) -> Result<Vec<Seen>> {
    let mut intervals = Intervals::new(recording?)?;
    let mut all = Vec::<Seen>::new();
    while intervals.advance()? {
        let interval = intervals.interval();
        let earliest = all.last().map_or(0, |before| before.end);
        assert!(earliest <= interval.start && interval.start <= interval.end);
        assert_eq!(interval.counters.len(), interval.measured.len());
        all.push(Seen {
            start: interval.start,
            end: interval.end,
            measured: interval.measured.clone(),
            tasks: interval.tasks.clone(),
            command: interval.command.clone(),
            marks: intervals.marks().clone(),
            markers: intervals.markers().into(),
        });
    }
    Ok(all)
}

/// Returns the file that this release writes for the entries of `file`, and notes their samples.
fn rewritten(file: &[u8], check: &mut TotalsCheck) -> Vec<u8> {
    let mut recording = Recording::new(file).unwrap();
    let mut writer = Writer::new(Vec::new()).unwrap();
    while let Some(entry) = recording.next_entry().unwrap() {
        writer.write(&entry).unwrap();
        match entry {
            Entry::Opened(stream, _) => check.open(stream),
            Entry::Sample(sample) => check.sample(sample.stream, sample.counts),
            Entry::End => break,
            _ => {}
        }
    }
    writer.flush().unwrap();
    std::mem::take(writer.output())
}

/// Returns whether `file` can be read. If so, its intervals add up, and survive being written.
fn is_readable(file: &[u8]) -> bool {
    let _ = intervals(Recording::starting_near(Cursor::new(file), u64::MAX / 2));
    let Ok(seen) = intervals(Recording::new(Cursor::new(file))) else {
        return false;
    };
    let mut check = TotalsCheck::default();
    let copy = rewritten(file, &mut check);
    assert_eq!(intervals(Recording::new(Cursor::new(&copy))).unwrap(), seen);
    let counts = seen.iter().flat_map(|interval| &interval.measured);
    check.report(counts.map(|measured| measured.count));
    check.assert_balance();

    let mut afresh = Intervals::new(Recording::new(file).unwrap()).unwrap();
    let summary = Summary::of(&mut afresh).unwrap();
    assert_eq!(summary.intervals, seen.len() as u64);
    true
}

fn seed(version: u32, index: usize) -> Vec<u8> {
    let file = match version {
        1 => Seed::new(index).version_1(),
        _ => Seed::new(index).version_2("one"),
    };
    recording::input(version, &file)
}

fn run_on_version(version: u32) {
    let seeds = Vec::from_iter((0..40).map(|index| seed(version, index)));
    fuzzing::run(1000, &seeds, |input| {
        is_readable(&recording::file(version, input))
    });
}

#[test]
fn fuzz_version_1() {
    run_on_version(1);
}

#[test]
fn fuzz_version_2() {
    run_on_version(2);
}

/// Asserts that what `command` has written is of its format, whatever names the recording has.
fn assert_is_well_formed(command: &str, output: &[u8]) {
    if command.contains("--perfetto") {
        return;
    }
    let text = std::str::from_utf8(output).unwrap();
    if command.contains("--json") {
        for line in text.lines() {
            serde_json::from_str::<Value>(line).unwrap();
        }
    } else if command.contains("--csv") {
        for row in csv::Reader::from_reader(output).records() {
            let value = &row.unwrap()[3];
            assert!(value.is_empty() || value.parse().is_ok_and(f64::is_finite));
        }
    }
    assert!(
        !text.contains(|letter| letter < ' ' && letter != '\n'),
        "{command}"
    );
}

/// An input starts with two bytes that choose the command and the version.
#[test]
fn fuzz_reports() {
    let bench = Bench::genoa();
    let path = |name| bench.directory.path().join(name);
    fs::write(path("other"), Seed::new(0).version_2("other")).unwrap();
    let commands = [&PLAIN_COMMANDS[..], &OTHER_COMMANDS].concat();
    let seeds = (0..6 * commands.len()).map(|index| {
        let version = if index < commands.len() { 1 } else { 2 };
        [&[index as u8, version][..], &seed(version.into(), index)].concat()
    });
    fuzzing::run(400, &Vec::from_iter(seeds), |input| {
        let &[command, version, ref input @ ..] = input else {
            return false;
        };
        let command = commands[usize::from(command) % commands.len()];
        let file = recording::file(version.into(), input);
        fs::write(path("in"), &file).unwrap();
        let _ = fs::remove_file(path("out"));
        if let Err(error) = bench.parse(&format!("{command} -o @out")).run(&bench.host) {
            let is_plain = PLAIN_COMMANDS.contains(&command);
            assert!(!(is_plain && is_readable(&file)), "{command}: {error:#}");
            return false;
        }
        // A comparison that fails has an exit status, and no output.
        let output = fs::read(path("out"));
        output
            .inspect(|output| assert_is_well_formed(command, output))
            .is_ok()
    });
}

#[test]
fn a_comparison_in_json_has_counts_beyond_64_bits() {
    let usual = br#""factor":64"#;
    let mut input = seed(1, 0);
    let start = input.windows(usual.len()).position(|text| text == usual);
    let place = start.unwrap()..start.unwrap() + usual.len();
    input.splice(place, format!(r#""factor":{}"#, u64::MAX).into_bytes());
    let bench = Bench::genoa();
    let path = bench.directory.path().join("in");
    fs::write(path, recording::file(1, &input)).unwrap();
    let lines = (1..=10).map(|period| period * period).sum::<u128>();
    let bytes = lines * u128::from(u64::MAX);
    let json = bench.output("compare @in @in --json");
    assert!(
        json.contains(&format!(r#"{{"a":{bytes},"b":{bytes},"#)),
        "{json}"
    );
}
