// SPDX-License-Identifier: GPL-2.0

//! `uncore stat`: its figures, its formats and how it ends.

mod hard_places;

use vm_tests::{Config, Driver, Guest};

const MODES: [&str; 2] = ["--threads off", "--threads on"];

/// Shell functions. `turns` waits until `/tmp/out` has intervals that began after the call.
const PRELUDE: &str = r#"
turns() {
    local goal=$(($(cut -d, -f1 /tmp/out | uniq | wc -l) + 4))
    until (($(cut -d, -f1 /tmp/out | uniq | wc -l) >= goal)); do sleep 0.1; done
}
export -f turns
"#;

const TRAFFIC: &str = "sh -ec '
    model inject dram-read 1000000 --cpu 0 --channel 3
    model inject dram-write 500000 --cpu 4 --channel 11
    model inject umc-clock 1000 --cpu 0 --channel 3
    model inject umc-data-slots 500 --cpu 0 --channel 3
    model inject l3-hit 3000 --cpu 6
    model inject l3-miss 1000 --cpu 6
    model inject l3-miss-sampled 10 --cpu 6
    model inject l3-miss-latency 120 --cpu 6
    model inject link-out 100 --cpu 4'";

/// What [`TRAFFIC`] comes to. Every other count is zero.
const FIGURES: [(&str, &str, f64); 10] = [
    ("channel0.3", "memory_read_bytes", 64e6),
    ("channel0.3", "memory_bytes", 64e6),
    ("channel0.3", "memory_bus_utilisation", 0.25),
    ("channel1.11", "memory_write_bytes", 32e6),
    ("channel1.11", "memory_bytes", 32e6),
    ("l3.3", "l3_accesses", 4000.0),
    ("l3.3", "l3_misses", 1000.0),
    ("l3.3", "l3_miss_ratio", 0.25),
    ("l3.3", "l3_miss_latency", 120.0),
    ("socket1", "link_out_bytes", 6400.0),
];

#[derive(Debug)]
struct Line {
    time: f64,
    scope: String,
    metric: String,
    value: Option<f64>,
    unit: String,
    coverage: f64,
}

struct Report(Vec<Line>);

impl Report {
    fn from_csv(text: &str) -> Self {
        let mut lines = text
            .lines()
            .filter(|line| !line.contains("estimate: disputed"));
        assert_eq!(lines.next(), Some("time,scope,metric,value,unit,coverage"));
        let line = |line: &str| {
            let cells: [_; 6] = line.split(',').collect::<Vec<_>>().try_into().unwrap();
            let [time, scope, metric, value, unit, coverage] = cells;
            let is_count = matches!(unit, "bytes" | "count");
            assert!(
                !is_count || value.bytes().all(|b| b.is_ascii_digit()),
                "{line}"
            );
            Line {
                time: time.parse().unwrap(),
                scope: scope.into(),
                metric: metric.into(),
                value: (!value.is_empty()).then(|| value.parse().unwrap()),
                unit: unit.into(),
                coverage: coverage.parse().unwrap(),
            }
        };
        Self(lines.map(line).collect())
    }

