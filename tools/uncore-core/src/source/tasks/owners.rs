// SPDX-License-Identifier: GPL-2.0

//! Finding the names that a cgroup's path leaves out. No daemon is asked.

use super::cgroups;
use super::pods::Pods;
use crate::entry::owner::Owner;
use anyhow::{bail, Result};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use uncore_os::{proc, text};

/// The most bytes that are read of a process's arguments, and the characters that a name keeps.
const MOST_READ: u64 = 64 << 10;
const MOST_CHARACTERS: usize = 80;
/// How many jobs' names are kept for their later cgroups.
const MOST_JOBS: usize = 4096;
/// How many processes of a cgroup are looked at for a name.
const MOST_PROCESSES: usize = 16;

const POD_NAMES: [&str; 3] = [Owner::NAMESPACE, Owner::POD, Owner::CONTAINER];
const JOB_NAMES: [&str; 2] = [Owner::JOB, Owner::USER];

pub(crate) struct Owners {
    /// What `proc`, `etc` and `var` are in.
    root: PathBuf,
    /// Where the cgroups are mounted.
    top: Option<PathBuf>,
    pods: Pods,
    /// The pods' directories have been looked at since [`Owners::expire`].
    are_pods_current: bool,
    /// By the number or the id in their paths.
    jobs: HashMap<String, Owner>,
    /// Their users' names, which a directory service can be slow to give.
    users: HashMap<u32, String>,
}

impl Default for Owners {
    fn default() -> Self {
        Self::below(Path::new("/"), cgroups::root())
    }
}

impl Owners {
    pub(crate) fn below(root: &Path, top: Option<PathBuf>) -> Self {
        Self {
            root: root.into(),
            top,
            pods: Pods::below(root),
            are_pods_current: false,
            jobs: HashMap::new(),
            users: HashMap::new(),
        }
    }

    /// Has the next pod that lacks a name cause another look at the directories.
    pub(crate) fn expire(&mut self) {
        self.are_pods_current = false;
    }

    /// Returns the arguments of the process `pid`. One that has gone has none.
    fn arguments(&self, pid: u32) -> String {
        let mut bytes = Vec::new();
        // `procfs` reads them without a bound, and rejects those that are not UTF-8.
        if let Ok(file) = File::open(self.root.join(format!("proc/{pid}/cmdline"))) {
            let _ = file.take(MOST_READ).read_to_end(&mut bytes);
        }
        text::from_bytes(&bytes)
    }

    /// Returns some of the processes in the cgroup at `path`.
    fn processes_in(&self, path: &Path) -> Vec<u32> {
        let read = || {
            let directory = self.top.as_ref()?.join(path.strip_prefix("/").ok()?);
            fs::read_to_string(directory.join("cgroup.procs")).ok()
        };
        let lines = read().unwrap_or_default();
        let lines = lines.lines().take(MOST_PROCESSES);
        lines.filter_map(|line| line.parse().ok()).collect()
    }

