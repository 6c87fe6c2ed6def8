// SPDX-License-Identifier: GPL-2.0

//! How fast `uncore report` reads a large recording, and in how much memory.
//!
//! `UNCORE_BENCH_MB` changes the recording's size. `UNCORE_BENCH_KEEP` names a file to keep it as.

use anyhow::{ensure, Context, Result};
use nix::libc;
use nix::time::{clock_gettime, ClockId};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use uncore_core::analysis::Summary;
use uncore_core::catalogue::{L3_ACCESSES, L3_MISSES, MEMORY, READ_BYTES, WRITE_BYTES};
use uncore_core::format::Writer;
use uncore_core::source::{Closing, Entry, Header, Recording, Sample, Source};
use uncore_core::{Counter, Domain, Intervals, Label, Measures, Scope};

const PERIOD: u64 = 100_000;
const SOCKETS: u32 = 2;
const CHANNELS: u32 = 12;
const CACHES: u32 = 4;
const LINE: u64 = 64;
/// The kernel delivers a slice of each stream in turn.
const SLICE: usize = 64;
const RUNS: usize = 3;

/// What went into a recording.
#[derive(Default)]
struct Generated {
    file_bytes: u64,
    samples: u64,
    counts: u64,
    memory_bytes: u64,
}

fn streams() -> Vec<Vec<Counter>> {
    let counter = |pmu, domain: Domain, (label, number), quantity, factor| {
        let scope = Scope::socket(domain.socket()).numbered(label, number);
        let mut counter = Counter::new(pmu, domain, scope, Measures::Quantity(quantity));
        counter.factor = factor;
        counter
    };
    let memory = (0..SOCKETS).map(|socket| {
        let domain = Domain::Node(socket, 0);
        let channel = |number| {
            [&READ_BYTES, &WRITE_BYTES]
                .map(|what| counter("amd_umc", domain, (Label::CHANNEL, number), what, LINE))
        };
        (0..CHANNELS).flat_map(channel).collect()
    });
    let caches = (0..CACHES).map(|id| {
        let domain = Domain::Cache(id * SOCKETS / CACHES, id);
        Vec::from(
            [&L3_ACCESSES, &L3_MISSES]
                .map(|what| counter("amd_l3", domain, (Label::L3, id), what, 1)),
        )
    });
    memory.chain(caches).collect()
}

/// Returns a count within a fifth of the usual one, when each channel reads `lines` a period.
fn count(counter: &Counter, lines: u64, random: &mut fastrand::Rng) -> u64 {
    let usual = match counter.measures.quantity().map(|quantity| quantity.name) {
        Some("read_bytes") => lines,
        Some("write_bytes") => lines * 2 / 5,
        Some("l3_misses") => lines * 6,
        _ => lines * 20,
    };
    random.u64(usual * 4 / 5..=usual * 6 / 5)
}

fn generate(file: &File, size: u64) -> Result<Generated> {
    let (streams, mut writer) = (streams(), Writer::new(file)?);
    let mut header = Header::default();
    (header.period_ns, header.streams) = (PERIOD, streams.len() as u32);
    writer.write(&Entry::Header(&header))?;
    for (counters, stream) in streams.iter().zip(0..) {
        writer.write(&Entry::Opened(stream, counters))?;
    }

    let (mut random, mut made) = (fastrand::Rng::with_seed(1), Generated::default());
    let mut totals = Vec::from_iter(streams.iter().map(|counters| vec![0; counters.len()]));
    let (mut periods, mut burst_left) = (0, 0u32);
    while writer.output().stream_position()? < size {
        // A channel reads 1 to 4 GB/s, and 10 to 22 GB/s in bursts that take a tenth of the time.
        let loads = [(); SLICE].map(|()| {
            burst_left = match random.u32(..200) {
                0 => random.u32(5..40),
                _ => burst_left.saturating_sub(1),
            };
            match burst_left {
                0 => random.u64(1_500..6_000),
                _ => random.u64(15_000..35_000),
            }
        });
        for ((counters, totals), stream) in streams.iter().zip(&mut totals).zip(0..) {
            for (&lines, period) in loads.iter().zip(periods..) {
                let time = (period + 1) * PERIOD + random.u64(1_000..6_000);
                // A stream's first sample is only its baseline.
                let is_memory = period > 0 && counters[0].measures_any(MEMORY);
                for (counter, total) in counters.iter().zip(&mut *totals) {
                    let count = count(counter, lines, &mut random);
                    *total += count;
                    made.memory_bytes += LINE * count * u64::from(is_memory);
                }
                made.samples += 1;
                made.counts += counters.len() as u64;
                writer.write(&Entry::Sample(Sample::new(stream, time, totals)))?;
            }
        }
        periods += SLICE as u64;
    }
    for stream in 0..streams.len() as u32 {
        let mut closing = Closing::default();
        (closing.stream, closing.produced) = (stream, periods);
        writer.write(&Entry::Closed(closing))?;
    }
    writer.write(&Entry::End)?;
    writer.flush()?;
    made.file_bytes = file.metadata()?.len();
    Ok(made)
}

