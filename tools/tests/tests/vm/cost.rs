// SPDX-License-Identifier: GPL-2.0

//! What monitoring costs in things that can be counted exactly. `make bench` has the rest.

use crate::events::*;
use vm_tests::{Config, Driver, Guest};

fn genoa(driver: Driver) -> Guest {
    Config::new("genoa", driver).guest()
}

#[test]
fn a_read_is_one_register_access_and_a_cycle_four() {
    for driver in [Driver::C, Driver::Rust] {
        let mut guest = genoa(driver);
        for Event { open, .. } in [DF, L3, UMC] {
            assert_eq!(guest.register_accesses(open, "read e"), 1.0);
            assert_eq!(guest.register_accesses(open, "disable e\nenable e"), 4.0);
        }
    }
}

#[test]
fn a_register_that_another_program_has_written_is_read_afresh() {
    let scribble = r"shell modprobe msr; printf '\x09\0\0\0\0\0\0\0' |
        dd of=/dev/cpu/0/msr bs=8 oflag=seek_bytes seek=$((0xc0010231)) conv=notrunc; rmmod msr";
    let open = L3.open;
    let scribble = scribble.replace('\n', "");
    genoa(Driver::Rust).check(&format!(
        "open e {open}\ninject l3-miss 500\nclose e\n{scribble}
         open e {open}\ninject l3-miss 3\nread e => 3"
    ));
}

#[test]
fn a_socket_reads_its_fabric_and_controllers_with_no_cross_cpu_call() {
    for (driver, calls) in [(Driver::C, 1.0), (Driver::Rust, 0.0)] {
        let mut guest = genoa(driver);
        for Event { open, .. } in [DF, UMC] {
            assert_eq!(guest.calls_to_read(open, 3), calls);
            assert_eq!(guest.calls_to_read(open, 4), 1.0, "from the other socket");
        }
        assert_eq!(guest.calls_to_read(L3.open, 3), 1.0, "from another cache");
    }
}

#[test]
fn a_socket_of_several_nodes_reads_each_on_its_own() {
    let mut guest = Config::new("naples", Driver::Rust).guest();
    assert_eq!(guest.calls_to_read("amd_df config=0x3807", 2), 1.0);
}

#[test]
fn no_timer_runs_once_the_last_event_is_closed() {
    let mut guest = genoa(Driver::Rust);
    guest.sh("rmmod amd_uncore_rs; modprobe amd_uncore_rs update_interval=5");
    assert_ne!(guest.interrupted_cpus("uncore stat -I 100ms -n 2").len(), 0);
    guest.sh("until [ $(cat /sys/module/amd_uncore_rs/refcnt) = 0 ]; do sleep 0.1; done");
    assert_eq!(guest.interrupted_cpus("sleep 0.5").len(), 0);
    guest.sh("rmmod amd_uncore_rs");
}

#[test]
fn stat_makes_two_system_calls_an_interval() {
    let mut guest = genoa(Driver::Rust);
    let mut calls = |options| {
        let command = format!("taskset -c 1 uncore stat --csv -I 100ms {options}");
        guest
            .calls_in_an_interval(&command, ",system,l3_misses,")
            .calls
    };
    // The trace can begin and end within an interval, which shifts the mean of 20 a little.
    assert_eq!(calls("").round(), 2.0);
    assert!(calls("--threads off") > 50.0);
}

#[test]
fn polling_takes_a_system_call_for_each_cpu_that_has_counters() {
    let mut guest = genoa(Driver::C);
    let command = "taskset -c 1 uncore stat --csv -I 100ms";
    let cost = guest.calls_in_an_interval(command, ",system,l3_misses,");
    // Besides those four, it waits, fetches the counts, lists the CPUs and writes.
    assert_eq!(cost.calls.round(), 8.0);
}

#[test]
fn an_exporter_interrupts_the_cpus_without_counters_only_for_a_scrape() {
    let mut guest = genoa(Driver::Rust);
    let scrape = "wget -qO /tmp/page 127.0.0.1:9857/metrics";
    let text = guest.sh(&format!(
        "cd /sys/kernel/tracing; uncore export --per process 2>/dev/null &
         until {scrape} 2>/dev/null; do kill -0 $!; sleep 0.1; done
         calls() {{
             : >trace; echo csd:csd_queue_cpu >set_event; \"$@\"; : >set_event
             grep -c ': cpu=[357] .*func=__perf_event_read ' trace || true; : >trace
         }}
         calls sleep 5; taskset -c 1 model inject core-fill 1000; calls {scrape}
         grep -c '^uncore_process_read_bytes_total.*:model.* 64000' /tmp/page; kill $!"
    ));
    let counts = Vec::from_iter(text.lines());
    assert!(matches!(counts[..], ["0", "2" | "3", "1"]), "{text}");
}

/// For a guest in which CPUs 2, 4 and 5 are isolated. The last two are all of their cache.
pub fn isolated_cpus_are_spared(guest: &mut Guest) {
    let owners = "cd /sys/bus/event_source/devices; cat amd_{df,l3}/cpumask";
    assert_eq!(guest.sh(owners), "0,6\n0,3-4,6\n");
    let cpus = guest.interrupted_cpus(
        "uncore stat -I 100ms -n 2; uncore stat -- true; uncore record -I 1ms -o /tmp/r -- true",
    );
    let is_hit = |cpu| cpus.contains(&cpu);
    assert_eq!([2, 3, 4, 5].map(is_hit), [false, true, true, false]);

    // An isolated CPU stands in, but only until another returns.
    let set = |state| format!("shell online {state} 3");
    let leave = set(0);
    let come = set(1);
    let inject = "inject l3-miss 4 --cpu 2";
    guest.check(&format!(
        "open e amd_l3 config=0x104 cpu=3\n{leave}\n{inject}\n{come}\n{inject}\nread e => 8"
    ));
    assert_eq!(guest.sh(owners), "0,6\n0,3-4,6\n");
}
