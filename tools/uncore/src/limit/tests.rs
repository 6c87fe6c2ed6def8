// SPDX-License-Identifier: GPL-2.0

//! Caps on a mock machine's resctrl.

use super::cap::{self, Cap, Followed};
use super::listing;
use super::meter::Traffic;
use super::target::{Cgroups, Target};
use super::text::{self, Effect};
use anyhow::{Context, Result};
use mock_machine::{Driver, MockMachine, MockResctrl};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use uncore_core::source::FoundCgroups;
use uncore_os::resctrl::{Kernel, Resctrl, System};

const BATCH: &str = "uncore-limit-+batch";

/// A machine with the L3s 0, 1, 8 and 9, of two CPUs each.
struct Bench {
    machine: MockMachine,
    kernel: Arc<MockResctrl>,
    system: System,
}

impl Cgroups for Bench {
    fn top(&self) -> Option<PathBuf> {
        Some(self.kernel.cgroups())
    }

    fn find(&self, text: &str) -> Result<FoundCgroups> {
        if text == "job:7" {
            let (scope, paths) = (text.into(), vec!["/batch/etl".into(), "/web".into()]);
            return Ok(FoundCgroups { scope, paths });
        }
        let paths = ["/", "/batch/"].map(|above| format!("{above}{}", text.trim_matches('/')));
        let exists = |path: &String| self.kernel.cgroups().join(&path[1..]).is_dir();
        let scope = paths.into_iter().find(exists).context("no cgroup")?;
        let paths = vec![scope.clone()];
        Ok(FoundCgroups { scope, paths })
    }
}

impl Bench {
    fn with_no_limit(no_limit: u32) -> Self {
        let machine = mock_machine::genoa(Driver::None);
        for cpu in 4..8 {
            let file = format!("sys/devices/system/cpu/cpu{cpu}/cache/index3/id");
            machine.write(&file, (6 + cpu / 2).to_string());
        }
        let kernel = MockResctrl::new(&machine, no_limit);
        kernel.set_threads("/batch", &[10]);
        kernel.set_threads("/batch/etl", &[11, 12]);
        kernel.set_threads("/web", &[20]);
        Self {
            system: kernel.system(&machine),
            machine,
            kernel,
        }
    }

    fn new() -> Self {
        Self::with_no_limit(2048)
    }

    fn mounted() -> Self {
        let bench = Self::new();
        bench.kernel.mount_as("resctrl");
        bench
    }

    fn start<'a>(&'a self, resctrl: &'a Resctrl, text: &str, gigabytes: f64) -> Result<Cap<'a>> {
        Cap::of_target(resctrl, self, Target::find(text, self)?, gigabytes * 1e9)
    }

    /// Caps an idle target, and returns the answer.
    fn cap(&self, text: &str, gigabytes: f64) -> Result<String> {
        let resctrl = Resctrl::open(&self.system)?;
        let mut cap = self.start(&resctrl, text, gigabytes)?;
        let effect = Effect {
            before: Traffic::default(),
            after: None,
        };
        cap.apply(&effect.before)?;
        let answer = text::answer(&cap, gigabytes * 1e9, &effect, false);
        Ok(answer.replace('\n', " "))
    }

