// SPDX-License-Identifier: GPL-2.0

//! What each process has read from DRAM in each cgroup, and sums of that in bounded memory.

use super::owner::Owner;
use super::sockets::Sockets;
use super::usage::Monitored;
use super::work::Work;
use crate::catalogue::scope::Label;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

/// The most pairs of a process and a cgroup that a sum keeps apart.
pub(crate) const MOST_TASKS: usize = 32 * 1024;
/// How many ended processes [`TaskReads::join_ended`] keeps apart. Each takes over 2 KiB.
const MOST_ENDED: usize = 1024;

/// Returns why a task's reads are only an estimate. The sums with event 0x72 are exactly those that
/// cannot tell remote reads, and that is all that a recording says about its events.
pub(crate) fn doubt(has_remote: bool) -> Option<&'static str> {
    let reason = "a task's reads include the prefetches that another L3 served, so they can be \
                  too high";
    (!has_remote).then_some(reason)
}

/// The name of the process and of the cgroup that take in the rest, beyond [`MOST_TASKS`].
pub(crate) const OTHERS: &str = "(others)";
/// The number of that process.
const OTHERS_NUMBER: u64 = 0;

/// An amount that was read from DRAM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reads {
    /// All of it.
    pub bytes: u64,
    /// The part from another NUMA node, if [`TaskReads::has_remote`].
    pub remote_bytes: u64,
    /// Where the tasks ran.
    pub sockets: Sockets,
    /// What they executed meanwhile.
    pub work: Work,
}

impl Reads {
    /// Makes the amount.
    pub fn new(bytes: u64, remote_bytes: u64) -> Self {
        Self {
            bytes,
            remote_bytes,
            sockets: Sockets::default(),
            work: Work::default(),
        }
    }

    /// Adds bytes that were read on `socket`, if the machine has several.
    #[inline]
    pub(crate) fn add_bytes(&mut self, bytes: u64, remote_bytes: u64, socket: Option<u32>) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.remote_bytes = self.remote_bytes.saturating_add(remote_bytes);
        if let Some(socket) = socket {
            self.sockets += Sockets::only(socket, bytes);
        }
    }
}

impl AddAssign for Reads {
    fn add_assign(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.remote_bytes = self.remote_bytes.saturating_add(more.remote_bytes);
        self.sockets += more.sockets;
        self.work += more.work;
    }
}

/// A control group. Its texts are users' own.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub struct Cgroup {
    /// Its path in the hierarchy.
    pub path: String,
    /// The unit, container or virtual machine that it holds, if that is known.
    pub name: Option<String>,
    /// The same as labels.
    pub owner: Owner,
}

impl Cgroup {
    /// Makes a cgroup, which its processes share. Its owner is what its path says.
    pub fn new(path: String, name: Option<String>) -> Arc<Self> {
        let owner = Owner::of_path(&path);
        Arc::new(Self { path, name, owner })
    }

    /// Makes a cgroup that is named after its `owner`.
    pub fn owned_by(path: String, owner: Owner) -> Arc<Self> {
        let name = owner.describe();
        Arc::new(Self { path, name, owner })
    }
}

type ByCgroup = BTreeMap<Arc<Cgroup>, Reads>;

/// Moves the `most` heaviest cgroups of `reads` to `kept`. Returns the others, joined as far as they
/// share the labels that `shared` leaves them.
fn join_lightest(
    reads: ByCgroup,
    most: usize,
    kept: &mut ByCgroup,
    shared: fn(&Owner) -> Owner,
) -> ByCgroup {
    let mut cgroups = Vec::from_iter(reads);
    cgroups.sort_by_key(|(_, reads)| Reverse(reads.bytes));
    let mut joined = ByCgroup::new();
    for (rank, (cgroup, reads)) in cgroups.into_iter().enumerate() {
        if rank < most {
            *kept.entry(cgroup).or_default() += reads;
        } else {
            let rest = Cgroup {
                path: OTHERS.into(),
                name: None,
                owner: shared(&cgroup.owner),
            };
            *joined.entry(rest.into()).or_default() += reads;
        }
    }
    joined
}

/// Keeps fewer than half of [`MOST_TASKS`] apart. Cgroups are joined within their owners first, since
/// those sums must outlast any churn.
fn join_cgroups(kept: &mut ByCgroup) {
    let rest = join_lightest(std::mem::take(kept), MOST_TASKS / 8, kept, of_whole_owners);
    let rest = join_lightest(rest, MOST_TASKS / 4, kept, of_namespaces);
    for (cgroup, reads) in join_lightest(rest, MOST_TASKS / 32, kept, of_kinds) {
        *kept.entry(cgroup).or_default() += reads;
    }
}

/// Returns the labels that keep every owner's sum exact.
fn of_whole_owners(owner: &Owner) -> Owner {
    let mut shared = Owner::default();
    for kind in Owner::KINDS {
        if owner.name_as(&kind).is_some() {
            for (name, value) in owner.shared_by(&kind).labels() {
                shared.set(name, value);
            }
        }
    }
    shared
}

/// Returns the labels that keep every namespace's sum exact, and say what is in some pod or job.
fn of_namespaces(owner: &Owner) -> Owner {
    let mut shared = owner.shared_by(&Label::NAMESPACE);
    for (kind, name) in [(Label::POD, Owner::POD), (Label::JOB, Owner::JOB)] {
        if owner.name_as(&kind).is_some() {
            shared.set(name, OTHERS);
        }
    }
    shared
}

/// Returns the labels that only say what is in some pod or job.
fn of_kinds(owner: &Owner) -> Owner {
    let mut shared = of_namespaces(owner);
    if shared.has(Owner::NAMESPACE) {
        shared.set(Owner::NAMESPACE, OTHERS);
    }
    shared
}