    fn from_json(text: &str) -> Self {
        let line = |line| {
            let object: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
            let is_disputed = ["l3_miss_latency", "link_out_bytes"].map(Into::into);
            let is_disputed = is_disputed.contains(&object["metric"]);
            let has_value = object["value"].as_f64() > Some(0.0);
            assert_eq!(object.contains_key("estimate"), is_disputed && has_value);
            assert_eq!(object.len(), 6 + usize::from(is_disputed && has_value));
            Line {
                time: object["time"].as_f64().unwrap(),
                scope: object["scope"].as_str().unwrap().into(),
                metric: object["metric"].as_str().unwrap().into(),
                value: object["value"].as_f64(),
                unit: object["unit"].as_str().unwrap().into(),
                coverage: object["coverage"].as_f64().unwrap(),
            }
        };
        let rows = text
            .lines()
            .filter(|row| !row.contains(r#""unchecked":"#) && !row.contains(r#""finding":"#));
        Self(rows.map(line).collect())
    }

    fn series(&self, scope: &str, metric: &str) -> Vec<&Line> {
        let wanted = |line: &&Line| line.scope == scope && line.metric == metric;
        self.0.iter().filter(wanted).collect()
    }

    fn sum(&self, scope: &str, metric: &str) -> f64 {
        let series = self.series(scope, metric);
        series.iter().filter_map(|line| line.value).sum()
    }

    fn scopes(&self) -> Vec<&str> {
        let mut scopes: Vec<_> = self.0.iter().map(|line| &*line.scope).collect();
        scopes.dedup();
        scopes
    }

    fn check_traffic(&self, driver: Driver) {
        for (scope, metric, value) in FIGURES {
            if driver == Driver::C && metric == "memory_bus_utilisation" {
                assert!(self.series(scope, metric).is_empty());
                continue;
            }
            assert_eq!(self.sum(scope, metric), value, "{scope} {metric}");
        }
        for (scope, bytes) in [("system", 96e6), ("socket0", 64e6), ("socket1", 32e6)] {
            assert_eq!(self.sum(scope, "memory_bytes"), bytes, "{scope}");
        }
        assert_eq!(self.scopes().len(), 3 + 24 + 4);
        for line in &self.0 {
            assert_eq!(line.coverage, 1.0, "{line:?}");
            let narrow = line.scope.contains('.');
            if narrow && !FIGURES.iter().any(|figure| figure.0 == line.scope) {
                // The memory clock stands still here, so there is no peak either.
                let is_undefined =
                    matches!(&*line.unit, "ratio" | "ns") || line.metric == "memory_peak_bandwidth";
                assert_eq!(line.value, (!is_undefined).then_some(0.0), "{line:?}");
            }
        }
    }
}

/// Runs `script` under `uncore stat --csv -I 100ms`, and returns the report and the messages.
fn watch(guest: &mut Guest, options: &str, script: &str) -> (Report, String) {
    let stat = format!("uncore stat --csv -I '100 MS' -o /tmp/out {options}");
    let messages = guest.sh(&format!("{PRELUDE} {stat} -- bash -ec '{script}'"));
    (Report::from_csv(&guest.sh("cat /tmp/out")), messages)
}

fn genoa(driver: Driver) -> Guest {
    Config::new("genoa", driver).guest()
}

fn every_format_is_exact(guest: &mut Guest, driver: Driver, mode: &str) {
    let mut stat = |options| guest.sh(&format!("uncore stat {mode} {options} -- {TRAFFIC}"));
    Report::from_csv(&stat("--csv --per channel,l3")).check_traffic(driver);
    Report::from_json(&stat("--json --per L3 --per channel")).check_traffic(driver);
    let table = stat("-v -m memory_bytes,l3_misses,l3_miss_ratio,l3_miss_latency");
    let (table, _) = table.split_once("\nFindings\n").unwrap();
    assert_eq!(
        table.split_once('\n').unwrap().1,
        "         data moved
system      96.0 MB
socket0     64.0 MB
socket1     32.0 MB

         L3 misses   miss ratio    latency
system       1,000        25.0%   120.0 ns~
socket0          0            -          -
socket1      1,000        25.0%   120.0 ns~
~ estimate: disputed unit; perf says core clocks on Zen 4, but ns for the same
formula on Zen 5
"
    );
}

/// The owner of socket 1's domains leaves, then all of one L3, and then both return.
fn intervals_add_up_through_hotplug(guest: &mut Guest, driver: Driver, mode: &str) {
    let script = "
        inject() { model inject l3-miss $1 --cpu 4; model inject dram-read $1 --cpu 4; turns; }
        inject 1; online 0 4; turns
        inject 20; online 0 5; turns
        inject 300; online 1 4 5; turns
        inject 4000";
    let options = format!("{mode} --per l3 -m l3_misses,memory_bytes");
    let (report, messages) = watch(guest, &options, script);
    assert_eq!(report.sum("system", "memory_bytes"), 4321.0 * 64.0);
    assert_eq!(report.sum("l3.2", "l3_misses"), 4021.0);
    assert_eq!(messages.matches("gap: a domain of socket 1").count(), 1);

    let series = report.series("l3.2", "l3_misses");
    assert!(series.windows(2).all(|pair| pair[0].time < pair[1].time));
    let gap = series
        .iter()
        .rposition(|line| line.value.is_none())
        .unwrap();
    assert_eq!(series[gap].coverage, 0.0);
    assert_eq!(report.series("system", "l3_misses")[gap].value, None);
    assert_eq!(series.last().unwrap().coverage, 1.0);
    let neighbour = report.series("l3.3", "l3_misses");
    assert!(neighbour.iter().all(|line| line.coverage == 1.0));
    if driver == Driver::C {
        a_move_of_the_l3s_events_is_a_gap(guest, mode);
    }
}

fn a_move_of_the_l3s_events_is_a_gap(guest: &mut Guest, mode: &str) {
    let csv = guest.sh(&format!(
        "owner=$(grep -o '[23]' /sys/bus/event_source/devices/amd_l3/cpumask)
         uncore stat --csv {mode} -m l3_misses -o /tmp/out -- online 0 $owner 2>/tmp/said
         online 1 $owner; grep -q 'gap: counters of socket 0 paused' /tmp/said; cat /tmp/out"
    ));
    let report = Report::from_csv(&csv);
    let coverage = |scope| report.series(scope, "l3_misses")[0].coverage;
    assert!(coverage("socket0") < 1.0 && coverage("socket1") == 1.0);
}

/// Its memory is still in use, so the other socket's figures are not the system's.
fn a_socket_that_is_offline_at_the_start_is_a_gap(guest: &mut Guest) {
    let both = "sh -c 'model inject dram-read 1000 --cpu 0; model inject dram-read 1000 --cpu 4'";
    let mut figures = |command: &str| {
        let csv = guest.sh(&format!("({command}) 2>/dev/null"));
        let report = Report::from_csv(&csv);
        ["system", "socket0", "socket1"].map(|scope| {
            let line = report.series(scope, "memory_bytes")[0];
            (line.value, line.coverage)
        })
    };
    let half = Some(64e3);
    let whole = Some(128e3);
    assert_eq!(
        figures(&format!("online 0 5 6 7; uncore stat --csv -- {both}")),
        [(whole, 1.0), (half, 1.0), (half, 1.0)]
    );
    for command in [
        format!("online 0 4; uncore stat --csv -- {both}"),
        format!("uncore stat --csv -I 10s -m l3_misses,memory_bytes -- {both}"),
        format!("uncore record -I 50ms -o /tmp/r -- {both}; uncore report --csv -I 1h /tmp/r"),
    ] {
        assert_eq!(figures(&command), [(None, 0.5), (half, 1.0), (None, 0.0)]);
    }
    let script = "turns; online 1 4 5 6 7; turns; model inject dram-read 1000 --cpu 4; turns";
    let (report, _) = watch(guest, "-m memory_bytes", script);
    assert_eq!(report.sum("system", "memory_bytes"), 64e3);
}

/// The C driver never gives such a socket's controllers a PMU, so its fabric counts for them.
#[test]
fn a_socket_that_was_offline_at_boot_is_counted_once_it_comes() {
    let config = Config::new("genoa", Driver::C).with("--append", "maxcpus=4");
    let script = "turns; online 1 4; turns; model inject dram-read 1000 --cpu 4; turns";
    let (report, _) = watch(&mut config.private_guest(), "-m memory_read_bytes", script);
    assert_eq!(report.series("system", "memory_read_bytes")[0].value, None);
    assert_eq!(report.sum("system", "memory_read_bytes"), 64e3);
}

fn counts_exactly(driver: Driver) {
    let mut guest = genoa(driver);
    // With neither, the C driver's counters are read by BPF programs.
    for mode in MODES.into_iter().chain((driver == Driver::C).then_some("")) {
        every_format_is_exact(&mut guest, driver, mode);
        intervals_add_up_through_hotplug(&mut guest, driver, mode);
    }
    a_socket_that_is_offline_at_the_start_is_a_gap(&mut guest);
}

#[test]
fn counts_exactly_on_the_rust_driver() {
    counts_exactly(Driver::Rust);
}

#[test]
fn counts_exactly_on_the_c_driver() {
    counts_exactly(Driver::C);
}

#[test]
fn ends_as_a_shell_expects() {
    let mut guest = genoa(Driver::Rust);
    let stat = "uncore stat -m l3_misses";
    for (text, status, expected) in [
        ("-- sh -c 'exit 7'", 7, "Total over"),
        ("-- sh -c 'kill -KILL $$'", 137, "Total over"),
        ("-- missing", 127, "cannot run \"missing\""),
        ("-- /etc/passwd", 126, "Permission denied"),
        (
            "-- sh -c 'kill -INT $PPID; exec sleep 999'",
            130,
            "Total over",
        ),
        ("-I 1ms -n 3 --csv | grep -c ,system, | sed s/$/!/", 0, "3!"),
        ("-o /dev/full -- true", 1, "/dev/full: No space left"),
        ("-I 1ms >/dev/full", 1, "standard output: No space left"),
        ("-I 100", 2, "needs a unit"),
        ("-m memory_byts", 2, "nearest is 'memory_bytes'"),
    ] {
        let output = guest.run(&format!("{stat} {text}"));
        assert_eq!(output.status, status, "{text}");
        assert!(output.text.contains(expected), "{text}");
    }

    let piped = guest.sh(&format!("{stat} -I 10ms --csv | head -n 1"));
    assert_eq!(piped, "time,scope,metric,value,unit,coverage\n");
    let job = "sh -c 'until grep -q unmeasured /tmp/said; do sleep 0.1; done; exit 7'";
    let piped = guest.run(&format!("{stat} -I 10ms -- {job} 2>/tmp/said | head -n 1"));
    assert_eq!(piped.status, 7);
    let closed = format!("{stat} -- sh -c 'until [ -e /tmp/gone ]; do :; done; exit 7'");
    let closed = guest.run(&format!("{closed} | (exec <&-; touch /tmp/gone)"));
    assert_eq!((closed.status, &*closed.text), (7, ""));

    let repeat = format!("{stat} -r 3 --csv -- sh -c 'read n; model inject l3-miss $n'");
    let means = guest.sh(&format!(
        "echo 64 >/tmp/n; {repeat} </tmp/n; echo 64 | {repeat}"
    ));
    assert_eq!(
        means.matches(",system,l3_misses,64,count,1.0,0.0").count(),
        2,
        "{means}"
    );

    // The command must not take the end of the measuring for that of its input.
    guest.run(&format!(
        "sleep 9 | {stat} -r 2 -- sh -c 'kill -TERM $PPID; cat; touch /tmp/truncated'"
    ));
    guest.sh("test ! -e /tmp/truncated");

    // As under nohup.
    guest.sh(&format!(
        "trap '' HUP; {stat} -- sh -c 'kill -HUP $PPID $$'"
    ));

    let totals = guest.sh(&format!(
        "{PRELUDE} touch /tmp/out; {stat} -I 100ms --csv -o /tmp/out &
         turns; model inject l3-miss 1234; turns; kill -INT $!; wait $!"
    ));
    assert!(totals.contains("Total over") && totals.contains("1,234"));
    let report = Report::from_csv(&guest.sh("cat /tmp/out"));
    assert_eq!(report.sum("system", "l3_misses"), 1234.0);
}

/// Called by the test that has such a guest anyway.
pub fn raw_events_work_on_an_unknown_model(guest: &mut Guest) {
    let refused = guest.run("uncore stat -- true");
    assert!(refused.status == 1 && refused.text.contains("has no metrics"));
    let csv = guest.sh("uncore stat --csv -e amd_l3/event=4,umask=1/ -- model inject l3-miss 9");
    assert!(csv.contains(",system,\"amd_l3/event=4,umask=1/\",9,count,1.0\n"));
}