    /// Returns the number in the title of the daemon of the job's step that holds `path`.
    fn job_number(&self, path: &Path) -> Option<String> {
        let is_step = |path: &&Path| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(b"step_")
        };
        let step = path.ancestors().filter(is_step).last()?;
        let title = self.arguments(*self.processes_in(&step.join("slurm")).first()?);
        let (number, _step) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
        Some(number.parse::<u32>().ok()?.to_string())
    }

    /// Returns the user of the job that holds `path`, in which the process `pid` has run.
    fn job_user(&mut self, path: &Path, pid: Option<u32>) -> Option<String> {
        if !path.iter().any(|part| part == "user") {
            return None;
        }
        let processes = pid.into_iter().chain(self.processes_in(path));
        let statuses = processes.filter_map(|pid| proc::status(&self.root, pid));
        // Slurm's own processes are root's: a task until it starts, and those of the extern step.
        let is_extern = path.iter().any(|part| part == "step_extern");
        let statuses =
            statuses.filter(|status| status.ruid != 0 || !is_extern && status.name != "slurmstepd");
        // So is whatever the user runs with sudo.
        let user = statuses.map(|status| status.ruid).max()?;
        let name = self.users.entry(user);
        Some(
            name.or_insert_with(|| proc::user_name(&self.root, user))
                .clone(),
        )
    }

    /// Returns what is known of the job that its paths call `id`.
    fn job(&mut self, id: &str, owner: &Owner, path: &Path, pid: Option<u32>) -> Owner {
        let mut job = self.jobs.remove(id).unwrap_or_default();
        job.fill_from(owner, &JOB_NAMES);
        if !job.has(Owner::JOB) {
            if let Some(number) = self.job_number(path) {
                job.set(Owner::JOB, number);
            }
        }
        if !job.has(Owner::USER) {
            if let Some(user) = self.job_user(path, pid) {
                job.set(Owner::USER, user);
            }
        }
        if self.jobs.len() >= MOST_JOBS {
            self.jobs.clear();
        }
        self.jobs.insert(id.into(), job.clone());
        job
    }

    /// Returns `owner` with whatever names it lacks and can be found now. It is that of the cgroup at
    /// `path`, in which the process `pid` has run. A name that it has is never taken away.
    pub(crate) fn complete<'a>(
        &mut self,
        owner: &'a Owner,
        path: &str,
        pid: Option<u32>,
    ) -> Cow<'a, Owner> {
        let mut whole = Cow::Borrowed(owner);
        let mut fill = |found: &Owner, names: &[&str]| {
            if names.iter().any(|name| found.has(name) && !whole.has(name)) {
                whole.to_mut().fill_from(found, names);
            }
        };
        let lacks_container = owner.has(Owner::CONTAINER_ID) && !owner.has(Owner::CONTAINER);
        if owner.has(Owner::POD_UID) && (lacks_container || !owner.has(Owner::POD)) {
            if !std::mem::replace(&mut self.are_pods_current, true) {
                self.pods.refresh();
            }
            for found in self.pods.names_for(owner).into_iter().flatten() {
                fill(found, &POD_NAMES);
            }
        }
        if let Some(id) = owner.get(Owner::SLUID).or(owner.get(Owner::JOB)) {
            if !JOB_NAMES.iter().all(|name| owner.has(name)) {
                fill(&self.job(id, owner, Path::new(path), pid), &JOB_NAMES);
            }
        }
        if let Some(pid) = pid.filter(|_| owner.lacks_guest_name()) {
            let arguments = self.arguments(pid);
            let mut arguments = arguments.split('\0').skip_while(|&word| word != "-name");
            if let Some(name) = arguments.nth(1).and_then(|value| value.split(',').next()) {
                let name = String::from_iter(name.chars().take(MOST_CHARACTERS));
                whole.to_mut().set(Owner::GUEST_NAME, name);
            }
        }
        whole
    }

    /// Returns the owner that a user calls `text`, such as `pod:shop/db-0`, among the cgroups at
    /// `paths`. Returns `None` if `text` does not start with a kind of owner.
    pub(crate) fn find(&mut self, text: &str, paths: &[String]) -> Result<Option<FoundCgroups>> {
        let (kind, wanted) = text.split_once(':').unwrap_or_default();
        let Some(kind) = Owner::kind_named(&kind.trim().to_ascii_lowercase()) else {
            return Ok(None);
        };
        let wanted = wanted.trim();
        let mut owners = Vec::from_iter(paths.iter().map(|path| Owner::of_path(path)));
        // The first pass finds each job's number, which only its steps' cgroups show.
        for _ in 0..2 {
            for (owner, path) in owners.iter_mut().zip(paths) {
                *owner = self.complete(owner, path, None).into_owned();
            }
        }
        let mut matches = BTreeMap::<String, Vec<&String>>::new();
        for (owner, path) in owners.iter().zip(paths) {
            let is_meant = |name: &String| {
                let others = match kind.name() {
                    "pod" => &[Owner::POD, Owner::POD_UID][..],
                    "job" => &[Owner::SLUID],
                    "container" => &[Owner::CONTAINER_ID],
                    _ => &[],
                };
                let others = others.iter().filter_map(|label| owner.get(label));
                let mut names = [&**name].into_iter().chain(others);
                names.any(|name| name.eq_ignore_ascii_case(wanted))
            };
            if let Some(name) = owner.name_as(&kind).filter(is_meant) {
                matches.entry(name).or_default().push(path);
            }
        }
        if matches.contains_key(wanted) {
            matches.retain(|name, _| name == wanted);
        }

        let kind = kind.name();
        let mut matches = matches.into_iter();
        let Some((name, paths)) = matches.next() else {
            bail!("there is no {kind} {wanted:?} here; 'uncore top' lists the busy ones");
        };
        if let Some((second, _)) = matches.next() {
            bail!("{text:?} can mean {kind}:{name} or {kind}:{second}; give one of those");
        }
        let is_outermost = |path: &&String| {
            let mut above = Path::new(path).ancestors().skip(1);
            !above.any(|above| paths.iter().any(|other| Path::new(other) == above))
        };
        Ok(Some(FoundCgroups {
            scope: format!("{kind}:{name}"),
            paths: paths
                .iter()
                .copied()
                .filter(is_outermost)
                .cloned()
                .collect(),
        }))
    }
}