/// A process, with all its threads.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its latest name.
    pub name: String,
    /// Whether it has ended.
    pub has_exited: bool,
    /// What it read in each cgroup in which it ran.
    pub reads: BTreeMap<Arc<Cgroup>, Reads>,
}

impl Process {
    /// Returns what it read in all cgroups.
    pub fn total(&self) -> Reads {
        let mut total = Reads::default();
        for &reads in self.reads.values() {
            total += reads;
        }
        total
    }

    fn add(&mut self, other: &Self) {
        for (cgroup, &reads) in &other.reads {
            *self.reads.entry(cgroup.clone()).or_default() += reads;
        }
    }
}

/// The processes that ran in a span of time, and what they read. Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TaskReads {
    /// When the span ended, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// Its length.
    pub span: u64,
    /// The part of it for which a CPU was followed throughout, on average.
    pub covered: u64,
    /// The records of context switches that were lost. No process is charged for their reads.
    pub lost: u64,
    /// The fill events have been seen to count. Until then, no reads are not known to be none.
    pub has_counted: bool,
    /// The processor tells remote reads from local ones.
    pub has_remote: bool,
    /// Each process by a number from 1 that, unlike its id, is never used again.
    pub processes: BTreeMap<u64, Process>,
    /// What resctrl has counted for the heaviest cgroups, if it was asked to.
    pub resctrl: Option<Monitored>,
}

impl TaskReads {
    /// Returns why the reads are only estimates, if they are.
    pub fn doubt(&self) -> Option<&'static str> {
        doubt(self.has_remote)
    }

    /// Returns whether reads were counted, so that a process that is absent has read nothing.
    pub fn is_measured(&self) -> bool {
        self.has_counted && (self.covered > 0 || !self.processes.is_empty())
    }

    /// Adds the span that follows.
    pub fn add(&mut self, next: &Self) {
        self.time = next.time;
        self.has_remote = next.has_remote;
        self.span = self.span.saturating_add(next.span);
        self.covered = self.covered.saturating_add(next.covered);
        self.lost = self.lost.saturating_add(next.lost);
        self.has_counted |= next.has_counted;
        if let Some(later) = &next.resctrl {
            self.resctrl.get_or_insert_default().add(later);
        }
        for (&number, later) in &next.processes {
            let process = self.processes.entry(number).or_default();
            process.pid = later.pid;
            process.has_exited = later.has_exited;
            process.name.clone_from(&later.name);
            process.add(later);
        }
        self.limit();
    }

    /// Returns how many pairs of a process and a cgroup it has.
    pub(crate) fn size(&self) -> usize {
        self.processes
            .values()
            .map(|process| process.reads.len())
            .sum()
    }

    /// Joins the lightest of the processes that have ended, for a reader that ranks only the heaviest.
    /// Their reads stay with their cgroups, up to half of [`MOST_TASKS`].
    pub(crate) fn join_ended(&mut self) {
        let ended = || self.processes.iter().filter(|(_, each)| each.has_exited);
        if ended().count() <= 2 * MOST_ENDED {
            return;
        }
        let weigh = |(&number, process): (&u64, &Process)| (Reverse(process.total().bytes), number);
        let mut ranked = Vec::from_iter(ended().map(weigh));
        ranked.sort_unstable();
        let mut others = self.take_others();
        for (_, number) in &ranked[MOST_ENDED..] {
            others.add(&self.processes.remove(number).unwrap_or_default());
        }
        if others.reads.len() > MOST_TASKS / 2 {
            join_cgroups(&mut others.reads);
        }
        self.processes.insert(OTHERS_NUMBER, others);
    }

    fn take_others(&mut self) -> Process {
        Process {
            name: OTHERS.into(),
            ..self.processes.remove(&OTHERS_NUMBER).unwrap_or_default()
        }
    }

    /// Joins processes to keep within [`MOST_TASKS`]: the ended and the lightest first.
    pub(crate) fn limit(&mut self) {
        if self.size() <= MOST_TASKS {
            return;
        }
        let mut others = self.take_others();
        let mut size = self.size();
        let mut numbers: Vec<u64> = self.processes.keys().copied().collect();
        numbers.sort_by_cached_key(|number| {
            let process = &self.processes[number];
            (!process.has_exited, process.total().bytes)
        });
        for number in numbers {
            if size <= MOST_TASKS / 2 {
                break;
            }
            let process = self.processes.remove(&number).unwrap_or_default();
            size -= process.reads.len();
            others.add(&process);
        }
        join_cgroups(&mut others.reads);
        self.processes.insert(OTHERS_NUMBER, others);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_many_processes_stays_bounded_and_loses_no_byte() {
        let mut sum = TaskReads::default();
        let count = 3 * MOST_TASKS as u64;
        for first in (1..=count).step_by(4096) {
            let process = |number: u64| Process {
                has_exited: number != 1,
                reads: [(Cgroup::new(number.to_string(), None), Reads::new(number, 0))].into(),
                ..Process::default()
            };
            sum.add(&TaskReads {
                processes: (first..first + 4096)
                    .map(|number| (number, process(number)))
                    .collect(),
                ..TaskReads::default()
            });
            assert!(sum.size() <= MOST_TASKS);
        }
        let bytes: u64 = sum
            .processes
            .values()
            .map(|process| process.total().bytes)
            .sum();
        assert_eq!(bytes, count * (count + 1) / 2);
        // The lightest is still running, and so keeps its row.
        assert!(sum.processes.contains_key(&1) && !sum.processes.contains_key(&2));
    }
}
