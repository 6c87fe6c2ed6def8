// SPDX-License-Identifier: GPL-2.0

//! The series of each list of users, and of the traffic that none of them accounts for.

use super::ranking::{Increase, Ranking};
use super::usage::UsageSeries;
use super::{label, work, Family, Labels, Page, GAP};
use std::collections::BTreeMap;
use uncore_core::analysis::{Evaluator, Row};
use uncore_core::catalogue;
use uncore_core::{Interval, Label, Owner, Reads, Selection, TaskReads, Totals};

/// The share of a scrape's reads by which tasks can be ahead, being read a moment later.
const SKEW: f64 = 0.01;

/// The series of one list of users.
struct List {
    kind: Label,
    read: Family,
    remote: Family,
    /// Its reads while it ran on each socket. Processes and cgroups are too many for that.
    by_socket: Option<Family>,
    /// The label of the series that the users beyond the heaviest share.
    rest: (&'static str, &'static str),
}

macro_rules! list {
    ($kind:ident, $name:literal, $what:literal, $rest:expr, $has_sockets:expr) => {
        List {
            kind: Label::$kind,
            read: (
                concat!($name, "_read_bytes"),
                concat!("Bytes that ", $what, " read from DRAM."),
            ),
            remote: (
                concat!($name, "_remote_read_bytes"),
                concat!("Bytes that ", $what, " read from another NUMA node."),
            ),
            by_socket: if $has_sockets {
                Some((
                    concat!($name, "_socket_read_bytes"),
                    concat!("Bytes that ", $what, " read while it ran on a socket."),
                ))
            } else {
                None
            },
            rest: $rest,
        }
    };
}

#[rustfmt::skip]
static LISTS: [List; 6] = [
    list!(PROCESS, "process", "a process", ("process", "other"), false),
    list!(CGROUP, "cgroup", "a cgroup", ("cgroup", "other"), false),
    list!(POD, "pod", "a pod", (Owner::POD, "other"), true),
    // A namespace can be called "other".
    list!(NAMESPACE, "namespace", "a namespace", (Owner::NAMESPACE, "(other)"), false),
    list!(JOB, "job", "a Slurm job", (Owner::JOB, "other"), true),
    list!(OWNER, "owner", "an owner", ("owner", "other"), true),
];

/// The labels that series have of an owner's. The first three are cAdvisor's, for a pod's sake.
const OF_OWNERS: [&str; 5] = [
    Owner::NAMESPACE,
    Owner::POD,
    Owner::CONTAINER,
    Owner::JOB,
    Owner::USER,
];

/// Returns the labels of the series of `user`, who is in the list of this `kind`.
pub(super) fn labels_of(user: &uncore_core::User, kind: &Label) -> Labels {
    let mut labels = Vec::new();
    let Some((_, value)) = user.scope.labels().last() else {
        return labels;
    };
    if *kind == Label::OWNER {
        labels.push(label(kind.name(), &user.scope));
    } else if *kind == Label::PROCESS || *kind == Label::CGROUP {
        labels.push(label(kind.name(), value));
        labels.extend(user.name.as_ref().map(|name| label("name", name)));
    }
    // A pod or a job that has no name goes by its id, so that it does not pass for none.
    let owner = &user.owner;
    let pod = owner.name_as(&Label::POD);
    let (namespace, pod) = pod.as_ref().and_then(|pod| pod.split_once('/')).unzip();
    let job = owner.name_as(&Label::JOB);
    let container = owner.get(Owner::CONTAINER).filter(|_| pod.is_some());
    let values = [
        namespace.or(owner.get(Owner::NAMESPACE)),
        pod,
        container,
        job.as_deref(),
        owner.get(Owner::USER),
    ];
    for (name, value) in OF_OWNERS.into_iter().zip(values) {
        labels.extend(value.map(|value| label(name, value)));
    }
    // Tasks that are in no pod or job have no label, and those that may be in one must differ.
    if labels.is_empty() && value.to_string() != uncore_core::User::NONE {
        let name = LISTS.iter().find(|list| list.kind == *kind);
        labels.extend(name.map(|list| label(list.rest.0, value)));
    }
    labels
}

const UNATTRIBUTED: Family = (
    "unattributed_read_bytes",
    "Bytes read that no task accounts for.",
);
const UNATTRIBUTED_WRITES: Family = (
    "unattributed_write_bytes",
    "Bytes written that no cgroup accounts for. Without --resctrl, that is all of them.",
);
const UNATTRIBUTED_BOTH: Family = (
    "unattributed_bytes",
    "Bytes that no task's reads account for, where reads and writes are counted together.",
);
const ESTIMATED: Family = (
    "task_reads_estimated",
    "1 if the reads of processes and cgroups can be too high, or else 0.",
);
const LOST: Family = (
    "lost_switches",
    "Records of context switches that were lost.",
);

