// SPDX-License-Identifier: GPL-2.0

//! Whole commands on the host, from their arguments to their output, with a scripted source.

mod answers;
mod export;
mod fleet;
mod fuzz;
mod marks;
mod nodes;
mod script;
mod top;

use super::{Cli, Command};
use crate::run;
use clap::Parser;
use mock_machine::{Driver, MockMachine, Spec};
use script::{ScriptedHost, OTHERS, PERIODS, READS, WRITES};
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use tempfile::TempDir;
use uncore_core::SourceKind;

const CHANNELS: u64 = 24;
const BYTES_IN_A_PERIOD: u64 = CHANNELS * (READS + WRITES) * 64;
const BYTES: u64 = PERIODS * BYTES_IN_A_PERIOD;

/// A scripted machine, with a directory for the files of commands.
struct Bench {
    host: ScriptedHost,
    directory: TempDir,
}

impl Bench {
    fn on(machine: MockMachine) -> Self {
        Self {
            host: ScriptedHost::new(machine),
            directory: tempfile::tempdir().unwrap(),
        }
    }

    fn genoa() -> Self {
        Self::on(mock_machine::genoa(Driver::Module))
    }

    /// Parses a command line, in which `@` stands for the directory and `~` for a space.
    fn parse(&self, line: &str) -> Cli {
        let directory = format!("{}/", self.directory.path().display());
        let words = line
            .split(' ')
            .map(|word| word.replace('~', " ").replace('@', &directory));
        Cli::try_parse_from(["uncore".to_string()].into_iter().chain(words)).unwrap()
    }

    fn run(&self, line: &str) -> ExitCode {
        self.parse(line).run(&self.host).unwrap()
    }

    /// Returns what a command that takes `-o` writes.
    fn output(&self, line: &str) -> String {
        assert_eq!(self.run(&format!("{line} -o @out")), ExitCode::SUCCESS);
        let bytes = fs::read(self.directory.path().join("out")).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Returns the last screen of `uncore top`.
    fn screen(&self, options: &str) -> String {
        let Command::Top(arguments) = self.parse(&format!("top {options}")).command else {
            unreachable!();
        };
        let (mut monitor, mut screen) = arguments.live(&self.host).unwrap();
        run::to_end(&mut monitor, &mut screen).unwrap();
        screen.view.lines(120, 100).join("\n")
    }

    /// Runs `uncore export` for as long as `client` does, which is given its address.
    fn exporting<T>(&self, options: &str, client: impl FnOnce(SocketAddr) -> T) -> T {
        let Command::Export(arguments) = self.parse(&format!("export -l 0 {options}")).command
        else {
            unreachable!();
        };
        *self.host.held.lock().unwrap() = Some(Vec::new());
        let (mut monitor, mut exporter) = arguments.start(&self.host, || Ok(())).unwrap();
        let address = exporter.scrapes.address;
        let server = std::thread::spawn(move || run::to_end(&mut monitor, &mut exporter));
        let outcome = client(address);
        *self.host.held.lock().unwrap() = None;
        server.join().unwrap().unwrap();
        outcome
    }

    /// Returns the reply of `uncore export` to a scrape after the script's last period.
    fn scrape(&self, options: &str) -> String {
        self.exporting(options, |address| get(address, "/metrics").unwrap())
    }

    fn has_file(&self, name: &str) -> bool {
        self.directory.path().join(name).exists()
    }
}

/// Returns the whole reply of an exporter.
fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let mut client = TcpStream::connect(address)?;
    write!(client, "GET {path} HTTP/1.1\r\n\r\n")?;
    let mut reply = String::new();
    client.read_to_string(&mut reply)?;
    Ok(reply)
}

/// Returns the system's values of `metric` in CSV.
fn values(csv: &str, metric: &str) -> Vec<f64> {
    let rows = csv.lines().map(|line| Vec::from_iter(line.split(',')));
    let rows = rows.filter(|cells| cells[1] == "system" && cells[2] == metric);
    rows.map(|cells| cells[3].parse().unwrap()).collect()
}

#[test]
fn a_recording_can_be_named_after_its_host() {
    let bench = Bench::genoa();
    bench.run("record -o @run-%h.data");
    assert!(bench.has_file("run-mock.data"));
}

