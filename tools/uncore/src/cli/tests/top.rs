// SPDX-License-Identifier: GPL-2.0

//! What `uncore top` shows unasked, on a mock Genoa.

use super::Bench;
use crate::cli::Command;
use crate::run::host::Host;
use crate::run::users::with_owners;
use mock_machine::{Driver, Spec};
use std::time::Duration;
use uncore_core::{Cgroup, Counter, Interval, Label, Measured, Plan, Process, Reads, TaskReads};
use uncore_core::{Owner, Sockets};

const SECOND: Duration = Duration::from_secs(1);
const NANOSECONDS: u64 = 1_000_000_000;

/// Returns what `counter` measures in a second in which socket 1 is nearly saturated.
fn busy(counter: &Counter) -> Measured {
    let by_socket = |amounts: [f64; 2]| amounts[counter.domain.socket() as usize];
    let amount = match counter.measures.quantity().unwrap().name {
        "read_bytes" => by_socket([1e9, 22e9]),
        "write_bytes" => by_socket([0.2e9, 10e9]),
        "data_slots" => by_socket([0.15e9, 4e9]),
        "memory_clocks" => 2.4e9,
        "l3_accesses" => by_socket([0.2e9, 0.6e9]),
        "l3_misses" => by_socket([0.02e9, 0.5e9]),
        "latency_nanoseconds" => by_socket([110e3, 3100e3]),
        "latency_requests" => by_socket([1e3, 10e3]),
        other => panic!("top counts {other}"),
    };
    Measured {
        count: amount as u64 / counter.factor,
        enabled: NANOSECONDS,
        running: NANOSECONDS,
        gap: 0,
    }
}

fn tasks() -> TaskReads {
    let pod_path = format!("/kubepods.slice/kubepods-pod1a.slice/crio-{:064}.scope", 7);
    let mut tasks = TaskReads::default();
    let mut add = |name: &str, cgroup, socket, mut reads: Reads| {
        reads.sockets = Sockets::only(socket, reads.bytes);
        let number = tasks.processes.len() as u64 + 1;
        let mut process = Process::default();
        process.pid = 4100 + number as u32;
        process.name = name.into();
        process.reads.insert(cgroup, reads);
        tasks.processes.insert(number, process);
    };
    let owned = |path: String, labels: &[(&str, &str)]| {
        let mut owner = Owner::of_path(&path);
        for &(name, value) in labels {
            owner.set(name, value);
        }
        Cgroup::owned_by(path, owner)
    };
    for task in 0..32 {
        let path = format!("/system.slice/slurmstepd.scope/job_850/step_0/user/task_{task}");
        let reads = Reads::new(7_812_500_000, 234_375_000);
        add("solver", owned(path, &[(Owner::USER, "ada")]), 1, reads);
    }
    let names = [
        (Owner::NAMESPACE, "shop"),
        (Owner::POD, "checkout-7d9f8b6c5-x2k4p"),
        (Owner::CONTAINER, "checkout-server"),
    ];
    let reads = Reads::new(14_000_000_000, 7_000_000_000);
    add("java", owned(pod_path, &names), 1, reads);
    let unit = owned("/system.slice/postgresql.service".into(), &[]);
    add("postgres", unit, 0, Reads::new(8_000_000_000, 0));
    for _ in 0..20 {
        add("cc1", owned("/".into(), &[]), 0, Reads::new(100_000_000, 0));
    }
    tasks.time = NANOSECONDS;
    tasks.span = NANOSECONDS;
    tasks.covered = NANOSECONDS;
    tasks.has_counted = true;
    tasks.has_remote = true;
    tasks
}

/// Returns the first screen of 80 by 24, for a run that counts tasks.
fn first_screen(line: &str) -> String {
    let caches_per_socket = 8;
    let spec = Spec {
        caches_per_socket,
        ..Spec::GENOA
    };
    let bench = Bench::on(spec.build(Driver::Module));
    let Command::Top(arguments) = bench.parse(line).command else {
        unreachable!();
    };
    let mut request = arguments.request();
    if arguments.adds_users(&request) {
        request = with_owners(&request);
    }
    let plan = Plan::new(&request, bench.host.topology().unwrap()).unwrap();
    let counters = plan.counters().into_iter();
    let events = counters.map(|counter| {
        let measured = busy(&counter);
        (counter, measured)
    });
    let mut interval = Interval::new(SECOND, SECOND, events);
    interval.tasks = request.per.iter().any(Label::is_of_tasks).then(tasks);

    let mut view = arguments.view(&plan);
    view.update(&interval, None);
    let lines = view.lines(80, 24).into_iter();
    lines
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect()
}

#[test]
fn the_first_screen_is_the_one_in_the_manual() {
    let screen = first_screen("top");
    let indent = |line: &str| format!("   {line}").trim_end().to_owned() + "\n";
    let example = String::from_iter(screen.lines().map(indent));
    let manual = include_str!("../../../../../Documentation/guide/bandwidth.rst");
    assert!(manual.contains(&example), "the manual lacks\n{example}");
}

#[test]
fn a_pod_has_its_whole_name_at_80_columns() {
    let screen = first_screen("top --per cgroup");
    for words in ["shop/checkout-7d9f8b6c5-x2k4p,", "checkout-server"] {
        assert!(screen.contains(words), "{screen}");
    }
    assert!(!screen.contains("process:") && !screen.contains("kubepods"));
}

#[test]
fn the_options_decide_what_is_added_and_what_is_folded() {
    for line in ["top --no-users", "top -m memory_bandwidth"] {
        assert!(!first_screen(line).contains("Users"), "{line}");
    }
    let screen = first_screen("top --per channel");
    assert!(
        screen.contains("solver") && screen.contains("\n0.0 "),
        "{screen}"
    );
}

#[test]
fn one_line_says_why_users_are_not_counted() {
    let bench = Bench::genoa();
    let reason = || {
        let screen = bench.screen("-I 1s");
        assert!(screen.contains("6.1 MB/s"), "{screen}");
        let line = screen.lines().find(|line| line.contains("Users")).unwrap();
        let line = line.trim_end_matches('─').to_owned();
        assert!(line.chars().count() <= 80, "{line}");
        line
    };
    let machine = &bench.host.machine;
    assert!(reason().contains("more privileges"));
    machine.write("sys/module/kvm_amd/parameters/npt", "Y\n");
    machine.write("sys/module/kvm_amd/refcnt", "0\n");
    assert!(reason().contains("more privileges"));
    machine.write("sys/module/kvm_amd/refcnt", "2\n");
    assert!(reason().contains("would take counters from KVM guests"));
    machine.write("sys/module/kvm/parameters/enable_pmu", "N\n");
    assert!(reason().contains("more privileges"));
}