impl List {
    /// Returns what `reads` add to each of a user's counters.
    fn increases(&self, reads: &Reads, has_remote: bool) -> Vec<Increase> {
        let mut all = vec![((self.read, None), reads.bytes as f64)];
        all.extend(has_remote.then_some(((self.remote, None), reads.remote_bytes as f64)));
        if let Some(family) = self.by_socket {
            let each = reads.sockets.each();
            all.extend(each.map(|(socket, bytes)| ((family, Some(socket)), bytes as f64)));
        }
        let amounts = work::amounts(&self.kind, reads);
        all.extend(amounts.map(|(family, amount)| ((family, None), amount)));
        all
    }

    /// Adds what `tasks` have read to `ranking`, and writes the series of the `most` heaviest users.
    fn write(&self, tasks: &TaskReads, ranking: &mut Ranking, most: usize, page: &mut Page) {
        let mut latest = BTreeMap::<Labels, Reads>::new();
        for mut user in tasks.users(&self.kind) {
            // The two counters are read one after the other, so the part can be a little ahead.
            user.reads.remote_bytes = user.reads.remote_bytes.min(user.reads.bytes);
            let mut scaled = user.reads;
            scaled.work = scaled.work.scaled_up();
            if user.is_joined() {
                ranking.add_to_rest(scaled);
                continue;
            }
            let labels = labels_of(&user, &self.kind);
            *latest.entry(labels.clone()).or_default() += user.reads;
            ranking.add(labels, scaled, uncore_core::User::is_outside(&user.scope));
        }
        let rest = vec![label(self.rest.0, self.rest.1)];
        let increases = |reads: &Reads| self.increases(reads, tasks.has_remote);
        for (labels, counters) in ranking.settle(most, rest, increases) {
            if let Some(latest) = latest.get(&labels) {
                work::write_ratios(page, &self.kind, &labels, latest);
            }
            for ((family, socket), total) in counters {
                let mut labels = labels.clone();
                labels.extend(socket.map(|socket| label("socket", socket)));
                page.set(family, labels, total);
            }
        }
    }
}

/// The part of one of the machine's totals that no task accounts for.
#[derive(Default)]
struct Remainder {
    /// The machine's bytes less the tasks'. The two are read a moment apart, so it can dip.
    balance: f64,
    total: f64,
}

impl Remainder {
    /// Adds the bytes since the last scrape, and returns the total unless they are unknown.
    fn add(&mut self, machine: &Row, attributed: f64) -> Option<f64> {
        let bytes = machine.value?.as_f64();
        let rest = bytes - attributed;
        let skew = SKEW * bytes;
        // Beyond the skew, the tasks' events overcount. A gap leaves out bytes that tasks have.
        if rest < -skew || machine.gap && attributed > 0.0 {
            return None;
        }
        self.balance = (self.balance + rest).max(self.total - skew);
        self.total = self.total.max(self.balance);
        Some(self.total)
    }
}

/// What the tasks have read.
pub struct Users {
    per: Vec<Label>,
    most: usize,
    /// The intervals since the last scrape.
    pending: Totals,
    rankings: [Ranking; 6],
    usage: UsageSeries,
    reads: Remainder,
    writes: Remainder,
    both: Remainder,
    lost: f64,
    gap_seconds: f64,
}

impl Users {
    /// Gives series to the `most` heaviest users of each kind in `per`.
    pub fn new(per: Vec<Label>, most: usize) -> Self {
        Self {
            per,
            most,
            pending: Totals::default(),
            rankings: Default::default(),
            usage: UsageSeries::default(),
            reads: Remainder::default(),
            writes: Remainder::default(),
            both: Remainder::default(),
            lost: 0.0,
            gap_seconds: 0.0,
        }
    }

    pub(super) fn add(&mut self, interval: &Interval) {
        self.pending.add(interval);
        if interval.tasks.is_some() {
            self.pending.join_ended_processes();
        }
    }

