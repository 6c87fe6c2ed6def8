// SPDX-License-Identifier: GPL-2.0

//! What the commands cost that are left running, on the usual machine and on the largest.

use crate::sampling::FLIGHT;
use crate::spread::Spread;
use std::time::Duration;
use vm_tests::{Driver, Guest, Stats};

const TIMEOUT: Duration = Duration::from_secs(3600);
/// The kernel's own work differs from one minute to the next by a third of what the exporter costs.
const MINUTES: u32 = 5;
const SCRAPE: &str = "sleep 0.2; wget -qO /dev/null 127.0.0.1:9857/metrics";

struct Usage {
    /// Those of the whole guest during the stretch: the median of three.
    instructions: f64,
    /// The most memory that the command has held.
    peak_kib: u64,
}

/// Runs the shell text `stretch` three times while `command` runs.
fn beside(guest: &mut Guest, command: &str, stretch: &str) -> Usage {
    let script = format!(
        "{command} 2>/tmp/said </dev/tty1 >/dev/tty1 &
         sleep 3; for _ in 1 2 3; do model stats; {stretch}; done; model stats
         grep VmHWM /proc/$!/status || cat /tmp/said; kill -KILL $!; wait; sleep 0.5"
    );
    let output = guest.run_within(&script, TIMEOUT);
    let peak_kib = output
        .text
        .split_once("VmHWM:")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    let changes = Stats::changes(&output.text).into_iter();
    let instructions: Spread = changes.map(|change| change.instructions as f64).collect();
    Usage {
        instructions: instructions.median,
        peak_kib: peak_kib.expect(&output.text),
    }
}

pub fn run() {
    eprintln!(
        "CPUs  {:48}{:>14}{:>10}",
        "command", "instructions", "peak KiB"
    );
    for (caches, cores) in [(2, 2), (5, 8)] {
        let config = crate::genoa(Driver::Rust).with("--set", &format!("l3_per_node={caches}"));
        let guest = &mut config
            .with("--set", &format!("cores_per_l3={cores}"))
            .private_guest();
        let row = |name: &str, instructions: f64, peak_kib: u64| {
            eprintln!(
                "{:4}  {name:48}{instructions:14.0}{peak_kib:10}",
                2 * caches * cores
            );
        };
        // The boot leaves work behind.
        guest.run_within("sleep 30", TIMEOUT);
        // Each stretch also starts two programs, so each length needs an idle one of its own.
        let minutes = &format!("sleep {}", 60 * MINUTES);
        let [idle_minutes, idle] =
            [minutes, "sleep 4"].map(|stretch| beside(guest, "sleep 999", stretch).instructions);
        for (name, command) in [
            ("export", "uncore export"),
            // As in the unit and the chart, which grant no CAP_BPF.
            ("export --threads", "uncore export --threads"),
            (
                "export --threads --per pod,namespace",
                "uncore export --threads --per pod,namespace",
            ),
        ] {
            let usage = beside(guest, command, minutes);
            let instructions = (usage.instructions - idle_minutes) / f64::from(MINUTES);
            row(&format!("{name}, a minute"), instructions, usage.peak_kib);
        }
        // A refused connection costs the client about as much.
        let client = beside(
            guest,
            "sleep 999",
            &format!("for _ in 1 2 3 4 5; do {SCRAPE} || true; done"),
        );
        let scrapes = beside(
            guest,
            "uncore export",
            &format!("for _ in 1 2 3 4 5; do {SCRAPE}; done"),
        );
        let scrape = (scrapes.instructions - client.instructions) / 5.0;
        row("export, a scrape", scrape, scrapes.peak_kib);
        for (name, command) in [
            ("export --resolution 1ms", "export --resolution 1ms".into()),
            ("top --no-users", "top --no-users".into()),
            (
                "stat -I 1s --per process",
                "stat -I 1s --per process -o /dev/null".into(),
            ),
            (
                "the flight recorder at 1 ms",
                format!("record -o /tmp/data -I 1ms {FLIGHT}"),
            ),
        ] {
            let usage = beside(
                guest,
                &format!("env TERM=linux uncore {command}"),
                "sleep 4",
            );
            row(
                &format!("{name}, a second"),
                (usage.instructions - idle) / 4.0,
                usage.peak_kib,
            );
        }
    }
}
