// SPDX-License-Identifier: GPL-2.0

//! The names behind the ids of processes and cgroups, also once those have gone.

use super::cgroups;
use super::owners::Owners;
use super::records::{Change, RecordBatch, TaskIds, NO_CGROUP, ROOT};
use crate::entry::clock::now;
use crate::entry::owner::Owner;
use crate::entry::task_reads::{Cgroup, TaskReads};
use foldhash::{HashMap, HashSet};
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use procfs::process::{all_processes, Process};
use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

/// How many more entries than twice those of the last scan bring another.
const SLACK: usize = 1024;
/// How many cgroups are kept that no scan can confirm.
const MOST_UNLISTED: usize = 16 * 1024;
/// The name for the reads of processes that had one id in the same batch.
const REUSED: &str = "(reused id)";

/// The id that perf gives every task outside our PID namespace, and the name for all of them.
const OUTSIDE_ID: u32 = 0;
const OUTSIDE: &str = "(other PID namespaces)";

struct KnownProcess {
    number: u64,
    name: String,
    has_exited: bool,
    /// `/proc` was read at this time, so earlier records are no news.
    read_at: u64,
    /// The last round that used it.
    round: u64,
}

struct KnownCgroup {
    path: String,
    /// It is named when it is first charged, since that takes a process in it.
    named: Option<Arc<Cgroup>>,
    round: u64,
}

#[derive(Default)]
pub(crate) struct Names {
    processes: HashMap<u32, KnownProcess>,
    cgroups: HashMap<u64, KnownCgroup>,
    pub(crate) owners: Owners,
    numbered: u64,
    /// How many batches have been resolved.
    round: u64,
    /// The entries that the last scan left.
    scanned: usize,
    /// Names have been missed since then, or records that may have been names.
    pub(crate) has_lost: bool,
}

/// `procfs` has the name only in `stat`, and gives all bytes that are not UTF-8 the same stand-in.
fn name_of(process: &Process) -> Option<String> {
    let mut name = Vec::new();
    process
        .open_relative("comm")
        .ok()?
        .read_to_end(&mut name)
        .ok()?;
    Some(uncore_os::text::from_bytes(name.strip_suffix(b"\n")?))
}

struct ListedProcess {
    pid: u32,
    name: String,
    read_at: u64,
}

/// The processes and cgroups that exist. Listing them takes long on a large host.
pub(crate) struct Scan {
    processes: Vec<ListedProcess>,
    cgroups: Vec<(u64, String)>,
    /// The round in which it began. What was used since then may be newer than the lists.
    round: u64,
}

impl Scan {
    /// `round` is what [`Names::begin_scan`] has just given.
    pub(crate) fn take(round: u64) -> Self {
        let mut processes = Vec::new();
        for process in all_processes().into_iter().flatten().flatten() {
            let read_at = now();
            if let Some(name) = name_of(&process) {
                let pid = process.pid as u32;
                processes.push(ListedProcess { pid, name, read_at });
            }
        }
        Self {
            processes,
            cgroups: cgroups::all(),
            round,
        }
    }
}

impl Names {
    fn add_process(&mut self, pid: u32, name: String, read_at: u64) {
        self.numbered += 1;
        let process = KnownProcess {
            number: self.numbered,
            name,
            has_exited: false,
            read_at,
            round: self.round,
        };
        self.processes.insert(pid, process);
    }

    fn process(&mut self, pid: u32) -> &mut KnownProcess {
        if !self.processes.contains_key(&pid) {
            let time = now();
            match Process::new(pid as i32).ok().as_ref().and_then(name_of) {
                Some(name) => self.add_process(pid, name, time),
                None => self.add_process(pid, "(unknown)".into(), 0),
            }
        }
        let process = self
            .processes
            .get_mut(&pid)
            .expect("it has just been added");
        process.round = self.round;
        process
    }

    fn cgroup(&mut self, id: u64, path: impl FnOnce() -> String) -> &mut KnownCgroup {
        let cgroup = self.cgroups.entry(id).or_insert_with(|| KnownCgroup {
            path: path(),
            named: None,
            round: 0,
        });
        cgroup.round = self.round;
        cgroup
    }

    /// Notes a cgroup's true path, which replaces a stand-in.
    fn locate(&mut self, id: u64, path: String) {
        let cgroup = self.cgroup(id, String::new);
        if cgroup.path != path {
            cgroup.path = path;
            cgroup.named = None;
        }
    }

    /// Returns whether enough names have piled up for a scan to weed them.
    pub(crate) fn is_crowded(&self) -> bool {
        self.processes.len() + self.cgroups.len() > 2 * self.scanned + SLACK
    }