/// A cgroup or an owner that a user has asked for.
#[derive(Debug)]
pub struct FoundCgroups {
    /// Its path, or such a scope as `pod:shop/db-0`, for [`TaskReads::within`](crate::TaskReads::within).
    pub scope: String,
    /// Its cgroups that are below no other of its cgroups.
    pub paths: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use mock_machine::{Driver, MockMachine};

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const POD: &str = "/kubepods.slice/kubepods-pod1a2b_5e.slice";
    const JOBS: &str = "/system.slice/slurmstepd.scope";

    struct Host {
        machine: MockMachine,
        owners: Owners,
    }

    impl Host {
        fn new() -> Self {
            let machine = mock_machine::genoa(Driver::None);
            machine.write("etc/passwd", "root:x:0:0::/:\nada:x:1000:100::/:\n");
            let owners = Owners::below(machine.root(), Some(machine.root().join("cgroup")));
            Self { machine, owners }
        }

        fn start(&self, pid: u32, name: &str, user: u32) {
            let own = fs::read_to_string("/proc/self/status").unwrap();
            let line = |line: &str| match line.split(':').next() {
                Some("Name") => format!("Name:\t{name}\n"),
                Some("Uid") => format!("Uid:\t{user}\t0\t0\t0\n"),
                _ => format!("{line}\n"),
            };
            let status = String::from_iter(own.lines().map(line));
            self.machine.write(&format!("proc/{pid}/status"), status);
        }

        fn name(&mut self, path: &str, pid: u32) -> String {
            self.owners.expire();
            let owner = Owner::of_path(path);
            let owner = self.owners.complete(&owner, path, Some(pid));
            owner.describe().unwrap()
        }
    }

    #[test]
    fn a_pod_has_the_kubelets_names_once_they_appear_and_not_its_own_idea_of_them() {
        let mut host = Host::new();
        let path = format!("{POD}/cri-containerd-{ID}.scope");
        host.machine.write("proc/7/environ", "HOSTNAME=node-3\0");
        let unnamed = "Kubernetes pod 1a2b-5e, container 0123456789ab";
        assert_eq!(host.name(&path, 7), unnamed);

        let pod = "p".repeat(63);
        let logs = format!("var/log/pods/shop_{pod}_1a2b-5e/app/0.log");
        host.machine.write(&logs, "");
        let name = format!("Kubernetes pod shop/{pod}, container");
        assert_eq!(host.name(&path, 7), format!("{name} 0123456789ab"));
        for link in [format!("other-{}0", &ID[..63]), format!("my-app-{ID}")] {
            let link = format!("var/log/containers/{pod}_shop_{link}.log");
            host.machine.write(&link, "");
        }
        assert_eq!(host.name(&path, 7), format!("{name} my-app"));
    }

    #[test]
    fn a_link_that_was_cut_still_names_a_pod_whose_logs_are_elsewhere() {
        let mut host = Host::new();
        let pod = "p".repeat(220);
        let link = &format!("{pod}_shop_app-{ID}")[..251];
        host.machine
            .write(&format!("var/log/containers/{link}.log"), "");
        assert_eq!(
            host.name(&format!("{POD}/crio-{ID}.scope"), 7),
            format!("Kubernetes pod shop/{pod}, container app")
        );
    }

