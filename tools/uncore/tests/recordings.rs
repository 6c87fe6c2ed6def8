// SPDX-License-Identifier: GPL-2.0

//! Reading recordings: made up, released, cut short and damaged.

use std::process::{Command, Output};
use uncore::machine::Domain;
use uncore::plan::{Probe, Quantity};
use uncore::recording::file::{Closing, Entry, Header, Reader, Step, Writer};
use uncore::recording::summary::{bursts, Summary};
use uncore::recording::Timeline;
use uncore::Scope;

/// Made on the model's `genoa`, cut down to two CPUs, under `--accel icount`, with:
/// `uncore record -- sh -c 'model burst 2000 dram-read 1000000 --cpu 1 --channel 3;
/// model inject l3-miss 4242'`. Never regenerate it: it stands for files that users have.
const VERSION_1: &[u8] = include_bytes!("fixtures/version-1.data");

const PERIOD: u64 = 100_000;

fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    entries
        .iter()
        .for_each(|entry| writer.write(entry).unwrap());
    writer.flush().unwrap();
    bytes
}

fn decode(bytes: &[u8]) -> anyhow::Result<Vec<Entry>> {
    let mut reader = Reader::new(bytes)?;
    std::iter::from_fn(|| reader.entry().transpose()).collect()
}

/// One lane for each socket, from the time and the running total of each of its samples.
fn made_up(lanes: &[Vec<(u64, u64)>]) -> Vec<Entry> {
    let mut entries = vec![Entry::Header(Box::new(Header {
        command: vec!["</script>\x1b[2J".into()],
        period_ns: PERIOD,
        lanes: lanes.len() as u32,
        ..Header::default()
    }))];
    let mut steps = Vec::new();
    for (samples, lane) in lanes.iter().zip(0..) {
        let probe = Probe {
            pmu: "amd_umc".into(),
            domain: Domain::Node(lane, 0),
            config: 0,
            quantity: Quantity::ReadBytes,
            factor: 64,
            scope: Scope::Channel(lane, 0),
        };
        entries.push(Entry::Opened(lane, vec![probe]));
        for (&(time, total), (before, had)) in
            samples.iter().zip([&(0, 0)].into_iter().chain(samples))
        {
            let step = Step {
                lane,
                nanoseconds: time - before,
                counts: vec![total - had],
                ..Step::default()
            };
            steps.push(((time / (64 * PERIOD), lane), Entry::Step(step)));
        }
        steps.push((
            (u64::MAX, lane),
            Entry::Closed(Closing {
                lane,
                ..Closing::default()
            }),
        ));
    }
    // As the kernel delivers them: a slice of each lane in turn.
    steps.sort_by_key(|(order, _)| *order);
    entries.extend(steps.into_iter().map(|(_, step)| step).chain([Entry::End]));
    entries
}

fn report(bytes: &[u8], options: &[&str]) -> (Output, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_uncore"));
    let output = command
        .arg("report")
        .arg(file.path())
        .args(options)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into();
    (output, text)
}

#[test]
fn version_1_opens_whole() {
    let (output, csv) = report(VERSION_1, &["--csv", "--per", "channel"]);
    assert!(output.status.success() && output.stderr.is_empty());
    assert!(csv.starts_with("time,scope,metric,value,unit,coverage\n"));
    let sum = |key: &str| -> u64 {
        let values = csv
            .lines()
            .filter_map(|line| line.split_once(key)?.1.split(',').next());
        values.map(|value| value.parse::<u64>().unwrap()).sum()
    };
    assert_eq!(sum(",system,memory_bytes,"), 64_000_000);
    assert_eq!(sum(",channel1.3,memory_read_bytes,"), 64_000_000);
    assert_eq!(sum(",socket0,l3_misses,"), 4242);

    let (_, text) = report(VERSION_1, &[]);
    assert!(!text.contains("gap"), "{text}");
    let imbalance = text
        .lines()
        .find(|line| line.contains("channel1.3 64.0 MB"))
        .unwrap();
    assert!(
        imbalance.contains("12.00") && text.contains(", 0 lost"),
        "{text}"
    );
}

#[test]
fn intervals_add_up_however_the_lanes_are_late_or_lossy() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lane = || {
            let mut sample = (random.u64(1..PERIOD), random.u64(..1 << 40));
            let mut next = || {
                let skipped = if random.u8(..20) == 0 {
                    random.u64(..200)
                } else {
                    0
                };
                sample.0 += skipped * PERIOD + random.u64(1..2 * PERIOD);
                sample.1 += random.u64(..5000);
                sample
            };
            (0..300).map(|_| next()).collect::<Vec<_>>()
        };
        let lanes = [lane(), lane(), lane()];
        let bytes = encode(&made_up(&lanes));
        let mut timeline = Timeline::new(&bytes[..]).unwrap();
        let (mut counts, mut end) = ([0; 3], lanes.iter().map(|l| l[0].0).min().unwrap());
        while timeline.advance().unwrap() {
            let interval = timeline.interval();
            assert!(interval.start == end && interval.end > end, "seed {seed}");
            end = interval.end;
            counts
                .iter_mut()
                .zip(&interval.measured)
                .for_each(|(sum, m)| *sum += m.count);
        }
        assert_eq!(
            counts,
            lanes.map(|lane| lane[299].1 - lane[0].1),
            "seed {seed}"
        );
    }
}