/// Returns the summary, or nothing with other `options`, and what making the report took.
#[expect(
    clippy::zombie_processes,
    reason = "only wait4 gives a child's own peak"
)]
fn report(path: &Path, options: &[&str]) -> Result<(String, libc::rusage)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_uncore"));
    command.arg("report").arg(path).args(options);
    if options.is_empty() {
        command.arg("--verbose");
    } else {
        command.args(["-o", "/dev/null"]);
    }
    command.stdout(Stdio::piped());
    let mut child = command.spawn().expect("cargo has built uncore");
    let text = io::read_to_string(child.stdout.take().context("no pipe")?)?;
    let mut status = 0;
    // SAFETY: Zeros are a valid `rusage`, and the call writes only to the two variables.
    let (waited, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        let waited = libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (waited, usage)
    };
    let status = ExitStatus::from_raw(status);
    ensure!(waited > 0 && status.success(), "uncore failed: {status}");
    Ok((text, usage))
}

/// Fails unless `text` has every sample, and the total to the one decimal that it shows.
fn check_report(text: &str, made: &Generated) -> Result<()> {
    let error_in_units = || {
        let (_, totals) = text.split_once("\nTotals\n")?;
        let system = totals.lines().find(|line| line.starts_with("system"))?;
        let mut words = system.split_whitespace().rev();
        let unit = parse_size::parse_size(format!("1 {}", words.next()?)).ok()?;
        let shown: f64 = words.next()?.parse().ok()?;
        Some((shown - made.memory_bytes as f64 / unit as f64).abs())
    };
    ensure!(
        error_in_units().is_some_and(|error| error < 0.051)
            && text.contains(&format!(" {} samples", made.samples)),
        "expected {} bytes in {} samples, but the report is:\n{text}",
        made.memory_bytes,
        made.samples
    );
    Ok(())
}

/// Fails unless the total behind the report is right to the byte.
fn check_summary(path: &Path, made: &Generated) -> Result<()> {
    let summary = Summary::of(&mut Intervals::new(Recording::new(File::open(path)?)?)?)?;
    let events = summary.totals.events();
    let memory = events.filter(|(counter, _)| counter.measures_any(MEMORY));
    let total: u64 = memory
        .map(|(counter, measured)| measured.count * counter.factor)
        .sum();
    let expected = made.memory_bytes;
    ensure!(total == expected, "{total} bytes, not {expected}");
    Ok(())
}

/// Returns the CPU seconds that it takes to decode the file and do nothing with its samples.
fn decoding(path: &Path) -> Result<f64> {
    let cpu_time = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    let mut recording = Recording::new(File::open(path)?)?;
    let start = cpu_time()?;
    while std::hint::black_box(recording.next_entry()?).is_some() {}
    Ok((cpu_time()? - start).as_secs_f64())
}

/// Returns the bytes in the page of the first minute.
fn page_of_a_minute(path: &Path) -> Result<usize> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_uncore"));
    command.arg("report").arg(path);
    let output = command.args(["--to=60s", "--html", "-o", "-"]).output()?;
    ensure!(output.status.success(), "uncore failed: {output:?}");
    Ok(output.stdout.len())
}

/// Prints how long it takes to report one second from the start, the middle and the end of an hour.
fn seek_in_an_hour(bytes_a_second: u64) -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let megabytes = generate(file.as_file(), 3600 * bytes_a_second)?.file_bytes / 1_000_000;
    // Otherwise the reports would compete with the writing back.
    file.as_file().sync_all()?;
    for second in [10, 1800, 3500] {
        let window = [format!("--from={second}s"), format!("--to={}s", second + 1)];
        let start = Instant::now();
        report(file.path(), &[&window[0], &window[1]])?;
        let wall = start.elapsed().as_secs_f64();
        writeln!(
            io::stdout(),
            "second {second} of an hour in {megabytes} MB: {wall:.3} s"
        )?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let megabytes = std::env::var("UNCORE_BENCH_MB").map_or(Ok(1000), |text| text.parse());
    let megabytes: u32 = megabytes.context("UNCORE_BENCH_MB must be a whole number")?;
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let made = generate(file.as_file(), u64::from(megabytes) * 1_000_000)?;
    check_summary(file.path(), &made)?;

    let (size, mut output) = (made.file_bytes as f64, io::stdout());
    let seconds = made.samples / u64::from(SOCKETS + CACHES) * PERIOD / 1_000_000_000;
    writeln!(
        output,
        "{seconds} s, in {:.2} bytes a counter a sample",
        size / made.counts as f64
    )?;
    let summaries = [&[][..]; RUNS].into_iter();
    for options in summaries.chain([&["--csv"][..], &["--json"], &["--perfetto"], &["--html"]]) {
        let start = Instant::now();
        let (text, usage) = report(file.path(), options)?;
        let wall = start.elapsed().as_secs_f64();
        if options.is_empty() {
            check_report(&text, &made)?;
            // Beside each summary, since the host's speed drifts.
            let speed = size / 1e6 / decoding(file.path())?;
            writeln!(
                output,
                "{:44}{speed:10.1} MB a CPU second",
                "decoding alone"
            )?;
        }
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime);
        let (name, speed, held) = (options.join(" "), size / 1e6 / cpu, usage.ru_maxrss);
        writeln!(
            output,
            "report {name:26}{wall:9.3} s{speed:10.1} MB a CPU second{held:8} KiB"
        )?;
    }
    let page = page_of_a_minute(file.path())? as f64 / 1e6;
    writeln!(output, "the page of the first minute: {page:.2} MB")?;
    if let Some(path) = std::env::var_os("UNCORE_BENCH_KEEP") {
        fs::copy(file.path(), path).context("cannot keep the recording")?;
    }
    drop(file);
    seek_in_an_hour(made.file_bytes / seconds.max(1))
}