    /// Returns the round for [`Scan::take`].
    pub(crate) fn begin_scan(&mut self) -> u64 {
        self.has_lost = false;
        self.round
    }

    /// Learns what exists, and forgets what neither exists nor has been used lately.
    pub(crate) fn learn(&mut self, scan: Scan) {
        for ListedProcess { pid, name, read_at } in scan.processes {
            if !self.processes.contains_key(&pid) {
                self.add_process(pid, String::new(), read_at);
            }
            self.process(pid).name = name;
        }
        // Where none can be listed, a path that is forgotten never comes back.
        let keeps_all = scan.cgroups.is_empty() && self.cgroups.len() < MOST_UNLISTED;
        for (id, path) in scan.cgroups {
            self.locate(id, path);
        }
        let is_recent = |round: u64| round + 1 >= scan.round;
        // `/proc` can hide other users' processes.
        let exists = |pid: u32| kill(Pid::from_raw(pid as i32), None) != Err(Errno::ESRCH);
        self.processes.retain(|&pid, process| {
            is_recent(process.round) || (!process.has_exited && exists(pid))
        });
        self.cgroups
            .retain(|_, cgroup| keeps_all || is_recent(cgroup.round));
        self.scanned = self.processes.len() + self.cgroups.len();
    }

    fn apply(&mut self, time: u64, change: Change) {
        let is_news = |pid| {
            self.processes
                .get(&pid)
                .is_none_or(|known| known.read_at < time)
        };
        match change {
            Change::Forked { pid, parent } if is_news(pid) => {
                let name = self.process(parent).name.clone();
                self.add_process(pid, name, 0);
            }
            Change::Renamed { pid, name } if is_news(pid) => self.process(pid).name = name,
            Change::Forked { .. } | Change::Renamed { .. } => {}
            Change::Exited { pid } => self.process(pid).has_exited = true,
            Change::CgroupCreated { id, path } => self.locate(id, path),
        }
    }

    /// Applies `changes` in the order of their times. Returns each id that two processes have had
    /// among them, with a number that stands for both.
    fn apply_all(&mut self, mut changes: Vec<(u64, Change)>) -> HashMap<u32, u64> {
        changes.sort_by_key(|(time, _)| *time);
        let mut exited = HashSet::default();
        let mut reused = HashMap::default();
        for (time, change) in changes {
            match change {
                // One of them would give its name to the reads of all.
                Change::Forked { pid, .. }
                | Change::Renamed { pid, .. }
                | Change::Exited { pid }
                    if pid == OUTSIDE_ID =>
                {
                    continue
                }
                Change::Exited { pid } => {
                    exited.insert(pid);
                }
                // Reads have no time, so nothing says which of the two processes they belong to.
                Change::Forked { pid, .. } if exited.contains(&pid) => {
                    self.numbered += 1;
                    reused.insert(pid, self.numbered);
                }
                _ => {}
            }
            self.apply(time, change);
        }
        reused
    }

    /// Returns the cgroup `id`, in which the process `pid` has run.
    fn named_cgroup(&mut self, id: u64, pid: u32) -> Arc<Cgroup> {
        self.has_lost |= id > ROOT && !self.cgroups.contains_key(&id);
        let known = self.cgroup(id, || match id {
            ROOT => "/".into(),
            NO_CGROUP => "(unknown)".into(),
            _ => format!("(id {id})"),
        });
        let mut cgroup = known
            .named
            .clone()
            .unwrap_or_else(|| Cgroup::owned_by(known.path.clone(), Owner::of_path(&known.path)));
        // A name can turn up later than its cgroup.
        if let Cow::Owned(owner) = self.owners.complete(&cgroup.owner, &cgroup.path, Some(pid)) {
            cgroup = Cgroup::owned_by(cgroup.path.clone(), owner);
        }
        self.cgroup(id, String::new).named = Some(cgroup.clone());
        cgroup
    }

