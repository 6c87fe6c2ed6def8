// SPDX-License-Identifier: GPL-2.0

//! Any source feeds any command.

use vm_tests::{Config, Driver, Guest};

/// Prints who holds the first memory controller's counters: `kernel` for the module's timers, and
/// `user` for a program that polls.
const HOLDERS: &str =
    "awk '$1 == \"amd_umc_0\" && $5 != \"free\" { print $5 }' /sys/kernel/debug/amd_uncore_rs/counters | sort -u";

fn genoa(driver: Driver) -> Guest {
    Config::new("genoa", driver).guest()
}

/// Returns the times and the values of the rows that start with `scope_and_metric`, but for zeros and blanks.
fn traffic(csv: &str, scope_and_metric: &str) -> Vec<(String, u64)> {
    let rows = csv
        .lines()
        .filter_map(|line| line.split_once(&format!(",{scope_and_metric},")));
    rows.filter_map(|(time, rest)| Some((time.into(), rest.split(',').next()?.parse().ok()?)))
        .filter(|&(_, bytes)| bytes > 0)
        .collect()
}

fn sum(csv: &str, scope_and_metric: &str) -> u64 {
    traffic(csv, scope_and_metric)
        .iter()
        .map(|(_, bytes)| bytes)
        .sum()
}

#[test]
fn a_polled_recording_has_its_traffic_its_tasks_and_its_regions() {
    let guest = &mut genoa(Driver::C);
    guest.sh(
        "uncore record --source poll -I 10ms --per process -o /tmp/r -- uncore region work \
         sh -c 'sleep 0.05; model inject core-fill 1000; model inject dram-read 500; sleep 0.05'",
    );
    let csv = guest.sh("uncore report --csv --per process /tmp/r");
    assert_eq!(sum(&csv, "system,memory_bytes"), 96_000);
    // Tasks are read a moment after the counters, so a burst can fall into different intervals.
    let csv = guest.sh("uncore report --csv -I 1min --per process /tmp/r");
    assert_eq!(sum(&csv, "unattributed,memory_read_bytes"), 32_000);
    let regions = guest.sh("uncore report --csv --regions /tmp/r");
    assert_eq!(sum(&regions, "region:work,memory_bytes"), 96_000);

    let stall = "sh -c 'kill -STOP $PPID; sleep 0.3; kill -CONT $PPID; sleep 0.2'";
    let said = guest.sh(&format!(
        "uncore record --source poll -I 100ms -f -o /tmp/r -- {stall}"
    ));
    assert!(
        said.contains(" lost") && !said.contains(" 0 lost"),
        "{said}"
    );
}

#[test]
fn stat_with_a_command_and_top_use_the_modules_timers() {
    let guest = &mut genoa(Driver::Rust);
    guest.sh(&format!("cat >/tmp/holders <<'END'\n{HOLDERS}\nEND"));
    let stat = "uncore stat -I 100ms -o /dev/null";
    assert_eq!(guest.sh(&format!("{stat} -- sh /tmp/holders")), "kernel\n");
    assert_eq!(
        guest.sh(&format!("{stat} --threads -- sh /tmp/holders")),
        "user\n"
    );
    let top = "TERM=linux uncore top --no-users -I 1s -n 2 </dev/tty1 >/dev/tty1 &
        until sh /tmp/holders | grep -q kernel; do kill -0 $!; sleep 0.1; done
        sh /tmp/holders; wait $!";
    assert_eq!(guest.sh(top), "kernel\n");
}

#[test]
fn a_commands_reads_stay_beside_the_machines_when_stat_is_held_up() {
    let csv = genoa(Driver::Rust).sh(
        "uncore stat --csv -I 20ms -o /tmp/out -- sh -c 'model inject core-fill 1; sleep 0.2
             kill -STOP $PPID; for _ in 1 2 3 4 5; do sleep 0.03; model inject core-fill 1000; done
             sleep 0.1; kill -CONT $PPID; sleep 0.2'
         cat /tmp/out",
    );
    let own = traffic(&csv, "command,memory_read_bytes");
    let all = traffic(&csv, "system,memory_read_bytes");
    assert_eq!((own.len(), all.len()), (2, 2), "{own:?} {all:?}");
    assert_eq!(own[1], all[1]);
    assert_eq!(own[1].1, 320_000);
}

/// A suspend can fall between the opening of an event and its start, and takes its CPU away and back.
#[test]
fn events_whose_cpu_left_before_they_started_are_opened_again() {
    let config = Config::new("genoa", Driver::C).with("--copy", "/usr/bin/chrt");
    let guest = &mut config.private_guest();
    guest.sh("mkfifo tick");
    for (descriptors, arguments) in [
        (10, "stat --csv -I 200ms -m l3_misses"),
        (13, "stat --csv -I 200ms -m l3_misses,l3_miss_ratio"),
        (15, "record -I 2ms -m l3_misses"),
    ] {
        // Only while the CPU has another event does the clock of such an event run.
        guest.sh(&format!(
            "rm -f out; exec 9<>tick; taskset -pc 0 $BASHPID; ./chrt -fp 1 $BASHPID
             ./chrt -o 0 uncore {arguments} -o out -- sh -c \
                 'sleep 1.5; model inject l3-miss 7 --cpu 2; sleep 0.3' & run=$!
             until open=(/proc/$run/fd/*); ((${{#open[@]}} >= {descriptors})); do
                 kill -0 $run; read -t 0.0001 -u 9 || true
             done
             kill -STOP $run; ./chrt -op 0 $BASHPID; online 0 2 3; online 1 2 3
             perf stat -C 2,3 -e cs sleep 2.5 & sleep 0.2
             kill -CONT $run; wait $run; wait"
        ));
        let is_recording = arguments.starts_with("record");
        let reader = if is_recording {
            "uncore report --csv"
        } else {
            "cat"
        };
        let csv = guest.sh(&format!("{reader} out"));
        assert_eq!(sum(&csv, "socket0,l3_misses"), 7, "{arguments}: {csv}");
    }
}
