// SPDX-License-Identifier: GPL-2.0

//! What one sample of the whole machine costs, by each tool.

use crate::spread::Spread;
use std::time::Duration;
use vm_tests::{Driver, Guest, IntervalCost, Stats};

const TIMEOUT: Duration = Duration::from_secs(1800);

/// Reads and writes on 24 channels, and accesses and misses in 4 caches.
const COUNTERS: u64 = 56;
const UMC: [&str; 2] = ["event=0xa,rdwrmask=1", "event=0xa,rdwrmask=2"];
const L3: [&str; 2] = ["event=4,umask=0xff", "event=4,umask=1"];

pub const RECORD: &str = "uncore record -f -o /tmp/data -I 10ms";
pub const FLIGHT: &str = "--last 10s --trigger 'memory_bandwidth > 300GB/s'";
const STAT: &str = "uncore stat --csv -I 10ms -m memory_bytes,l3_miss_ratio";
/// The same counters, and beside them the reads of a command.
const STAT_COMMAND: &str =
    "uncore stat --csv -I 10ms -m memory_read_bytes,memory_write_bytes,l3_miss_ratio -- sleep 1000";
/// The command's IPC has it poll at this interval, as its reads do where the fills count their trial.
const STAT_POLLED: &str = "uncore stat --csv -I 10ms -m memory_read_bytes,memory_write_bytes,\
                           l3_miss_ratio,ipc -- sleep 1000";
/// It takes no shorter interval.
const TOP: &str = "sh -c 'TERM=linux uncore top -I 50ms -m memory_bandwidth,l3_miss_ratio \
                   </dev/tty1 >/dev/tty1'";

/// Returns the guest's instructions, on all CPUs, for each sample of `counters` that `command` takes.
///
/// It looks at three stretches of the running command, and takes from each an idle one as long.
/// They are long, because the kernel's own chores vary by a few hundred thousand instructions.
/// Samples are told from the register reads, since no tool keeps quite to its interval.
pub fn instructions(guest: &mut Guest, command: &str, counters: u64) -> Spread {
    instructions_in(3.0, guest, command, counters)
}

/// Does the same with stretches of so many `seconds`, for a tool that is slow to emulate.
fn instructions_in(seconds: f64, guest: &mut Guest, command: &str, counters: u64) -> Spread {
    let script = format!(
        "stretches() {{ for _ in 1 2 3; do model stats; sleep {seconds}; done; model stats; }}
         reads() {{ model stats | {{ read -r _ count; echo $count; }}; }}
         stretches; echo =; goal=$(($(reads) + 20 * {counters}))
         setsid {command} >/tmp/said 2>&1 &
         until (($(reads) > goal)); do kill -0 $! || {{ cat /tmp/said; exit 1; }}; sleep 0.2; done
         stretches; kill -KILL -- -$!; wait; sleep 0.5"
    );
    let output = guest.run_within(&script, TIMEOUT);
    assert_eq!(output.status, 0, "{}", output.text);
    let (idle, busy) = output.text.split_once('=').unwrap();
    let idle = Stats::changes(idle).into_iter();
    let idle: Spread = idle.map(|change| change.instructions as f64).collect();
    let cost = |change: Stats| {
        (change.instructions as f64 - idle.median) * counters as f64 / change.reads as f64
    };
    Stats::changes(busy).into_iter().map(cost).collect()
}

fn perf_stat(interval: u32) -> String {
    let events = UMC.map(|event| format!("-e amd_umc/{event}/ ")).concat()
        + &L3.map(|event| format!("-e amd_l3/{event}/ ")).concat();
    format!("perf stat -a -x, -I {interval} {events}")
}

/// A group cannot span PMUs, so each needs a clock of its own.
fn clock_groups() -> String {
    let umcs = (0..24).map(|n| (format!("amd_umc_{n}"), UMC, n / 12 * 4));
    let caches = (0..4).map(|n| ("amd_l3".into(), L3, n * 2));
    let groups = umcs.chain(caches).map(|(pmu, events, cpu)| {
        let members = events
            .map(|event| format!(",{pmu}/{event},cpu={cpu}/"))
            .concat();
        format!("-e '{{cpu-clock/period=10000000,cpu={cpu}/{members}}}:S' ")
    });
    let groups = groups.collect::<Vec<_>>().concat();
    format!("perf record -a -B -N --synth=no --no-bpf-event -o /tmp/data {groups}")
}

