// SPDX-License-Identifier: GPL-2.0

//! Reading recordings: made up, released, cut short and damaged.

use std::process::{Command, Output};
use uncore::machine::Domain;
use uncore::plan::{Probe, Quantity};
use uncore::recording::file::{Closing, Entry, Header, Reader, Step, Writer};
use uncore::recording::summary::{bursts, Summary, BURSTS};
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
fn one_pass_finds_the_bursts_that_two_do() {
    let mut answered = 0;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut total, mut level, grain) = (0, 100, [1, 50][seed as usize % 2]);
        let samples = (1..600).map(|period| {
            if random.u8(..10) == 0 {
                level = 100 << random.u32(..1 + seed as u32 % 9);
            }
            total += random.u64(..2 * level) / grain * grain;
            (period * PERIOD, total)
        });
        let mut entries = made_up(&[samples.collect()]);
        for entry in &mut entries {
            match (entry, random.u8(..50)) {
                (Entry::Step(step), 0) => step.blind = PERIOD,
                (Entry::Step(step), 1) => step.waited = vec![PERIOD / 3],
                _ => {}
            }
        }
        let summary = summary_of(&entries).unwrap();
        let Some(found) = summary.bursts else {
            continue;
        };
        let threshold = summary.bandwidth[&Scope::System].burst_threshold();
        let bytes = encode(&entries);
        let expected = bursts(&mut Timeline::new(&bytes[..]).unwrap(), threshold, BURSTS).unwrap();
        let [found, expected] = [found, expected].map(|all| {
            let all = all.into_iter();
            Vec::from_iter(all.map(|it| (it.start, it.end, it.bytes as f32, it.rate, it.scaled)))
        });
        assert_eq!(found, expected, "seed {seed}");
        answered += usize::from(found.len() == BURSTS);
    }
    assert!(answered > 50, "{answered}");
}

