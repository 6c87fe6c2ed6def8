// SPDX-License-Identifier: GPL-2.0

//! Adding up what tasks have read: for each process, cgroup, pod, namespace, job or owner.

use super::owner::{Owner, UNKNOWN};
use super::task_reads::{Cgroup, Process, Reads, TaskReads, OTHERS};
use super::usage::Usage;
use crate::catalogue::scope::{Label, LabelValue, Scope};
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// Each label that identifies an owner, with those that some of its cgroups can lack. A name can be
/// found later than the cgroup, and a job's user shows only in some of its cgroups.
const SHARED: [(&str, &[&str]); 3] = [
    (Owner::POD_UID, &[Owner::NAMESPACE, Owner::POD]),
    (Owner::SLUID, &[Owner::JOB]),
    (Owner::JOB, &[Owner::USER]),
];

/// A process, a cgroup, or a sum of cgroups.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct User {
    /// Which it is.
    pub scope: Scope,
    /// What holds a process or a cgroup. For a sum, its user and its heaviest process.
    pub name: Option<String>,
    /// The labels of its owner. A process has those of the cgroup in which it read most.
    pub owner: Owner,
    /// The cgroup in which it read most.
    pub cgroup: Option<Arc<Cgroup>>,
    /// What it read.
    pub reads: Reads,
    /// What resctrl has counted for it, if resctrl was used. A process has nothing.
    pub usage: Option<Usage>,
}

impl User {
    /// What stands for the name of a pod, a namespace or a job for the tasks that are in none.
    pub const NONE: &str = "(none)";

    /// Returns the bytes that it is known to have read and written.
    pub fn traffic(&self) -> u64 {
        let written = self.usage.and_then(|usage| usage.written.bytes);
        self.reads.bytes.saturating_add(written.unwrap_or(0))
    }

    /// Returns whether it stands for the light processes that were joined.
    pub fn is_joined(&self) -> bool {
        let is_others = |name: &str| name.strip_prefix("0:") == Some(OTHERS);
        matches!(self.scope.labels(), [.., (kind, LabelValue::Text(name))]
            if *kind == Label::PROCESS && is_others(name))
    }

    /// Returns whether `scope` is that of the tasks outside all pods or jobs, or not known to be in one.
    pub fn is_outside(scope: &Scope) -> bool {
        let is_text = |text: &str| [Self::NONE, UNKNOWN].contains(&text);
        matches!(scope.labels(), [.., (_, LabelValue::Text(text))] if is_text(text))
    }
}

/// For each item of [`SHARED`], an owner that has those labels, by the value that identifies it.
struct KnownOwners<'a>([HashMap<&'a str, &'a Owner>; SHARED.len()]);

impl<'a> KnownOwners<'a> {
    fn in_all(tasks: &'a TaskReads) -> Self {
        let mut known = SHARED.map(|_| HashMap::new());
        for cgroup in tasks
            .processes
            .values()
            .flat_map(|process| process.reads.keys())
        {
            for ((label, shared), owners) in SHARED.into_iter().zip(&mut known) {
                if let (Some(id), true) = (cgroup.owner.get(label), cgroup.owner.has(shared[0])) {
                    owners.insert(id, &cgroup.owner);
                }
            }
        }
        Self(known)
    }

    /// Returns `owner` with the labels that only its other cgroups have.
    fn complete(&self, owner: &'a Owner) -> Cow<'a, Owner> {
        let mut whole = Cow::Borrowed(owner);
        for ((label, shared), owners) in SHARED.into_iter().zip(&self.0) {
            if whole.has(shared[0]) {
                continue;
            }
            let known = whole.get(label).and_then(|id| owners.get(id));
            if let Some(&known) = known {
                whole.to_mut().fill_from(known, shared);
            }
        }
        whole
    }
}

/// A user, while its parts are added up.
#[derive(Default)]
struct Sum<'a> {
    reads: Reads,
    /// The part that gives it its name.
    main: Option<Part<'a>>,
    /// The paths of its cgroups, if resctrl was used.
    paths: BTreeSet<&'a str>,
}