    pub(super) fn write(&mut self, page: &mut Page, selection: &Selection) {
        let pending = std::mem::take(&mut self.pending);
        let Some(tasks) = &pending.sum().tasks else {
            return;
        };
        let covered = if tasks.has_counted { tasks.covered } else { 0 };
        self.gap_seconds += tasks.span.saturating_sub(covered) as f64 / 1e9;
        self.lost += tasks.lost as f64;
        page.set(
            GAP,
            vec![label("quantity", "task_read_bytes")],
            self.gap_seconds,
        );
        page.set(LOST, Vec::new(), self.lost);
        let machine = |quantity| Evaluator::machine_total(pending.sum(), quantity);
        self.usage
            .write(tasks, &self.per, selection.has_resctrl_failed(), page);
        let traced = tasks.traced_writes(&self.per).unwrap_or(0) as f64;
        if let Some(bytes) = self.writes.add(&machine(&catalogue::WRITE_BYTES), traced) {
            page.set(UNATTRIBUTED_WRITES, Vec::new(), bytes);
        }
        page.set_gauge(
            ESTIMATED,
            Vec::new(),
            (selection.have_fills_failed() || tasks.doubt().is_some()).into(),
        );
        // A flat counter would read as idle.
        if covered == 0
            && tasks
                .processes
                .values()
                .all(|process| process.total().bytes == 0)
        {
            return;
        }

        work::write_coverage(page, tasks);
        for (list, ranking) in LISTS.iter().zip(&mut self.rankings) {
            if self.per.contains(&list.kind) {
                list.write(tasks, ranking, self.most, page);
            }
        }

        let processes = tasks.processes.values();
        let attributed = processes.map(|process| process.total().bytes as f64).sum();
        for (family, quantity, remainder) in [
            (UNATTRIBUTED, &catalogue::READ_BYTES, &mut self.reads),
            (UNATTRIBUTED_BOTH, &catalogue::MEMORY_BYTES, &mut self.both),
        ] {
            if let Some(bytes) = remainder.add(&machine(quantity), attributed) {
                page.set(family, Vec::new(), bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use uncore_core::{Cgroup, Process, Sockets, Work};

    /// Scrapes after process `n` has read the `n`th of `bytes`, and returns the processes' series.
    fn scrape(users: &mut Users, bytes: &[u64]) -> BTreeMap<String, f64> {
        let mut interval = Interval::default();
        let mut tasks = TaskReads::default();
        tasks.has_counted = true;
        tasks.span = 1;
        tasks.covered = 1;
        for (&bytes, pid) in bytes.iter().zip(1..) {
            let mut process = Process::default();
            process.pid = pid;
            process.reads = [(Cgroup::new("/".into(), None), Reads::new(bytes, 0))].into();
            tasks.processes.insert(pid.into(), process);
        }
        interval.tasks = Some(tasks);
        users.add(&interval);
        let mut page = Page::default();
        users.write(&mut page, &Selection::default());
        assert!(!page.counters.contains_key(&UNATTRIBUTED));
        let series = page.counters[&LISTS[0].read].iter();
        series
            .map(|(labels, &total)| (labels[0].1.clone(), total))
            .collect()
    }

    #[test]
    fn work_has_counters_and_the_ratio_since_the_last_scrape() {
        let mut users = Users::new(vec![Label::CGROUP], 1);
        let mut scrape = |work| {
            // One that works within the caches keeps its totals too.
            let mut reads = Reads::new(0, 0);
            reads.work = work;
            let mut process = Process::default();
            process.reads = [(Cgroup::new("/a".into(), None), reads)].into();
            let mut interval = Interval::default();
            let tasks = interval.tasks.insert(TaskReads::default());
            (tasks.has_counted, tasks.covered) = (true, 1);
            tasks.processes.insert(1, process);
            users.add(&interval);
            let mut page = Page::default();
            users.write(&mut page, &Selection::default());
            page.render().unwrap()
        };
        assert!(!scrape(Work::default()).contains("cycles"));
        scrape(Work::new(10, 100, 200));
        // Half of this is an estimate.
        let mut turns = Work::new(10, 100, 50);
        turns.time = 20;
        let page = scrape(turns);
        for series in [
            r#"uncore_cgroup_cycles_total{cgroup="/a"} 300.0"#,
            r#"uncore_cgroup_instructions_total{cgroup="/a"} 300.0"#,
            r#"uncore_cgroup_ipc{cgroup="/a"} 0.5"#,
            "uncore_task_work_coverage_ratio{} 0.5",
        ] {
            assert!(page.contains(series), "{series} is not in {page}");
        }
    }

    #[test]
    fn series_are_bounded_never_fall_and_lose_no_byte() {
        let mut users = Users::new(vec![Label::PROCESS], 3);
        let mut latest = BTreeMap::new();
        let mut all = 0;
        let mut seed = 1u64;
        for _ in 0..200 {
            let bytes = [(); 20].map(|()| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                1 << (seed >> 60)
            });
            all += bytes.iter().sum::<u64>();
            let series = scrape(&mut users, &bytes);
            assert_eq!(series.len(), 4);
            for (name, total) in series {
                assert!(latest.insert(name, total) <= Some(total));
            }
            assert_eq!(latest.values().sum::<f64>(), all as f64);
        }
        assert_eq!(latest.len(), 21);
    }

    #[test]
    fn owners_are_cut_after_they_are_added_up_and_have_cadvisors_labels() {
        let mut tasks = TaskReads::default();
        tasks.has_counted = true;
        let mut add = |path: String, labels: &[(&str, &str)], bytes| {
            let mut owner = Owner::of_path(&path);
            for &(name, value) in labels {
                owner.set(name, value);
            }
            let mut reads = Reads::new(bytes, 0);
            reads.sockets = Sockets::only(1, bytes);
            let number = tasks.processes.len() as u64 + 1;
            let process = tasks.processes.entry(number).or_default();
            process.reads.insert(Cgroup::owned_by(path, owner), reads);
        };
        for task in 0..32 {
            let path = format!("/slurmstepd.scope/job_850/step_0/user/task_{task}");
            add(path, &[(Owner::USER, "ada")], 30);
        }
        let names = [
            (Owner::NAMESPACE, "other"),
            (Owner::POD, "db-0"),
            (Owner::CONTAINER, "db"),
        ];
        add("/kubepods/pod1".into(), &names, 100);
        add("/kubepods/pod2".into(), &[], 50);
        add("(id 7)".into(), &[], 1);
        let mut interval = Interval::default();
        interval.tasks = Some(tasks);
        let per = vec![Label::CGROUP, Label::POD, Label::NAMESPACE, Label::JOB];
        let mut users = Users::new(per, 1);
        users.add(&interval);
        let mut page = Page::default();
        users.write(&mut page, &Selection::default());

        let mut lines = Vec::new();
        for ((name, _), series) in &page.counters {
            for (labels, value) in series {
                let labels = labels
                    .iter()
                    .map(|(name, value)| format!(" {name}={value}"));
                lines.push(format!("{name}{} {value}", String::from_iter(labels)));
            }
        }
        for line in [
            "job_read_bytes hpc_job=850 user=ada 960",
            "job_socket_read_bytes hpc_job=850 user=ada socket=1 960",
            "job_read_bytes 150",
            "job_read_bytes hpc_job=(unknown) 1",
            "job_read_bytes hpc_job=other 0",
            "pod_read_bytes namespace=other pod=db-0 100",
            "pod_read_bytes pod=(unknown) 1",
            "pod_read_bytes 960",
            "pod_read_bytes pod=other 50",
            "namespace_read_bytes namespace=other 100",
            "namespace_read_bytes namespace=(unknown) 51",
            "cgroup_read_bytes cgroup=/kubepods/pod1 name=Kubernetes pod other/db-0, container db \
             namespace=other pod=db-0 container=db 100",
        ] {
            assert!(lines.contains(&line.into()), "{line} is not in {lines:#?}");
        }
    }

    #[test]
    fn totals_go_on_rising_beyond_64_bits() {
        let mut users = Users::new(vec![Label::PROCESS], 1);
        for scrapes in 1..=8 {
            let series = scrape(&mut users, &[1 << 63, 1 << 62]);
            let lighter = f64::from(scrapes) * 2f64.powi(62);
            let expected = [("1:".into(), 2.0 * lighter), ("other".into(), lighter)];
            assert_eq!(series, expected.into());
        }
    }

    #[test]
    fn processes_that_end_between_scrapes_take_little_memory_and_lose_no_byte() {
        const COUNT: u64 = 20_000;
        let mut users = Users::new(vec![Label::PROCESS, Label::CGROUP], 2);
        let cgroups = ["/even", "/odd"].map(|path| Cgroup::new(path.into(), None));
        for first in (1..=COUNT).step_by(500) {
            let mut interval = Interval::default();
            let tasks = interval.tasks.insert(TaskReads::default());
            for number in first..first + 500 {
                let process = tasks.processes.entry(number).or_default();
                process.pid = number as u32;
                process.has_exited = true;
                let reads = Reads::new(if number <= 2 { 100 } else { 1 }, 0);
                process.reads = [(cgroups[number as usize % 2].clone(), reads)].into();
            }
            users.add(&interval);
            assert!(users.pending.sum().tasks.as_ref().unwrap().processes.len() < 2100);
        }
        let mut page = Page::default();
        users.write(&mut page, &Selection::default());
        let series = |list: &List| {
            let series = page.counters[&list.read].iter();
            Vec::from_iter(series.map(|(labels, &bytes)| (&*labels[0].1, bytes as u64)))
        };
        let (processes, half) = (
            [("1:", 100), ("2:", 100), ("other", COUNT - 2)],
            COUNT / 2 + 99,
        );
        assert_eq!(series(&LISTS[0]), processes);
        assert_eq!(
            series(&LISTS[1]),
            [("/even", half), ("/odd", half), ("other", 0)]
        );
    }

    #[test]
    fn a_heavy_user_keeps_its_series_through_a_pause() {
        let mut users = Users::new(vec![Label::PROCESS], 1);
        scrape(&mut users, &[1000, 10]);
        let expected = [("1:".into(), 1000.0), ("other".into(), 30.0)];
        assert_eq!(scrape(&mut users, &[0, 20]), expected.into());
    }
}