#[test]
fn a_long_ramp_takes_a_second_pass() {
    let samples = (1..20_000).map(|n: u64| (n * PERIOD, n.pow(3)));
    let entries = made_up(&[samples.collect()]);
    assert_eq!(summary_of(&entries).unwrap().bursts, None);
    let (_, text) = report(&encode(&entries), &[]);
    assert!(text.contains(" 585."), "{text}");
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

fn summary_of(entries: &[Entry]) -> anyhow::Result<Summary> {
    Summary::of(&mut Timeline::new(&encode(entries)[..])?)
}

/// One line a microsecond, sampled at these periods.
fn steady(periods: impl IntoIterator<Item = u64>) -> Vec<(u64, u64)> {
    periods.into_iter().map(|n| (n * PERIOD, n * 100)).collect()
}

#[test]
fn a_long_silence_is_neither_a_gap_nor_a_peak() {
    const END: u64 = 130_000;
    let silent = steady([1, 2, END - 1, END]);
    let summary = summary_of(&made_up(&[steady(1..=END), silent])).unwrap();
    for total in summary.totals.events.values() {
        let expected = ((END - 1) * 100, (END - 1) * PERIOD, 0);
        assert_eq!((total.count, total.enabled, total.gap), expected);
    }
    assert_eq!(summary.bandwidth[&Scope::System].peak.rate, 128e6);
}

/// Two lanes that take turns of `turn` periods out of every `rotation`. A turn starts a
/// microsecond early, and that sliver has ten times the usual rate.
fn taking_turns(turn: u64, rotation: u64) -> Vec<Entry> {
    let mut entries = made_up(&[steady(1..4000), steady(1..4000)]);
    let mut periods = [0, rotation - turn];
    for entry in &mut entries {
        if let Entry::Step(step) = entry {
            let period = &mut periods[step.lane as usize];
            let (count, running) = match *period % rotation {
                phase if phase < turn => (100, PERIOD),
                phase if phase == rotation - 1 => (10, 1000),
                _ => (0, 0),
            };
            (step.counts, step.waited) = (vec![count], vec![PERIOD - running]);
            *period += 1;
        }
    }
    entries
}

#[test]
fn a_sliver_of_a_turn_is_not_scaled_into_a_peak() {
    for rotation in [80, 400] {
        let entries = taking_turns(40, rotation);
        let system = &summary_of(&entries).unwrap().bandwidth[&Scope::System];
        assert!(
            (128e6..135e6).contains(&system.peak.rate),
            "{:?}",
            system.peak
        );
        let (_, text) = report(&encode(&entries), &[]);
        let line = text
            .lines()
            .find(|line| line.starts_with("system"))
            .unwrap();
        assert_eq!(line.matches("B/s*").count(), 4, "{text}");
    }
}

#[test]
fn output_never_replaces_a_recording() {
    let other = tempfile::NamedTempFile::new().unwrap();
    let options = ["-o", other.path().to_str().unwrap()];
    std::fs::write(&other, VERSION_1).unwrap();
    let (output, text) = report(VERSION_1, &options);
    assert!(
        !output.status.success() && text.contains("is a recording"),
        "{text}"
    );
    assert_eq!(std::fs::read(&other).unwrap(), VERSION_1);

    std::fs::write(&other, "an old report\n".repeat(1000)).unwrap();
    assert!(report(VERSION_1, &options).0.status.success());
    assert_eq!(
        std::fs::read(&other).unwrap(),
        report(VERSION_1, &[]).0.stdout
    );
}

#[test]
fn crafted_files_are_bounded() {
    let sockets = |count| summary_of(&made_up(&vec![steady(1..3); count]));
    assert!(sockets(64).is_ok() && sockets(65).is_err());
    // A search through the waiting steps for each of these would take minutes.
    let timeless = made_up(&[vec![(PERIOD, 0); 200_000]]);
    assert_eq!(summary_of(&timeless).unwrap().intervals, 1);
}

#[test]
fn the_remedy_for_a_contradiction_works() {
    let mut entries = made_up(&[steady(1..9)]);
    entries.insert(6, entries[1].clone());
    let bytes = encode(&entries);
    let good = encode(&entries[..6]).len();
    let (_, text) = report(&bytes, &[]);
    assert!(text.contains(&format!("'head -c {good}'")), "{text}");
    assert!(report(&bytes[..good], &[]).0.status.success());
}

/// Returns the values of one field of a protobuf message: each as a number, or else as bytes.
fn field(message: &[u8], wanted: u32) -> Vec<(u64, &[u8])> {
    let mut reader = quick_protobuf::BytesReader::from_bytes(message);
    let mut values = Vec::new();
    while !reader.is_eof() {
        let tag = reader.next_tag(message).unwrap();
        let value = match tag & 7 {
            0 => (reader.read_uint64(message).unwrap(), &[][..]),
            1 => (reader.read_fixed64(message).unwrap(), &[][..]),
            _ => (0, reader.read_bytes(message).unwrap()),
        };
        values.extend((tag >> 3 == wanted).then_some(value));
    }
    values
}

#[test]
fn a_perfetto_counter_has_each_rate_from_its_start_on_boottime() {
    const SUSPENDED: u64 = 7_000_000_000;
    let samples = [(1, 0), (2, 100), (3, 200), (4, 700), (5, 700)];
    let mut entries = made_up(&[samples.map(|(n, total)| (n * PERIOD, total)).into()]);
    if let Entry::Header(header) = &mut entries[0] {
        header.boottime_offset_ns = SUSPENDED;
    }
    let trace = report(&encode(&entries), &["--perfetto"]).0.stdout;
    let (mut track, mut values, mut recorded) = (None, Vec::new(), Vec::new());
    for (_, packet) in field(&trace, 1) {
        for (_, descriptor) in field(packet, 60) {
            if field(descriptor, 2)[0].1 == b"uncore system memory_read_bandwidth" {
                assert_eq!(field(field(descriptor, 8)[0].1, 6)[0].1, b"bytes/s");
                track = Some(field(descriptor, 1)[0].0);
            }
        }
        for (_, event) in field(packet, 11) {
            if field(event, 23) == [(0, &b"recording"[..])] {
                recorded.push(field(packet, 8)[0].0 - SUSPENDED);
            }
            if Some(field(event, 11)[0].0) == track {
                let value = f64::from_bits(field(event, 44)[0].0);
                values.push((field(packet, 8)[0].0 - SUSPENDED, value));
            }
        }
    }
    assert_eq!(recorded, [PERIOD, 5 * PERIOD]);
    assert_eq!(
        values,
        [(PERIOD, 64e6), (3 * PERIOD, 320e6), (4 * PERIOD, 0.0)]
    );
}