/// What one process read in one cgroup.
struct Part<'a> {
    bytes: u64,
    process: &'a Process,
    cgroup: &'a Arc<Cgroup>,
    owner: Cow<'a, Owner>,
}

impl Part<'_> {
    /// Returns the kind and the name of the user that it belongs to in `list`.
    fn user(&self, list: &Label) -> (Label, String) {
        let process = || {
            let name = format!("{}:{}", self.process.pid, self.process.name);
            (Label::PROCESS, name)
        };
        if *list == Label::PROCESS {
            process()
        } else if *list == Label::OWNER {
            self.owner.main().unwrap_or_else(process)
        } else if *list == Label::CGROUP {
            (Label::CGROUP, self.cgroup.path.clone())
        } else {
            // A cgroup whose path was missed can be anyone's.
            let is_known = self.cgroup.path.starts_with('/') || self.cgroup.path == OTHERS;
            let otherwise = if is_known { User::NONE } else { UNKNOWN };
            let name = self.owner.name_as(list);
            (list.clone(), name.unwrap_or_else(|| otherwise.into()))
        }
    }

    /// Returns how well it can speak for a user of this `kind`. A cgroup's names only get better.
    fn rank(&self, kind: &Label) -> impl Ord + '_ {
        let is_cgroup = *kind == Label::CGROUP;
        let labels = self.cgroup.owner.labels().count();
        let is_joined = *kind != Label::PROCESS && self.process.name == OTHERS;
        let bytes = if is_cgroup || is_joined {
            0
        } else {
            self.bytes
        };
        (bytes, labels, &self.cgroup.name)
    }

    /// Returns the name and the labels that it gives to a user of this `kind`.
    fn describe(self, kind: &Label) -> (Option<String>, Owner) {
        // What many were joined into belongs to none of them.
        if *kind == Label::PROCESS && self.process.name == OTHERS
            || *kind == Label::CGROUP && self.cgroup.path == OTHERS
        {
            return Default::default();
        }
        if *kind == Label::PROCESS || *kind == Label::CGROUP {
            let name = match &self.owner {
                Cow::Borrowed(_) => self.cgroup.name.clone(),
                Cow::Owned(completed) => completed.describe(),
            };
            return (name, self.owner.into_owned());
        }
        let owner = self.owner.shared_by(kind);
        let names = [Owner::USER, Owner::GUEST_NAME].map(|label| owner.get(label));
        let process = (self.bytes > 0).then_some(&*self.process.name);
        let names = Vec::from_iter(names.into_iter().chain([process]).flatten());
        ((!names.is_empty()).then(|| names.join(", ")), owner)
    }
}

impl TaskReads {
    /// Returns a process that has read nothing in each cgroup that resctrl monitors. A cgroup has
    /// lines in the caches, and has them written back, even while it does not run.
    fn monitored_cgroups(&self) -> Process {
        let monitored = self.resctrl.iter().flat_map(|all| all.cgroups.values());
        let cgroups = monitored.filter_map(|usage| usage.cgroup.clone());
        Process {
            reads: cgroups.map(|cgroup| (cgroup, Reads::default())).collect(),
            ..Process::default()
        }
    }

