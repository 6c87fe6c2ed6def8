// SPDX-License-Identifier: GPL-2.0

//! What it costs to tell cgroups apart, and what that adds to a context switch.

use crate::spread::Spread;
use std::time::Duration;
use vm_tests::{Driver, Guest, Stats};

const TIMEOUT: Duration = Duration::from_secs(3600);
/// Round trips through a pipe on one CPU, each of which is two switches.
const TRIPS: u32 = 10_000;

/// How many cgroups have a task that wakes once a second.
const SLEEPERS: u32 = 100;

#[derive(Clone, Copy)]
struct Tool<'a> {
    command: &'a str,
    /// What it prints once it is measuring.
    pattern: &'a str,
}

const IDLE: Tool = Tool {
    command: "sh -c 'echo idle; sleep 9999'",
    pattern: "idle",
};
const UNCORE: Tool = Tool {
    command: "uncore stat --csv -I 1s -m memory_read_bytes --per cgroup",
    pattern: ",system,",
};
/// It counts the same events: fills, remote fills, cycles and instructions.
const PERF: Tool = Tool {
    command: "perf stat -a -x, -I 1000 -e r100004865,r100004065,r76,rc0 --for-each-cgroup $(cd /sys/fs/cgroup; echo c[0-9]* | tr ' ' ,)",
    pattern: ",r100004865,c1,",
};

/// The chart's exporter, which counts no work.
const EXPORT: Tool = Tool {
    command: "uncore export --per pod,namespace",
    pattern: "serving",
};

/// Returns the guest's instructions in each of three runs of `stretch`, while `tool` runs.
fn beside(guest: &mut Guest, tool: Tool, stretch: &str) -> Spread {
    let Tool { command, pattern } = tool;
    let script = format!(
        "ulimit -n 65536; setsid {command} >/tmp/said 2>&1 &
         until grep -qs -e '{pattern}' /tmp/said; do kill -0 $! || {{ cat /tmp/said; exit 1; }}; sleep 1; done
         for _ in 1 2 3; do model stats; {stretch}; done; model stats
         kill -KILL -- -$!; wait $! || true"
    );
    let output = guest.run_within(&script, TIMEOUT);
    assert_eq!(output.status, 0, "{}", output.text);
    let changes = Stats::changes(&output.text).into_iter();
    changes.map(|change| change.instructions as f64).collect()
}

pub fn run() {
    let guest = &mut crate::genoa(Driver::C).private_guest();
    guest.sh(
        "mount -t cgroup2 none /sys/fs/cgroup; echo +pids >/sys/fs/cgroup/cgroup.subtree_control",
    );
    // Two tasks in different cgroups hand a byte back and forth.
    let switching = format!(
        "mkfifo /tmp/a /tmp/b; trips() {{ taskset -c 1 bash -c \"echo \\$\\$ >/sys/fs/cgroup/$1/cgroup.procs
         for ((i = 0; i < {TRIPS}; i++)); do $2; done\" 3<>/tmp/a 4<>/tmp/b; }}
         trips c1 'read -N 1 -u 3; echo >&4' & trips c2 'echo >&3; read -N 1 -u 4'; rm /tmp/a /tmp/b"
    );
    eprintln!("instructions added to an idle second with one interval, and to a context switch");
    for cgroups in [10, 1000] {
        guest.sh(&format!("mkdir -p /sys/fs/cgroup/c{{1..{cgroups}}}"));
        // The boot and new cgroups leave work behind.
        guest.run_within("sleep 30", TIMEOUT);
        let idle = beside(guest, IDLE, "sleep 10").median;
        let switches = beside(guest, IDLE, &format!("({switching})"));
        for (name, tool) in [
            ("perf stat --for-each-cgroup", PERF),
            ("uncore stat --per cgroup", UNCORE),
        ] {
            let second = (beside(guest, tool, "sleep 10").median - idle) / 10.0;
            // With no interval due, only the switches add anything.
            let once = tool.command.replace("-I 1s", "").replace("-I 1000", "")
                + " -- sh -c 'echo begun; sleep 9999'";
            let once = Tool {
                command: &once,
                pattern: "begun",
            };
            let busy = beside(guest, once, &format!("({switching})"));
            let switch = (busy.median - switches.median) / f64::from(2 * TRIPS);
            eprintln!("{cgroups:5} cgroups  {name:30}{second:14.0}{switch:9.0}");
        }
    }

    // Twenty seconds hold one reading of the tasks.
    let added = |guest: &mut Guest| {
        beside(guest, EXPORT, "sleep 20").median - beside(guest, IDLE, "sleep 20").median
    };
    let alone = added(guest);
    guest.sh(&format!(
        "mkfifo /tmp/never; for number in {{1..{SLEEPERS}}}; do
         (echo 0 >/sys/fs/cgroup/c$number/cgroup.procs; while :; do read -t 1 || :; done) <>/tmp/never &>/dev/null &
         done"
    ));
    let each = (added(guest) - alone) / f64::from(20 * SLEEPERS);
    eprintln!("export --per pod,namespace, a cgroup whose task wakes once a second: {each:.0}");
}
