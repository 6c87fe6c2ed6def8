// SPDX-License-Identifier: GPL-2.0

//! The chart's exporter on a node of 768 threads, in which every cgroup is busy.

use super::script::TaskScript;
use super::{get, sum_of_series, Bench, PERIODS};
use mock_machine::{Driver, Spec};
use nix::time::{clock_gettime, ClockId};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use uncore_core::{Cgroup, Owner, Process, Reads, Sockets, TaskReads};

const OPTIONS: &str = "--per pod,namespace --idle-without-counters";
/// The periods, of a second each, from one scrape to the next.
const SCRAPE_EVERY: u64 = 15;
const NAMESPACES: u64 = 100;

/// Each pod has two containers, and names as long as a deployment gives them.
fn container(number: u64) -> Arc<Cgroup> {
    let pod = number / 2;
    let path = format!(
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{pod:08x}_0000_4000_8000_\
         000000000000.slice/cri-containerd-{number:064x}.scope"
    );
    let mut owner = Owner::of_path(&path);
    owner.set(Owner::NAMESPACE, format!("team-{}", pod % NAMESPACES));
    owner.set(Owner::POD, format!("checkout-7d9c5b6f4d-{pod:05}"));
    owner.set(Owner::CONTAINER, format!("app-{}", number % 2));
    Cgroup::owned_by(path, owner)
}

/// The process in container `n` reads `n` bytes a second. Like the real source, the script adds up
/// each second's reads, and gives their sum at a scrape.
fn busy_containers(count: u64) -> TaskScript {
    let cgroups = Vec::from_iter((1..=count).map(container));
    let mut sum = TaskReads::default();
    Box::new(move |period| {
        for (number, cgroup) in (1..).zip(&cgroups) {
            let process = sum.processes.entry(number).or_insert_with(|| {
                let mut process = Process::default();
                process.pid = number as u32;
                process.name = "server".into();
                process
            });
            let mut reads = Reads::new(number, 0);
            reads.sockets = Sockets::only(number as u32 % 2, number);
            *process.reads.entry(cgroup.clone()).or_default() += reads;
        }
        sum.span += 1_000_000_000;
        sum.covered = sum.span;
        sum.has_counted = true;
        sum.has_remote = true;
        (period % SCRAPE_EVERY == 0).then(|| std::mem::take(&mut sum))
    })
}

fn node(cgroups: u64) -> Bench {
    let bench = Bench::on(Spec::TURIN_DENSE.build(Driver::Module));
    *bench.host.tasks.lock().unwrap() = Some(busy_containers(cgroups));
    bench
}

/// Scrapes so many times, and checks that each page has every byte of `cgroups` containers.
fn scrape(bench: &Bench, address: SocketAddr, scrapes: u64, cgroups: u64) {
    let mut played = PERIODS;
    for seconds in (1..=scrapes).map(|number| number * SCRAPE_EVERY) {
        bench.host.play(seconds - played);
        played = seconds;
        let page = get(address, "/metrics").unwrap();
        let bytes = seconds * cgroups * (cgroups + 1) / 2;
        for list in ["pod", "namespace"] {
            let found = sum_of_series(&page, &format!("uncore_{list}_read_bytes_total{{"));
            assert_eq!(found, bytes as f64, "{page}");
        }
    }
}

#[test]
fn a_scrape_waits_for_a_reading_that_has_the_tasks() {
    let bench = node(100);
    bench.exporting(OPTIONS, |address| {
        let page = std::thread::scope(|scope| {
            let client = scope.spawn(|| get(address, "/metrics").unwrap());
            // This only gives a wrong answer time to come.
            std::thread::sleep(Duration::from_millis(200));
            bench.host.play(SCRAPE_EVERY - PERIODS);
            client.join().unwrap()
        });
        let bytes = sum_of_series(&page, "uncore_pod_read_bytes_total{");
        assert_eq!(bytes, (SCRAPE_EVERY * 5050) as f64, "{page}");
    });
}

#[test]
fn the_pods_beyond_the_heaviest_lose_no_byte() {
    let bench = node(100);
    bench.exporting(OPTIONS, |address| scrape(&bench, address, 3, 100));
}

#[test]
#[ignore = "a benchmark, which 'make bench' runs"]
fn benchmark() {
    const CGROUPS: u64 = 5000;
    const SCRAPES: u64 = 240;
    let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    let bench = node(CGROUPS);
    let spent = bench.exporting(OPTIONS, |address| {
        let start = cpu_time();
        scrape(&bench, address, SCRAPES, CGROUPS);
        cpu_time() - start
    });
    let percent = 100.0 * spent.as_secs_f64() / (SCRAPES * SCRAPE_EVERY) as f64;
    let status = uncore_os::proc::status(Path::new("/"), "self").unwrap();
    let peak = status.vmhwm.unwrap() as f64 / 1024.0;
    eprintln!("export {OPTIONS}, {CGROUPS} cgroups: {percent:.2}% of a CPU, {peak:.1} MiB");
}