    /// Adds `batch` to `reads`, under the names that its ids have at its end.
    pub(crate) fn resolve(&mut self, batch: RecordBatch, reads: &mut TaskReads) {
        self.round += 1;
        self.owners.expire();
        let reused = self.apply_all(batch.changes);
        self.has_lost |= batch.lost > 0;
        for (TaskIds { pid, cgroup }, amount) in batch.reads {
            let cgroup = self.named_cgroup(cgroup, pid);
            let known = self.process(pid);
            let (number, name, has_exited) = match reused.get(&pid) {
                Some(&number) => (number, REUSED, true),
                None if pid == OUTSIDE_ID => (known.number, OUTSIDE, false),
                None => (known.number, &*known.name, known.has_exited),
            };
            let process = reads.processes.entry(number).or_default();
            process.pid = pid;
            process.has_exited = has_exited;
            name.clone_into(&mut process.name);
            *process.reads.entry(cgroup).or_default() += amount;
        }
        reads.lost = reads.lost.saturating_add(batch.lost);
        reads.limit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::task_reads::Reads;
    use std::process::{Command, Stdio};

    /// Above any kernel's limit, so that `/proc` has no such process.
    const PID: u32 = 1 << 30;

    const FORKED: Change = Change::Forked {
        pid: PID,
        parent: PID + 1,
    };
    const EXITED: Change = Change::Exited { pid: PID };

    fn renamed(pid: u32, name: &str) -> Change {
        let name = name.into();
        Change::Renamed { pid, name }
    }

    /// Returns `changes` with one line that `pid` has read in `cgroup`.
    fn batch(pid: u32, cgroup: u64, changes: Vec<(u64, Change)>) -> RecordBatch {
        let reads = HashMap::from_iter([(TaskIds { pid, cgroup }, Reads::new(64, 0))]);
        RecordBatch {
            reads,
            changes,
            lost: 0,
        }
    }

    #[test]
    fn a_scan_keeps_the_bytes_of_a_name_that_is_not_utf_8() {
        let script = r"printf 'a\377' >/proc/$$/comm; echo; read _";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdin(Stdio::piped());
        let mut child = shell.stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let processes = Scan::take(0).processes;
        child.wait().unwrap();
        let listed = processes.iter().find(|process| process.pid == child.id());
        assert_eq!(listed.unwrap().name, r"a\x{ff}");
    }

    #[test]
    fn a_process_has_its_last_name_and_an_id_that_is_used_again_is_another() {
        let mut names = Names::default();
        let mut reads = TaskReads::default();
        for changes in [
            vec![(2, FORKED), (1, renamed(PID + 1, "sh"))],
            vec![(3, renamed(PID, "cc")), (4, EXITED)],
            vec![(5, FORKED)],
        ] {
            names.resolve(batch(PID, ROOT, changes), &mut reads);
        }
        let found: Vec<_> = reads
            .processes
            .values()
            .map(|process| (&*process.name, process.total().bytes, process.has_exited))
            .collect();
        assert_eq!(found, [("cc", 128, true), ("sh", 64, false)]);
    }

    /// Resolves `changes` with some reads of `PID` in `cgroup`, and returns the names that they get.
    fn charge(names: &mut Names, cgroup: u64, changes: Vec<(u64, Change)>) -> [String; 2] {
        let batch = batch(PID, cgroup, changes);
        let mut reads = TaskReads::default();
        names.resolve(batch, &mut reads);
        let process = reads.processes.into_values().next().unwrap();
        [
            process.name,
            process.reads.keys().next().unwrap().path.clone(),
        ]
    }

    #[test]
    fn a_newcomer_is_not_charged_for_the_process_whose_id_it_takes() {
        let names = &mut Names::default();
        let changes = vec![(1, EXITED), (2, FORKED), (3, renamed(PID, "sed"))];
        assert_eq!(charge(names, ROOT, changes)[0], REUSED);
        assert_eq!(charge(names, ROOT, Vec::new())[0], "sed");
    }

    #[test]
    fn no_one_program_is_blamed_for_all_outside_our_namespace() {
        let batch = batch(0, 7, vec![(1, renamed(0, "sed"))]);
        let mut reads = TaskReads::default();
        Names::default().resolve(batch, &mut reads);
        assert_eq!(reads.processes.into_values().next().unwrap().name, OUTSIDE);
    }

    #[test]
    fn a_scan_names_a_cgroup_that_was_missed_and_keeps_one_that_is_newer() {
        let names = &mut Names::default();
        assert_eq!(charge(names, 7, Vec::new())[1], "(id 7)");
        assert!(names.has_lost);
        let scan = Scan {
            processes: Vec::new(),
            cgroups: vec![(7, "/old".into())],
            round: names.begin_scan(),
        };
        let created = Change::CgroupCreated {
            id: 8,
            path: "/new".into(),
        };
        for changes in [vec![(1, created)], vec![], vec![]] {
            charge(names, ROOT, changes);
        }
        names.learn(scan);
        assert_eq!(charge(names, 7, Vec::new())[1], "/old");
        assert_eq!(charge(names, 8, Vec::new())[1], "/new");

        let unlisted = Scan {
            processes: Vec::new(),
            cgroups: Vec::new(),
            round: names.begin_scan() + 9,
        };
        names.learn(unlisted);
        assert_eq!(charge(names, 8, Vec::new())[1], "/new");
    }
}