#[test]
fn jitter_makes_no_false_peak_and_bursts_are_ranked() {
    // 1 line a microsecond, with 30 from 10 to 12 ms and 10 from 50 to 51 ms.
    let lines = |ns: u64| {
        let within =
            |from: u64, to: u64| ns.clamp(from * 1_000_000, to * 1_000_000) - from * 1_000_000;
        (ns + 29 * within(10, 12) + 9 * within(50, 51)) / 1000
    };
    let mut random = fastrand::Rng::with_seed(1);
    let times = (1..1000).map(|period| period * PERIOD + random.u64(..40) * 1000);
    let bytes = encode(&made_up(&[times.map(|time| (time, lines(time))).collect()]));
    let timeline = || Timeline::new(&bytes[..]).unwrap();

    let summary = Summary::of(&mut timeline()).unwrap();
    let system = &summary.bandwidth[&Scope::System];
    let near = |found: f64, lines: f64| (found / (lines * 64e6) - 1.0).abs() < 0.002;
    assert!(near(system.quantile(0.5), 1.0) && near(system.quantile(0.99), 30.0));
    assert!(near(system.peak.rate, 30.0));
    let found = bursts(&mut timeline(), system.burst_threshold(), 5).unwrap();
    let starts: Vec<_> = found
        .iter()
        .map(|burst| (burst.start + 500_000) / 1_000_000)
        .collect();
    assert_eq!(starts, [10, 50]);
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_records() {
    let entries = made_up(&[vec![(1, 0), (PERIOD, 5), (2 * PERIOD, 300)]]);
    let bytes = encode(&entries);
    for length in 12..bytes.len() {
        let whole = (1..entries.len()).filter(|&n| encode(&entries[..n]).len() <= length);
        assert_eq!(decode(&bytes[..length]).unwrap(), entries[..whole.count()]);
    }
    let (output, text) = report(&VERSION_1[..VERSION_1.len() - 100], &[]);
    assert!(output.status.success() && text.contains("cut short") && text.contains("64.0 MB"));
}

#[test]
fn any_flipped_bit_is_an_error() {
    let bytes = encode(&made_up(&[vec![(1, 0), (PERIOD, 5)]]));
    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(decode(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn unreadable_files_say_why() {
    let mut damaged = VERSION_1.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    for (bytes, message) in [
        (&b""[..], "is empty"),
        (b"time,scope,metric\n", "not a recording"),
        (b"PERFILE2........", "perf report"),
        (b"\x89UNCORE\n\x02\0\0\0", "newer uncore"),
        (&damaged, "damaged at byte"),
    ] {
        let (output, text) = report(bytes, &[]);
        assert!(
            output.status.code() == Some(1) && text.contains(message),
            "{text}"
        );
    }
}

/// Checksums stop random damage at the door, so this mutates entries and seals them again.
#[test]
fn fuzzed_entries_never_crash_or_hang_the_reader() {
    let rounds = std::env::var("UNCORE_FUZZ_ROUNDS").map_or(1500, |n| n.parse().unwrap());
    let samples = |offset| (1..12).map(|n| (n * PERIOD + offset, n * n)).collect();
    let original = made_up(&[samples(1), samples(2)]);
    let mut readable = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut entries = original.clone();
        for _ in 0..random.usize(1..5) {
            let wild = [0, 1, u64::MAX, u64::MAX / 2, random.u64(..)][random.usize(..5)];
            let (place, other) = (random.usize(..entries.len()), random.usize(..entries.len()));
            match (&mut entries[place], random.u8(..7)) {
                (_, 0) => entries.swap(place, other),
                (_, 1) => entries.insert(other, entries[place].clone()),
                (Entry::Header(header), 2) => header.period_ns = wild,
                (Entry::Header(header), 3) => header.origin_ns = wild,
                (Entry::Header(header), _) => header.lanes = wild as u32,
                (Entry::Opened(_, probes), _) => probes[0].factor = wild,
                (Entry::Step(step), 2) => step.nanoseconds = wild,
                (Entry::Step(step), 3) => step.blind = wild,
                (Entry::Step(step), 4) => step.waited = vec![wild],
                (Entry::Step(step), _) => step.counts = vec![wild],
                (Entry::Closed(closing), _) => closing.early = true,
                (Entry::End, _) => {}
            }
        }
        let mut bytes = encode(&entries);
        if seed % 3 == 0 {
            // The last frame of a file that is cut short has no checksum to pass.
            bytes.pop();
            let place = random.usize(24..bytes.len());
            bytes[place] = random.u8(..);
        }
        let summary = Timeline::new(&bytes[..]).and_then(|mut timeline| Summary::of(&mut timeline));
        readable += u64::from(summary.is_ok());
        if seed % 50 < 4 {
            let format = ["--json", "--html", "--perfetto", "--per=channel"][seed as usize % 50];
            let (output, text) = report(&bytes, &[format]);
            assert_eq!(
                output.status.code(),
                Some(summary.is_err().into()),
                "seed {seed}: {text}"
            );
        }
    }
    assert!(readable > rounds / 4 && readable < rounds);
}

#[test]
fn a_recorded_command_stays_text() {
    let bytes = encode(&made_up(&[vec![(1, 0), (PERIOD, 5)]]));
    let (_, text) = report(&bytes, &[]);
    assert!(text.contains("</script>\\u{1b}[2J"), "{text}");
    let (_, page) = report(&bytes, &["--html"]);
    assert_eq!(
        page.matches("</script>").count(),
        page.matches("<script").count()
    );
    assert!(page.contains("[0,0,99,3200032,3200032]"), "{page}");
}