    /// Returns the users that `--per` calls `list`, the heaviest first. They add up to all the reads.
    pub fn users(&self, list: &Label) -> Vec<User> {
        let known = KnownOwners::in_all(self);
        let idle = self.monitored_cgroups();
        let mut sums = BTreeMap::<(Label, String), Sum<'_>>::new();
        for process in self.processes.values().chain([&idle]) {
            for (cgroup, &reads) in &process.reads {
                let part = Part {
                    bytes: reads.bytes,
                    process,
                    cgroup,
                    owner: known.complete(&cgroup.owner),
                };
                let (kind, name) = part.user(list);
                let has_usage = self.resctrl.is_some() && kind != Label::PROCESS;
                if std::ptr::eq(process, &idle) && !has_usage {
                    continue;
                }
                let sum = sums.entry((kind.clone(), name)).or_default();
                sum.reads += reads;
                if has_usage {
                    sum.paths.insert(&cgroup.path);
                }
                let is_better = |main: &Part<'_>| part.rank(&kind) > main.rank(&kind);
                if sum.main.as_ref().is_none_or(is_better) {
                    sum.main = Some(part);
                }
            }
        }

        let above = if *list == Label::OWNER {
            Scope::only(Label::OWNER)
        } else {
            Scope::system()
        };
        let user = |((kind, value), sum): ((Label, String), Sum<'_>)| {
            let cgroup = sum.main.as_ref().map(|main| main.cgroup.clone());
            let described = sum.main.map(|main| main.describe(&kind));
            let (name, owner) = described.unwrap_or_default();
            let monitored = self.resctrl.as_ref().filter(|_| !sum.paths.is_empty());
            User {
                scope: above.with(kind, LabelValue::Text(value)),
                name,
                owner,
                cgroup,
                reads: sum.reads,
                usage: monitored.map(|monitored| monitored.sum(sum.paths.into_iter())),
            }
        };
        let mut users = Vec::from_iter(sums.into_iter().map(user));
        users.sort_by_key(|user| Reverse((user.traffic(), user.reads.work.weight())));
        users
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::task_reads::MOST_TASKS;

    fn in_pod(uid: &str, container: u64, name: Option<(&str, &str)>) -> Arc<Cgroup> {
        let path = format!("/kubepods/pod{uid}/{container:064x}");
        let mut owner = Owner::of_path(&path);
        if let Some((namespace, pod)) = name {
            owner.set(Owner::NAMESPACE, namespace);
            owner.set(Owner::POD, pod);
        }
        Cgroup::owned_by(path, owner)
    }

    fn in_job(job: u64, task: u64) -> Arc<Cgroup> {
        let path = format!("/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{task}");
        Cgroup::new(path, None)
    }

    /// Returns one process for each of `parts`, numbered from `first`.
    fn tasks(first: u64, parts: impl IntoIterator<Item = (Arc<Cgroup>, u64)>) -> TaskReads {
        let mut tasks = TaskReads::default();
        for (number, (cgroup, bytes)) in (first..).zip(parts) {
            let process = Process {
                pid: number as u32,
                name: format!("p{number}"),
                has_exited: true,
                reads: [(cgroup, Reads::new(bytes, 0))].into(),
            };
            tasks.processes.insert(number, process);
        }
        tasks
    }

    fn listed(tasks: &TaskReads, list: Label) -> Vec<String> {
        let line = |user: User| {
            let name = user.name.unwrap_or_default();
            format!("{} {} {name}", user.scope, user.reads.bytes)
        };
        tasks.users(&list).into_iter().map(line).collect()
    }

    #[test]
    fn owners_are_ranked_after_they_are_added_up() {
        let mut last = Cgroup::clone(&in_job(850, 32));
        last.owner.set(Owner::USER, "ada");
        let others = [
            (last.into(), 0),
            (Cgroup::new("/system.slice/db.service".into(), None), 60),
            (Cgroup::new("/".into(), None), 5),
            (Cgroup::new("(id 7)".into(), None), 1),
        ];
        let ranks = (0..32).map(|task| (in_job(850, task), 30));
        let tasks = tasks(1, ranks.chain(others));
        let job = "job:850 960 ada, p1";
        assert_eq!(
            listed(&tasks, Label::JOB),
            [job, "job:(none) 65 p34", "job:(unknown) 1 p36"]
        );
        let unit = "unit:db.service 60 p34";
        assert_eq!(
            listed(&tasks, Label::OWNER),
            [job, unit, "process:35:p35 5 ", "process:36:p36 1 "]
        );
    }

    #[test]
    fn a_pod_is_one_user_before_it_is_named_and_after_it_is_made_again() {
        let name = Some(("shop", "db-0"));
        let parts = [
            (in_pod("a1", 1, None), 1),
            (in_pod("a1", 1, name), 10),
            (in_pod("b2", 2, name), 100),
            (in_pod("c3", 3, Some(("shop", "web"))), 1000),
            (in_pod("d4", 4, None), 10_000),
        ];
        let tasks = tasks(1, parts);
        assert_eq!(
            listed(&tasks, Label::POD),
            [
                "pod:(unknown)/d4 10000 p5",
                "pod:shop/web 1000 p4",
                "pod:shop/db-0 111 p3"
            ]
        );
        assert_eq!(
            listed(&tasks, Label::NAMESPACE),
            ["namespace:(unknown) 10000 p5", "namespace:shop 1111 p4"]
        );
        let lightest = &listed(&tasks, Label::CGROUP)[3];
        assert!(lightest.contains(" 11 Kubernetes pod shop/db-0, "));
    }

    #[test]
    fn a_job_is_named_after_a_process_even_if_the_joined_ones_read_more() {
        let mut sum = tasks(1, (0..3000).map(|_| (in_job(850, 0), 64)));
        for process in sum.processes.values_mut() {
            (process.name, process.has_exited) = ("cc1".into(), true);
        }
        sum.join_ended();
        assert!(sum.users(&Label::PROCESS)[0].is_joined());
        let job = &sum.users(&Label::JOB)[0];
        assert_eq!(
            (job.name.as_deref(), job.reads.bytes),
            (Some("cc1"), 3000 * 64)
        );
    }

    #[test]
    fn cgroups_of_ended_processes_are_joined_within_their_owners() {
        const COUNT: u64 = 20_000;
        let mut sum = tasks(1, (1..=COUNT).map(|step| (in_job(850, step), 64)));
        for process in sum.processes.values_mut() {
            process.has_exited = true;
        }
        sum.join_ended();
        assert!(sum.size() < MOST_TASKS / 2);
        assert_eq!(sum.users(&Label::JOB)[0].reads.bytes, COUNT * 64);
    }

    #[test]
    fn sums_stay_exact_when_too_many_cgroups_come_and_go() {
        const STEP: u64 = 8192;
        let mut sum = TaskReads::default();
        let mut expected = BTreeMap::<String, u64>::new();
        for first in (1..2 * MOST_TASKS as u64).step_by(STEP as usize) {
            let mut part = |number: u64| {
                let namespace = format!("n{}", number % 5);
                let mut note = |scope| *expected.entry(scope).or_default() += number;
                if number % 2 == 0 {
                    note(format!("job:{}", number % 14));
                    return (in_job(number % 14, number), number);
                }
                // The light pods are more than can be kept apart, and the heavy ones are few.
                let pod = if number % 4 == 1 { number % 20 } else { number };
                note(format!("namespace:{namespace}"));
                if number % 4 == 1 {
                    note(format!("pod:{namespace}/{pod}"));
                }
                let pod = pod.to_string();
                (in_pod(&pod, number, Some((&namespace, &pod))), number)
            };
            sum.add(&tasks(first, (first..first + STEP).map(&mut part)));
            assert!(sum.size() <= MOST_TASKS);
        }
        let users = [Label::POD, Label::NAMESPACE, Label::JOB].map(|list| sum.users(&list));
        let found = users.iter().flatten();
        let found =
            BTreeMap::from_iter(found.map(|user| (user.scope.to_string(), user.reads.bytes)));
        for (scope, bytes) in expected {
            assert_eq!(found[&scope], bytes, "{scope}");
        }
        let cgroups = sum.users(&Label::CGROUP);
        let joined = cgroups
            .iter()
            .find(|user| user.scope.to_string() == "cgroup:(others)");
        assert_eq!(joined.unwrap().owner, Owner::default());
        let in_jobs = found.iter().filter(|(scope, _)| scope.starts_with("job:"));
        let in_jobs = in_jobs.filter(|(scope, _)| !scope.ends_with(User::NONE));
        assert_eq!(
            found["pod:(none)"],
            in_jobs.map(|(_, bytes)| bytes).sum::<u64>()
        );
    }
}
