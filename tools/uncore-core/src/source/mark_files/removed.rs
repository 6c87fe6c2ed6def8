// SPDX-License-Identifier: GPL-2.0

//! Files of marks that have been removed, as logind does at a logout. Programs go on using them.

use nix::libc::{fcntl, F_SETLEASE, F_UNLCK, F_WRLCK, O_PATH, SIGURG};
use procfs::process::all_processes;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The crate `libc` lacks it.
const F_SETSIG: i32 = 10;

/// Returns whether `file` is certain to be open or mapped nowhere else.
pub(crate) fn is_abandoned(file: &File) -> bool {
    let descriptor = file.as_raw_fd();
    // The kernel grants a write lease only to a file's last user. If the lease is broken, it sends
    // a signal, and the default one would end us. While it lasts, no other recorder can read.
    let steps = [
        (F_SETSIG, SIGURG),
        (F_SETLEASE, F_WRLCK),
        (F_SETLEASE, F_UNLCK),
    ];
    // SAFETY: The descriptor is open, and none of the steps takes a pointer.
    let succeeds = |(step, value): (i32, i32)| unsafe { fcntl(descriptor, step, value) == 0 };
    steps.into_iter().all(succeeds)
}

/// Returns a descriptor of what `link` leads to that does not count as a use of it.
fn handle(link: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(O_PATH).open(link)
}

fn link_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Returns a descriptor that keeps `file` from being freed, but not from being abandoned.
pub(crate) fn handle_of(file: &File) -> io::Result<File> {
    handle(&link_of(file))
}

/// Waits just long enough for another recorder's [`is_abandoned`], since the owner can have a lease too.
pub(crate) fn reopen(handle: &File) -> io::Result<File> {
    let open = || super::options(0).open(link_of(handle));
    open().or_else(|_| {
        std::thread::sleep(Duration::from_millis(2));
        open()
    })
}

/// A removed file that a process has mapped.
pub(crate) struct Mapping {
    /// The process's directory in `/proc`.
    process: PathBuf,
    /// The mapping's name in `map_files`.
    addresses: String,
    pub(crate) inode: u64,
    pub(crate) name: String,
}

impl Mapping {
    /// Parses a line of `maps`, if it is of a removed file in `directory`. `procfs` would reject
    /// all of a process's mappings for one whose name is not UTF-8.
    fn parse(process: &Path, line: &[u8], directory: &Path) -> Option<Self> {
        let line = std::str::from_utf8(line.strip_suffix(b" (deleted)")?).ok()?;
        let fields: Vec<_> = line.splitn(6, ' ').collect();
        let [addresses, _, _, _, inode, path] = fields[..] else {
            return None;
        };
        // Only `maps` pads addresses with zeros.
        let (start, end) = addresses.split_once('-')?;
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        let name = Path::new(path.trim_start()).strip_prefix(directory).ok()?;
        Some(Self {
            process: process.into(),
            addresses: format!("{start}-{end}"),
            inode: inode.parse().ok()?,
            name: name.to_str()?.into(),
        })
    }

    /// Returns whom the process runs as.
    pub(crate) fn user(&self) -> Option<u32> {
        Some(self.process.metadata().ok()?.uid())
    }

    /// Opens the file through the mapping, which takes root, or through a descriptor of the process.
    pub(crate) fn open(&self) -> Option<File> {
        let mapping = self.process.join("map_files").join(&self.addresses);
        self.open_link(&mapping).or_else(|| {
            let descriptors = fs::read_dir(self.process.join("fd")).ok()?;
            descriptors
                .flatten()
                .find_map(|entry| self.open_link(&entry.path()))
        })
    }

    /// Opens what a `link` in `/proc` leads to, if that is the file.
    fn open_link(&self, link: &Path) -> Option<File> {
        // A descriptor can be of anything, and opening a device can have effects.
        let handle = handle(link).ok()?;
        let found = handle.metadata().ok()?;
        if !found.is_file() || found.ino() != self.inode || found.nlink() > 0 {
            return None;
        }
        reopen(&handle).ok()
    }
}

/// Returns the removed files of `directory` that are mapped by processes which we may look at.
pub(crate) fn mappings(directory: &Path) -> Vec<Mapping> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let Ok(directory) = directory.canonicalize() else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for process in all_processes().into_iter().flatten().flatten() {
        let Ok(maps) = process.open_relative("maps") else {
            continue;
        };
        let process = PathBuf::from(format!("/proc/{}", process.pid));
        // A container has another directory under the same path.
        let is_our_directory = |_: &Mapping| {
            let inside = directory.strip_prefix("/").unwrap_or(&directory);
            identity(&process.join("root").join(inside)) == identity(&directory)
        };
        let lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
        let removed = lines.filter_map(|line| Mapping::parse(&process, &line, &directory));
        found.extend(removed.filter(is_our_directory));
    }
    found
}
