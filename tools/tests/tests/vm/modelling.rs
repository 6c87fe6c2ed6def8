// SPDX-License-Identifier: GPL-2.0

//! Linux, perf and pqos get right answers from the model's core events and resctrl.

use crate::old_kernels;
use vm_tests::{Config, Driver, Guest};

/// Mounts resctrl, and makes the group `a`. `within COMMAND...` runs in that on CPU 0, and
/// `bytes EVENT` reads its count there. The first read after a count starts is `Unavailable`.
const GROUP: &str = r#"mount -t resctrl resctrl /sys/fs/resctrl; cd /sys/fs/resctrl; mkdir a
    within() { taskset -c 0 sh -c 'echo $$ >/sys/fs/resctrl/a/tasks; exec "$@"' sh "$@"; }
    bytes() { cat a/mon_data/mon_L3_00/$1 >/dev/null; cat a/mon_data/mon_L3_00/$1; }"#;

const MOVE_LINES: &str = "within model inject core-fill 1000
    within model inject core-fill 200 --remote
    within model inject core-write 30 --non-temporal
    within model inject core-write 4";

fn numbers(text: &str) -> Vec<f64> {
    let words = text.split_whitespace();
    words.map(|word| word.parse().expect(text)).collect()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found}, not {expected}"
    );
}

/// Checks a group's counts and its limit.
fn counts_and_limits(guest: &mut Guest, machine: &str) {
    let [lines, local_lines] = match machine {
        "rome" => [1200.0, 1000.0],
        "milan" => [1230.0, 1030.0],
        _ => [1234.0, 1030.0],
    };
    let said = guest.sh(&format!(
        "{GROUP}\n{MOVE_LINES}
         bytes mbm_total_bytes; bytes mbm_local_bytes; bytes llc_occupancy
         echo MB:0=8 >a/schemata; within model streamer 10GB/s --seconds 0.25; bytes mbm_total_bytes
         cd /; umount /sys/fs/resctrl"
    ));
    let [total, local, occupancy, limited] = numbers(&said)[..] else {
        panic!("{said}");
    };
    assert_eq!([total, local], [lines * 64.0, local_lines * 64.0]);
    assert!(occupancy >= 1150.0 * 64.0, "{said}");
    assert_near(limited - total, f64::from(1 << 28), 0.01);
}

#[test]
fn each_generation_counts_and_limits_a_group() {
    for machine in ["rome", "milan", "genoa", "turin"] {
        counts_and_limits(&mut Config::new(machine, Driver::Rust).guest(), machine);
    }
    let mut naples = Config::new("naples", Driver::Rust).guest();
    assert!(!naples.sh("cat /proc/filesystems").contains("resctrl"));
}

#[test]
#[ignore = "boots five guests"]
fn older_kernels_count_and_limit_a_group() {
    for (kernel, machine) in [
        ("5.10", "rome"),
        ("6.1", "milan"),
        ("6.12", "genoa"),
        ("6.12", "turin"),
    ] {
        counts_and_limits(&mut old_kernels::guest(kernel, machine), machine);
    }
    let previous = Config::new("turin", Driver::C).with("--kernel", "previous");
    counts_and_limits(&mut previous.guest(), "turin");
}

#[test]
fn zen_5_counts_writes_in_both_modes_and_runs_out_of_assignable_counters() {
    let said = Config::new("turin", Driver::Rust).guest().sh(&format!(
        "{GROUP}
         echo 0=0x4c >info/L3_MON/mbm_local_bytes_config
         {MOVE_LINES}
         bytes mbm_local_bytes; cat a/mon_data/mon_L3_01/mbm_local_bytes{{,}}
         echo 0=0x15 >info/L3_MON/mbm_local_bytes_config

         rmdir a; echo mbm_event >info/L3_MON/mbm_assign_mode; mkdir a
         echo dirty_victim_writes_all >info/L3_MON/event_configs/mbm_local_bytes/event_filter
         {MOVE_LINES}
         bytes mbm_total_bytes; bytes mbm_local_bytes
         mkdir mon_groups/{{1..16}}; cat mon_groups/16/mon_data/mon_L3_00/mbm_total_bytes
         echo default >info/L3_MON/mbm_assign_mode"
    ));
    assert_eq!(
        Vec::from_iter(said.lines()),
        [
            "2176",
            "Unavailable",
            "Unavailable",
            "78976",
            "256",
            "Unassigned"
        ]
    );
}

#[test]
fn a_context_switch_touches_no_register_until_resctrl_is_mounted() {
    let said = Config::new("genoa", Driver::Rust).guest().sh(&format!(
        "associations() {{ model stats | sed -n 's/^associations //p'; }}
         associations; model service --seconds 0.1; associations
         {GROUP}; within model service --seconds 0.1; associations"
    ));
    let counts = numbers(&said);
    assert!(
        counts[1] == counts[0] && counts[2] >= counts[1] + 90.0,
        "{said}"
    );
}

#[test]
fn perfs_metrics_find_the_work() {
    let work =
        "model inject core-work 4000000 --instructions 3000000 --memory-bound 40 --flops 90000000";
    for (machine, metric, flops) in [
        ("genoa", "backend_bound_memory", "r1f03"),
        ("turin", "backend_bound_by_memory", "r0f03"),
    ] {
        let mut guest = Config::new(machine, Driver::Rust).guest();
        let said = guest.sh(&format!("perf stat -x, -M {metric} {work} 2>&1"));
        let share = said.lines().find(|line| line.contains(metric));
        assert!(share.is_some_and(|line| line.contains(",40.0,")), "{said}");

        let said = guest.sh(&format!(
            "perf stat -x, -e cycles,instructions,{flops} {work} 2>&1 | cut -d, -f1"
        ));
        assert_eq!(numbers(&said), [4e6, 3e6, 9e7], "{machine}");
    }
}