/// Returns the instructions for each expiry of a `cpu-clock` event that has nowhere to write.
fn empty_timer(guest: &mut Guest) -> Spread {
    let stretches = "shell for _ in 1 2 3; do model stats; sleep 3; done >>/tmp/stats; model stats >>/tmp/stats";
    // perf throttles a timer by its samples since the last tick, and an idle CPU has no ticks.
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    guest.sh(&format!("cat {LIMIT} >/tmp/limit; echo 100000000 >{LIMIT}"));
    guest.check(&format!(
        "{stretches}\nopen e 1 cpu=6 sample_period=1000000\n{stretches}"
    ));
    guest.sh(&format!("cat /tmp/limit >{LIMIT}"));
    let changes = Stats::changes(&guest.sh("cat /tmp/stats"));
    let idle: Spread = changes[..3]
        .iter()
        .map(|change| change.instructions as f64)
        .collect();
    changes[4..]
        .iter()
        .map(|change| (change.instructions as f64 - idle.median) / 3000.0)
        .collect()
}

pub fn run() {
    let peers = &mut crate::genoa(Driver::C)
        .with("--with", "likwid")
        .private_guest();
    // LIKWID goes first: it takes even a stopped counter's event code for a sign of use.
    peers.sh("modprobe msr");
    let likwid = "likwid-perfctr -g MEMREAD -c 0,4 -O -t 10ms sleep 1000";
    let likwid = instructions_in(0.5, peers, likwid, 24);
    let perf = instructions(peers, &perf_stat(10), COUNTERS);
    let groups = instructions(peers, &clock_groups(), COUNTERS);
    let timer = instructions(peers, &format!("{RECORD} --source timer"), COUNTERS);
    let polled = ["off", "on"]
        .map(|mode| instructions(peers, &format!("{STAT} --threads {mode}"), COUNTERS));
    let batched = instructions(peers, STAT, COUNTERS);
    let top = instructions_in(1.0, peers, TOP, COUNTERS);
    let perf_calls = peers.calls_in_an_interval(&perf_stat(100), "umask=1/");

    let ours = &mut crate::genoa(Driver::Rust).guest();
    let mut of = |command: &str| instructions(ours, command, COUNTERS);
    let rows = [
        ("perf stat -I, C driver", perf),
        ("cpu-clock groups with :S, C driver", groups),
        ("likwid-perfctr -t, only 24 fabric counters", likwid),
        ("perf stat -I, our driver", of(&perf_stat(10))),
        ("uncore stat -I --threads off, C driver", polled[0]),
        ("uncore stat -I --threads on, C driver", polled[1]),
        ("uncore stat -I, C driver", batched),
        ("uncore top, C driver", top),
        ("uncore stat -I", of(STAT)),
        (
            "uncore stat -I -- COMMAND",
            of(&format!("{STAT} -- sleep 1000")),
        ),
        ("the same with the command's reads", of(STAT_COMMAND)),
        ("the same with its IPC too, polled", of(STAT_POLLED)),
        ("uncore record --source timer, C driver", timer),
        ("uncore record", of(RECORD)),
        (
            "uncore record --last 10s --trigger",
            of(&format!("{RECORD} {FLIGHT}")),
        ),
        (
            "uncore record --per process",
            of(&format!("{RECORD} --per process")),
        ),
    ];
    eprintln!("instructions for a sample of {COUNTERS} counters every 10 ms, and the ratio");
    for (name, cost) in rows {
        eprintln!("{name:46}{cost:>32}{:7.3}", cost.median / perf.median);
    }

    eprintln!(
        "a timer that wakes an idle CPU to do nothing: {}",
        empty_timer(ours)
    );

    let stat = "uncore stat --csv -I 100ms";
    let our_calls = ours.calls_in_an_interval(stat, ",system,l3_misses,");
    for (name, cost) in [("perf stat -I", perf_calls), ("uncore stat -I", our_calls)] {
        let IntervalCost { calls, migrations } = cost;
        eprintln!("{name}: {calls:.1} system calls and {migrations:.1} migrations an interval");
    }
}

pub fn record_at_full_rate() {
    let guest = &mut crate::genoa(Driver::Rust).guest();
    let mut record = |workload: &str| {
        let script = format!(
            "uncore record -f -o /tmp/data -- sh -c '{workload}; grep VmHWM /proc/$PPID/status'
             stat -c 'bytes %s' /tmp/data"
        );
        let output = guest.run_within(&script, TIMEOUT);
        assert_eq!(output.status, 0, "{}", output.text);
        output.text
    };
    eprint!("100,000 periods of 100 us:\n{}", record("sleep 10"));

    // 460 GB/s a socket is the peak of twelve DDR5-4800 channels.
    let bursts = "for kind in dram-read dram-write l3-miss; do for cpu in 0 4; do \
        model burst 200000 $kind 720000000 --cpu $cpu >/dev/null & done; done; wait";
    eprint!("at the channels' peak rate:\n{}", record(bursts));
}
