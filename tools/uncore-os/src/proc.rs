// SPDX-License-Identifier: GPL-2.0

//! Reading `/proc`, below the root of a machine's files.

use crate::{sysfs, text};
use procfs::process::Status;
use procfs::{FromRead, Meminfo, ProcessCGroups};
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The capabilities that let a process count, as bits of [`Status::capeff`].
pub const CAP_SYS_ADMIN: u64 = 1 << 21;
pub const CAP_PERFMON: u64 = 1 << 38;
/// The one that lets it load BPF programs.
pub const CAP_BPF: u64 = 1 << 39;

/// What the kernel calls the machine and itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub host: String,
    pub release: String,
}

impl Names {
    /// Reads the names. A service or a container can hide `/proc/sys`, and then `uname` gives them.
    pub fn read(root: &Path) -> Self {
        let read = |name: &str| {
            let line = fs::read(root.join("proc/sys/kernel").join(name)).ok()?;
            Some(text::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line)))
        };
        match (read("hostname"), read("osrelease")) {
            (Some(host), Some(release)) => Self { host, release },
            _ if root == Path::new("/") => Self::from_uname().unwrap_or_default(),
            _ => Self::default(),
        }
    }

    fn from_uname() -> Option<Self> {
        let system = nix::sys::utsname::uname().ok()?;
        Some(Self {
            host: text::from_bytes(system.nodename().as_encoded_bytes()),
            release: text::from_bytes(system.release().as_encoded_bytes()),
        })
    }
}

/// Reads the amounts of memory, in bytes.
pub fn meminfo(root: &Path) -> Option<Meminfo> {
    Meminfo::from_file(root.join("proc/meminfo")).ok()
}

/// Returns how many bytes we can take without swapping or being killed, if that is known.
pub fn available_memory(root: &Path) -> Option<u64> {
    let available = meminfo(root).and_then(|memory| memory.mem_available);
    let cgroup = own_cgroup(root).unwrap_or_default();
    let limits = Path::new(&cgroup).ancestors().filter_map(|cgroup| {
        let limit = root.join("sys/fs/cgroup").join(cgroup).join("memory.max");
        sysfs::read(&limit).ok()?.parse().ok()
    });
    limits.chain(available).min()
}

/// Returns the path of our cgroup from the root of the unified hierarchy.
fn own_cgroup(root: &Path) -> Option<String> {
    let cgroups = ProcessCGroups::from_file(root.join("proc/self/cgroup")).ok()?;
    let unified = cgroups.0.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
    Some(unified.pathname.strip_prefix('/')?.into())
}

/// Reads the status of a `process`, which is a number or `self`.
pub fn status(root: &Path, process: impl Display) -> Option<Status> {
    let bytes = fs::read(root.join(format!("proc/{process}/status"))).ok()?;
    // The parser takes only UTF-8, which the name of a process need not be.
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// Returns the name of the user `id`, or else its number.
pub fn user_name(root: &Path, id: u32) -> String {
    let number = id.to_string();
    let accounts = text::from_bytes(&fs::read(root.join("etc/passwd")).unwrap_or_default());
    let local = accounts.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == number).then(|| name.to_owned())
    });
    // A cluster's users come from a directory service, whose libraries would crash a static program.
    let from_service = || {
        // SAFETY: `getauxval` takes no pointers.
        let has_loader = unsafe { nix::libc::getauxval(nix::libc::AT_BASE) } != 0;
        let user = has_loader.then(|| nix::unistd::User::from_uid(id.into()))?;
        Some(user.ok()??.name)
    };
    local.or_else(from_service).unwrap_or(number)
}

/// Returns whether `thread` has ended, and is only waiting for its parent.
pub fn is_zombie(root: &Path, thread: i32) -> bool {
    status(root, thread).is_some_and(|status| status.state.starts_with(['Z', 'X']))
}

/// A line of the table of mounts.
pub struct Mount {
    pub source: String,
    pub path: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// Reads our mounts, whose paths are then below `root` too.
pub fn mounts(root: &Path) -> Vec<Mount> {
    let table = fs::read(root.join("proc/self/mounts")).unwrap_or_default();
    parse_mounts(&table, root)
}

/// `procfs` rejects the whole table if one mount has an empty source or a name that is not UTF-8.
pub fn parse_mounts(table: &[u8], root: &Path) -> Vec<Mount> {
    let parse = |line: &[u8]| {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [source, path, kind, options, ..] = fields[..] else {
            return None;
        };
        let options = options.split(|&byte| byte == b',');
        Some(Mount {
            source: text::from_bytes(source),
            path: root.join(OsStr::from_bytes(path.strip_prefix(b"/")?)),
            kind: text::from_bytes(kind),
            options: options.map(text::from_bytes).collect(),
        })
    };
    table
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect()
}

/// Reads `kernel.perf_event_paranoid`.
pub fn perf_event_paranoid(root: &Path) -> Option<i32> {
    let level = sysfs::read(&root.join("proc/sys/kernel/perf_event_paranoid"));
    level.ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use mock_machine::Driver;

    #[test]
    fn the_tightest_cgroup_above_us_limits_the_available_memory() {
        let machine = mock_machine::genoa(Driver::None);
        assert_eq!(available_memory(machine.root()), Some(128 << 30));
        machine.write("proc/self/cgroup", "1:cpu:/other\n0::/outer/inner\n");
        machine.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
        machine.write("sys/fs/cgroup/outer/memory.max", "4096\n");
        assert_eq!(available_memory(machine.root()), Some(4096));
    }

    #[test]
    fn the_running_kernels_files_are_understood() {
        let root = Path::new("/");
        assert!(meminfo(root).unwrap().mem_total > 0);
        let user = nix::unistd::geteuid().as_raw();
        assert_eq!(status(root, "self").unwrap().euid, user);
        assert_eq!(Names::read(root), Names::from_uname().unwrap());
    }
}