#[test]
fn a_service_slows_beside_a_streamer_until_that_is_limited() {
    let said = Config::new("genoa", Driver::Rust).guest().sh(&format!(
        "{GROUP}
         serve() {{
             taskset -c 2 perf stat -x, -e cycles,instructions model service --seconds 0.3 2>&1 | cut -d, -f1
         }}
         serve; within model streamer 290GB/s & sleep 0.05; serve; echo MB:0=400 >a/schemata; serve"
    ));
    let counts = numbers(&said);
    assert_eq!(counts.len(), 6, "{said}");
    for (pair, ipc) in counts.chunks(2).zip([2.0, 1.22, 1.98]) {
        assert_near(pair[0], 0.9e9, 0.001);
        assert_near(pair[1] / pair[0], ipc, 0.05);
    }
}

#[test]
fn tasks_share_a_limit_and_an_injection_waits_for_it() {
    let said = Config::new("genoa", Driver::Rust).guest().sh(&format!(
        "{GROUP}; model set limit_unit=decimal; echo MB:0=8 >a/schemata
         for name in b c; do
             within perf stat -x, -o /tmp/$name -e r100004865 model streamer 9GB/s --seconds 0.5 &
         done
         wait; grep -h r100004865 /tmp/b /tmp/c | cut -d, -f1
         model time; within model inject core-fill 7812500; model time"
    ));
    let [first, second, began, ended] = numbers(&said)[..] else {
        panic!("{said}");
    };
    assert_near(first * 64.0, 0.25e9, 0.1);
    assert_near(second * 64.0, 0.25e9, 0.1);
    assert_near(ended - began, 0.5e9, 0.05);
}

#[test]
#[ignore = "streams through the cache model"]
fn the_guests_own_traffic_is_counted_and_limited() {
    let config = Config::new("genoa", Driver::Rust).with("--traffic", "guest");
    let said = config.private_guest().sh(&format!(
        "{GROUP}; echo 0=0x4c >info/L3_MON/mbm_local_bytes_config
         within model stream 128M --write; bytes mbm_local_bytes; bytes llc_occupancy
         echo MB:0=1 >a/schemata; model time; within model stream 128M; model time"
    ));
    let [written, occupancy, began, ended] = numbers(&said)[..] else {
        panic!("{said}");
    };
    assert_near(written, f64::from(128 << 20), 0.06);
    assert!(occupancy > 0.0 && occupancy <= f64::from(1 << 20), "{said}");
    assert_near(ended - began, 1e9, 0.1);
}

/// The watchdog takes a period of cycles with no timer interrupt for a lock-up.
#[test]
#[ignore = "runs for half a minute of the guest's time"]
fn the_nmi_watchdog_fires_on_a_workloads_cycles_and_finds_no_lock_up() {
    let said = Config::new("genoa", Driver::Rust).private_guest().sh(
        "sysctl -q kernel.watchdog=1 kernel.soft_watchdog=0
         taskset -c 0 model service --seconds 30 --step 50000
         awk '/NMI:/ { print $2 }' /proc/interrupts; ! dmesg | grep -i lockup",
    );
    assert!(numbers(&said)[0] >= 3.0, "{said}");
}

/// With `msr`, pqos programs the registers itself, from its own tables.
#[test]
#[ignore = "downloads pqos"]
fn pqos_reads_the_streamers_rates_and_limits_one() {
    let config = Config::new("genoa", Driver::None).with("--with", "pqos");
    let mut guest = config.private_guest();
    guest.sh("modprobe msr");
    for interface in ["msr", "os"] {
        let said = guest.sh(&format!(
            "pqos() {{ command pqos --iface={interface} \"$@\"; }}
             measure() {{ pqos -m 'all:0;all:4' -t 1 -u csv | tail -n 2 | grep -oE '(,[0-9.]+){{3}}$' | tr , ' '; }}
             taskset -c 0 model streamer 10GB/s & near=$!
             taskset -c 4 model streamer 2GB/s --remote & far=$!
             measure; {{ pqos -e mba:1=8; pqos -a core:1=0; }} >/dev/null; measure
             pqos -R >/dev/null; kill $near $far; wait"
        ));
        // Each row has KiB of occupancy, and local and remote MiB a second.
        let [near, far] = [10e9, 2e9].map(|rate| rate / f64::from(1 << 20));
        let remote = [1024.0, 0.0, far];
        let expected = [[1024.0, near, 0.0], remote, [1024.0, 1024.0, 0.0], remote];
        let found = numbers(&said);
        assert_eq!(found.len(), 3 * expected.len(), "{said}");
        for (found, [occupancy, local, remote]) in found.chunks(3).zip(expected) {
            // Remote is the total less the local count, and a streamer's step can fall between the reads.
            let is_right = (found[0] - occupancy).abs() <= occupancy / 100.0
                && (found[1] - local).abs() <= local / 100.0
                && (found[2] - remote).abs() <= (local + remote) / 100.0;
            assert!(is_right, "{interface}: {said}");
        }
    }
}