    #[test]
    fn a_job_has_its_user_and_never_slurms() {
        let mut host = Host::new();
        let step = |rest: &str| format!("{JOBS}/job_850/step_{rest}");
        host.start(1, "slurmstepd", 0);
        host.start(2, "sleep", 0);
        host.start(3, "solver", 1000);
        for (rest, pid) in [
            ("0/slurm", 2),
            ("0/user/task_0", 1),
            ("extern/user/task_0", 2),
        ] {
            assert_eq!(host.name(&step(rest), pid), "Slurm job 850");
        }
        assert_eq!(host.name(&step("0/user/task_0"), 3), "Slurm job 850 of ada");
        assert_eq!(host.name(&step("0/slurm"), 1), "Slurm job 850 of ada");

        // The process that was charged has gone, and another of its cgroup has no name here.
        let task = format!("{JOBS}/job_851/step_batch/user/task_0");
        host.start(4, "solver", 3_999_999);
        host.machine
            .write(&format!("cgroup{task}/cgroup.procs"), "4\n");
        assert_eq!(host.name(&task, 99), "Slurm job 851 of 3999999");
        let roots = format!("{JOBS}/job_852/step_0/user/task_0");
        assert_eq!(host.name(&roots, 2), "Slurm job 852 of root");
        let with_sudo = format!("{JOBS}/job_853/step_0/user/task_0");
        host.machine
            .write(&format!("cgroup{with_sudo}/cgroup.procs"), "2\n3\n");
        assert_eq!(host.name(&with_sudo, 2), "Slurm job 853 of ada");
    }

    #[test]
    fn titles_and_arguments_name_what_paths_do_not() {
        let mut host = Host::new();
        let job = format!("{JOBS}/sEKNKTV3WPV500");
        let daemon = format!("cgroup{job}/step_0/slurm/cgroup.procs");
        host.machine.write(&daemon, "5\n");
        host.machine
            .write("proc/5/cmdline", "slurmstepd: [850.0]\0\0");
        let paths = [job.clone(), format!("{job}/step_0/user/task_0")];
        let found = host.owners.find("job:850", &paths).unwrap().unwrap();
        assert_eq!(found.paths, [job]);
        assert_eq!(host.name(&paths[1], 9), "Slurm job 850");

        host.machine
            .write("proc/6/cmdline", "kvm\0-name\0mail,debug-threads=on\0");
        assert_eq!(
            host.name("/qemu.slice/101.scope", 6),
            "Proxmox VM 101 (mail)"
        );
    }

    #[test]
    fn an_owner_is_found_by_the_name_that_is_printed() {
        let mut host = Host::new();
        for pod in ["shop_db-0_1a2b-5e", "test_db-0_77", "shop_web_88"] {
            host.machine.write(&format!("var/log/pods/{pod}/a"), "");
        }
        let apart = format!("/system.slice/kubepods-pod1a2b_5e.slice:cri-containerd:{ID}");
        let paths = [
            POD,
            &format!("{POD}/crio-{ID}.scope"),
            &apart,
            "/kubepods/pod77",
            "/kubepods/pod88",
        ]
        .map(String::from);
        let mut find = |text| host.owners.find(text, &paths);
        let found = find(" Pod: shop/DB-0").unwrap().unwrap();
        assert_eq!(found.scope, "pod:shop/db-0");
        assert_eq!(found.paths, [POD, &apart]);
        assert_eq!(find("pod:88").unwrap().unwrap().scope, "pod:shop/web");
        assert_eq!(find("pod:web").unwrap().unwrap().scope, "pod:shop/web");
        assert_eq!(find("namespace:shop").unwrap().unwrap().paths.len(), 3);
        assert!(find("cgroup:/a").unwrap().is_none() && find(&apart).unwrap().is_none());
        for (text, cause) in [("pod:db-0", "or pod:test/db-0"), ("job:7", "no job")] {
            assert!(find(text).unwrap_err().to_string().contains(cause));
        }
    }
}