    #[track_caller]
    fn refuses(&self, text: &str, gigabytes: f64, cause: &str) {
        let groups = self.kernel.groups();
        let error = self.cap(text, gigabytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(self.kernel.groups(), groups);
    }

    fn lift(&self, text: &str) -> Result<Option<String>> {
        cap::lift(&Resctrl::open(&self.system)?, self, text)
    }

    fn list(&self) -> String {
        let resctrl = Resctrl::open(&self.system).unwrap();
        let list = text::list(&listing::caps(&resctrl, self).unwrap());
        Vec::from_iter(list.split_whitespace()).join(" ")
    }

    /// Acts as another tool would.
    fn write(&self, file: &str, line: &str) {
        let file = self.kernel.top().join(file);
        self.kernel.write(&file, &format!("{line}\n")).unwrap();
    }

    fn create(&self, group: &str) {
        self.kernel.create(&self.kernel.top().join(group)).unwrap();
    }

    fn limits(&self, group: &str) -> String {
        let schemata = self.kernel.read(&format!("{group}/schemata"));
        schemata.lines().next().unwrap().trim().into()
    }

    fn threads(&self, group: &str) -> String {
        let threads = self.kernel.read(&format!("{group}/tasks"));
        threads.replace('\n', " ")
    }

    fn is_mounted(&self) -> bool {
        self.kernel.top().join("info").exists()
    }
}

#[test]
fn a_cap_lasts_until_off_which_leaves_resctrl_as_it_was_found() {
    for (bench, was_mounted) in [(Bench::new(), false), (Bench::mounted(), true)] {
        bench.cap("batch", 50.0).unwrap();
        assert_eq!(bench.limits(BATCH), "MB:0=93;1=93;8=93;9=93");
        assert_eq!(bench.threads(BATCH), "10 11 12");
        assert!(bench.list().ends_with("/batch 50.0 GB/s 3 0 no"));

        assert!(bench.cap("/batch/", 1.0).unwrap().contains("is now capped"));
        assert_eq!(bench.kernel.groups(), [BATCH]);
        assert_eq!(bench.limits(BATCH), "MB:0=2;1=2;8=2;9=1");

        assert_eq!(bench.lift("web").unwrap(), None);
        assert_eq!(bench.lift("batch").unwrap().unwrap(), "/batch");
        assert!(bench.kernel.groups().is_empty());
        assert_eq!(bench.is_mounted(), was_mounted);
    }
}

#[test]
fn our_mount_stays_if_others_have_come_to_use_it() {
    let uses: [fn(&Bench); 3] = [
        |bench| bench.create("mon_groups/theirs"),
        |bench| bench.write("schemata", "MB:8=100"),
        |bench| bench.write("schemata", "L3:0=ff"),
    ];
    for use_it in uses {
        let bench = Bench::new();
        bench.cap("batch", 50.0).unwrap();
        use_it(&bench);
        bench.lift("batch").unwrap();
        assert!(bench.is_mounted());
    }
}

#[test]
fn the_answer_has_the_rates_before_and_after_and_the_division() {
    let bench = Bench::mounted();
    let resctrl = Resctrl::open(&bench.system).unwrap();
    let mut cap = bench.start(&resctrl, "batch", 50.0).unwrap();
    let count = |cache, count: &str| {
        bench
            .kernel
            .set_count(BATCH, cache, "mbm_total_bytes", count)
    };
    // The threads have yet to run there.
    count(0, "Unavailable");
    count(8, "Unavailable");
    let start = Instant::now();
    let mut meter = cap.meter(start);
    count(8, "180000000000");
    let before = meter.read(start + Duration::from_secs(2));
    cap.apply(&before).unwrap();
    count(8, "220000000000");
    count(1, "Unavailable");
    let after = Some(meter.read(start + Duration::from_secs(3)));
    let answer = text::answer(&cap, 50e9, &Effect { before, after }, false);
    let expected = "\
/batch is capped at 50.0 GB/s.
before    90.0 GB/s
after     at least 40.0 GB/s, since an L3 gave no count

The hardware limits each L3 apart, so the rate is divided among the machine's
4 L3s. The L3s that it was using got the most.
L3     before      limit      after
0       0 B/s   3.1 GB/s      0 B/s
1       0 B/s   3.1 GB/s          -
8   90.0 GB/s  40.7 GB/s  40.0 GB/s
9       0 B/s   3.1 GB/s      0 B/s

The cap covers 3 threads,";
    assert!(answer.starts_with(expected), "{answer}");
    assert!(answer.contains("--follow") && answer.ends_with("uncore limit /batch off\n"));

    // Another tool has the total count only reads.
    bench.write("info/L3_MON/mbm_total_bytes_config", "0=33");
    assert_eq!(meter.read(start + Duration::from_secs(4)).total(), None);
}

#[test]
fn the_rate_goes_to_the_caches_that_the_threads_can_use() {
    let bench = Bench::with_no_limit(4096);
    bench.kernel.set_affinity(20, "3-4");
    let answer = bench.cap("web", 600.0).unwrap();
    assert!(answer.contains("2 of 4 L3s"), "{answer}");
    let web = "uncore-limit-+web";
    assert_eq!(bench.limits(web), "MB:0=1;1=2234;8=2234;9=1");
    let answer = bench.cap("web", 5000.0).unwrap();
    assert!(answer.contains("nearest to 5.0 TB/s"), "{answer}");
    assert_eq!(bench.limits(web), "MB:0=1;1=4095;8=4095;9=1");
}

#[test]
fn a_cap_gives_no_thread_more_than_the_default_group_has() {
    let bench = Bench::mounted();
    bench.write("schemata", "MB:0=10");
    bench.write("schemata", "L3:9=ff");
    bench.cap("batch", 50.0).unwrap();
    let schemata = bench.kernel.read(&format!("{BATCH}/schemata"));
    assert!(schemata.contains("MB:0=10;1=121;8=121;9=120") && schemata.ends_with("9=ff"));
}

#[test]
fn what_cannot_be_done_changes_nothing() {
    let mut bench = Bench::new();
    bench.refuses("batch", 0.4, "at least 537MB/s");
    bench.refuses("/", 50.0, "the root cgroup");
    bench.kernel.set_threads("/hidden", &[0, 30]);
    bench.refuses("hidden", 50.0, "--pid=host");
    assert!(!bench.is_mounted());

    let link = bench.machine.root().join("proc/self/ns/pid");
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("pid:[4026532000]", link).unwrap();
    bench.refuses("batch", 50.0, "not mounted in this container");

    bench.kernel.mount_as("resctrl");
    for class in 1..16 {
        bench.create(&format!("COS{class}"));
    }
    bench.refuses("batch", 50.0, "no class of service left: 15 groups");
    bench.machine.remove("sys/fs/resctrl/info/MB");
    bench.refuses("batch", 50.0, "cannot limit bandwidth");
    bench.machine.remove("sys/fs/resctrl");
    bench.refuses("batch", 50.0, "this kernel has no resctrl");
    bench.system.processor.hypervisor = true;
    bench.refuses("batch", 50.0, "virtual machine");
    bench.system.processor.vendor = "GenuineIntel".into();
    bench.refuses("batch", 50.0, "only on AMD");
}

#[test]
fn caps_do_not_nest() {
    let bench = Bench::new();
    bench.cap("job:7", 50.0).unwrap();
    assert_eq!(bench.threads("uncore-limit-job:7"), "11 12 20");
    for overlapping in ["batch", "etl"] {
        bench.refuses(overlapping, 9.0, "uncore limit job:7 off");
        assert!(bench.lift(overlapping).is_err());
    }
    assert_eq!(bench.lift("job:7").unwrap().unwrap(), "job:7");
}

#[test]
fn no_thread_is_taken_from_another_tools_group() {
    let bench = Bench::mounted();
    for (group, thread) in [("BE", "10"), ("mon_groups/cadvisor-1", "11")] {
        bench.create(group);
        bench.write(&format!("{group}/tasks"), thread);
    }
    let answer = bench.cap("batch", 50.0).unwrap();
    assert_eq!(
        answer.matches("Not capped: 1 thread").count(),
        2,
        "{answer}"
    );
    assert_eq!(bench.threads(BATCH), "12");
    assert!(bench.list().contains("50.0 GB/s 1 2 no"));

    bench.machine.write("sys/fs/resctrl/BE/cpus_list", "0-1\n");
    bench.kernel.set_affinity(20, "1");
    bench.refuses("web", 50.0, "resctrl/BE, which is another tool's");

    bench.create(&format!("{BATCH}/mon_groups/late"));
    bench.lift("batch").unwrap();
    let groups = ["mon_groups/cadvisor-1", "mon_groups/late", "BE"];
    assert_eq!(bench.kernel.groups(), groups);
}

#[test]
fn following_takes_in_joiners_and_lets_leavers_go() {
    let bench = Bench::new();
    let resctrl = Resctrl::open(&bench.system).unwrap();
    let mut cap = bench.start(&resctrl, "batch", 50.0).unwrap();
    let idle = Traffic::default();
    cap.apply(&idle).unwrap();
    cap.mark_followed().unwrap();
    bench.kernel.set_threads("/batch/etl", &[12, 13]);
    assert!(bench.list().contains("50.0 GB/s 3 1 yes"));

    let busy = Traffic([(9, 12.5e9)].into());
    let lock = resctrl.lock().unwrap();
    assert_eq!(cap.follow(&busy).unwrap(), Followed::Kept);
    assert_eq!(bench.threads(BATCH), "10 11 12");
    drop(lock);
    // As after its CPUs were offline.
    bench.write(&format!("{BATCH}/schemata"), "MB:1=2048");
    assert!(bench.list().contains("no limit in some L3"));
    assert_eq!(cap.follow(&busy).unwrap(), Followed::Kept);
    assert_eq!(bench.threads(BATCH), "10 12 13");
    assert_eq!(bench.limits(BATCH), "MB:0=23;1=23;8=23;9=303");

    bench.cap("batch", 1.0).unwrap();
    assert_eq!(cap.follow(&busy).unwrap(), Followed::Changed);
    assert_eq!(cap.follow(&busy).unwrap(), Followed::Kept);
    assert_eq!(bench.limits(BATCH), "MB:0=2;1=2;8=2;9=1");
    bench.lift("batch").unwrap();
    assert_eq!(cap.follow(&busy).unwrap(), Followed::Lifted);
}

#[test]
fn the_cap_of_a_cgroup_that_has_gone_can_be_lifted() {
    let bench = Bench::mounted();
    let long = "x".repeat(240);
    bench.kernel.set_threads(&format!("/batch/{long}"), &[30]);
    for (text, given) in [("etl", "cgroup:etl"), (&long, &format!("/batch/{long}"))] {
        bench.cap(text, 50.0).unwrap();
        bench.machine.remove(&format!("sys/fs/cgroup/batch/{text}"));
        assert!(bench.list().contains("has gone"));
        assert_eq!(bench.lift("tl").unwrap(), None);
        assert!(bench.lift(given).unwrap().is_some());
        assert_eq!(bench.list(), "Nothing is capped.");
    }
}

#[test]
fn a_command_starts_under_its_cap_which_a_kill_leaves_only_while_it_runs() {
    let bench = Bench::mounted();
    let resctrl = Resctrl::open(&bench.system).unwrap();
    let cap = Cap::of_command(&resctrl, "solver", 1e9).unwrap();
    let group = format!("uncore-run-command:{}:solver", std::process::id());
    assert_eq!(bench.limits(&group), "MB:0=2;1=2;8=2;9=1");
    let start = || {
        assert_eq!(bench.threads(&group), nix::unistd::gettid().to_string());
        bench.write(&format!("{group}/tasks"), "99");
        Ok(())
    };
    cap.spawn(start).unwrap();
    assert_eq!(bench.threads(&group), "99");

    drop(cap);
    assert!(bench.list().ends_with(":solver 1.0 GB/s 1 0 no"));
    bench.write("tasks", "99");
    assert_eq!(bench.list(), "Nothing is capped.");
    assert!(bench.kernel.groups().is_empty());
}

#[test]
fn a_shell_takes_the_command_that_lifts_a_cap() {
    let command = text::off_command(r"/a\x2db's.scope");
    assert_eq!(command, r"uncore limit '/a\x2db'\''s.scope' off");
}