/// Adds up the series whose names start with `prefix`.
fn sum_of_series(page: &str, prefix: &str) -> f64 {
    let series = page.lines().filter(|line| line.starts_with(prefix));
    series
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[test]
fn stat_gives_totals_or_intervals() {
    let bench = Bench::genoa();
    assert_eq!(
        values(&bench.output("stat --csv"), "memory_bytes"),
        [BYTES as f64]
    );
    let csv = bench.output("stat --csv -I 500ms -n 3");
    assert_eq!(
        values(&csv, "memory_bandwidth"),
        [2.0 * BYTES_IN_A_PERIOD as f64; 3]
    );
}

#[test]
fn a_recording_gives_the_rows_that_stat_does() {
    let bench = Bench::genoa();
    let live = bench.output("stat --csv -I 1s --per channel -m memory_bytes");
    bench.run("record -I 1s -m memory_bytes -o @run");
    let replayed = bench.output("report --csv --per channel @run");
    let bytes = |csv: &str| {
        let rows = csv.lines().filter(|line| line.contains(",memory_bytes,"));
        rows.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(bytes(&live).len() as u64, PERIODS * (1 + 2 + CHANNELS));
    assert_eq!(bytes(&replayed), bytes(&live));
    let summary = bench.output("report -v @run");
    assert!(summary.contains("24.6 MB"), "{summary}");
}

#[test]
fn top_and_export_show_the_same_traffic() {
    let bench = Bench::genoa();
    let screen = bench.screen("-I 1s");
    assert!(screen.contains("6.1 MB/s"), "{screen}");
    let page = bench.scrape("-I 1s");
    let reads = sum_of_series(&page, "uncore_memory_read_bytes_total{");
    assert_eq!(reads, (PERIODS * CHANNELS * READS * 64) as f64, "{page}");
}

#[test]
fn a_machine_of_768_threads_needs_no_guest() {
    let bench = Bench::on(Spec::TURIN_DENSE.build(Driver::Module));
    let csv = bench.output("stat --csv -m l3_misses");
    assert_eq!(values(&csv, "l3_misses"), [(PERIODS * 24 * OTHERS) as f64]);
}

#[test]
fn the_plan_picks_the_cheapest_source_that_can_deliver() {
    use SourceKind::{Module, Poll, Timer};
    for (driver, line, source) in [
        (Driver::Module, "stat -I 1s", Module),
        (Driver::Module, "stat -I 1s --threads", Poll),
        (Driver::Module, "stat -I 2min", Poll),
        (Driver::Module, "stat -I 1s -e amd_l3/event=4/", Poll),
        (Driver::Module, "stat -I 1s --per source", Poll),
        (Driver::Module, "stat", Poll),
        (Driver::C, "stat -I 1s", Poll),
        (Driver::Module, "record", Module),
        (Driver::Module, "record --per source", Timer),
        (Driver::Module, "record --source poll -I 1s", Poll),
        (Driver::C, "record", Timer),
    ] {
        let bench = Bench::on(mock_machine::genoa(driver));
        bench.output(line);
        assert_eq!(*bench.host.sources.lock().unwrap(), [source], "{line}");
    }
    let bench = Bench::genoa();
    bench.screen("-I 1s");
    bench.scrape("--resolution 1ms");
    assert_eq!(*bench.host.sources.lock().unwrap(), [Module, Module, Poll]);
}

#[test]
fn polling_refuses_the_default_interval_of_a_recording() {
    let bench = Bench::genoa();
    let error = bench
        .parse("record --source poll -o @run")
        .run(&bench.host)
        .unwrap_err();
    assert!(error.to_string().contains("-I 10ms"), "{error}");
    assert!(!bench.has_file("run"));
}

#[test]
#[ignore = "tests/new_metric.rs runs it in a copy whose catalogue has the metric"]
fn a_made_up_metric_reaches_every_sink() {
    const NAME: &str = "made_up_ratio";
    let expected = WRITES as f64 / READS as f64;
    let is_expected = |values: &[f64]| {
        !values.is_empty() && values.iter().all(|value| (value - expected).abs() < 1e-9)
    };
    let bench = Bench::genoa();
    bench.run("record -I 1s -o @run");

    for command in ["stat -m memory", "report @run"] {
        let csv = bench.output(&format!("{command} --csv"));
        assert!(is_expected(&values(&csv, NAME)), "{csv}");
        let json = bench.output(&format!("{command} --json"));
        assert!(
            json.contains(&format!(r#""metric":"{NAME}","value":0.333"#)),
            "{json}"
        );
        let table = bench.output(&format!("{command} -v"));
        assert!(
            table.contains("made up") && table.contains("33.3%"),
            "{table}"
        );
    }
    for format in ["html", "perfetto"] {
        assert!(
            bench
                .output(&format!("report @run --{format}"))
                .contains(NAME),
            "{format}"
        );
    }
    let screen = bench.screen(&format!("-m {NAME}"));
    assert!(
        screen.contains(NAME) && screen.contains("33.3%"),
        "{screen}"
    );
    let page = bench.scrape(&format!("-m {NAME}"));
    let of_two_sockets = sum_of_series(&page, &format!("uncore_{NAME}{{"));
    assert!(is_expected(&[of_two_sockets / 2.0]), "{page}");

    for (file, limit, fires) in [("low", "30%", true), ("high", "40%", false)] {
        bench.run(&format!(
            "record -I 1s --last 2s --trigger {NAME}~>~{limit} -o @{file}.data"
        ));
        assert_eq!(
            bench.has_file(&format!("{file}-0001.data")),
            fires,
            "{limit}"
        );
    }
    let comparison = bench.output(&format!("compare @run @run --json --fail-above {NAME}~+5%"));
    assert!(
        comparison.contains(&format!(r#""metric":"{NAME}""#)),
        "{comparison}"
    );
}
