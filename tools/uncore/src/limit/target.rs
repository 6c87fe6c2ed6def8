// SPDX-License-Identifier: GPL-2.0

//! The cgroup, pod or job that a cap is for.

use anyhow::{ensure, Context, Result};
use std::path::{Path, PathBuf};
use uncore_core::source::{FoundCgroups, Tasks};
use uncore_os::cgroup::{self, Threads};
use uncore_os::resctrl::Purpose;

/// A machine's cgroups.
pub trait Cgroups {
    /// Returns where their root is mounted.
    fn top(&self) -> Option<PathBuf>;

    /// Returns what a user means by `text`, or says why there is none.
    fn find(&self, text: &str) -> Result<FoundCgroups>;
}

/// Those of the machine that we run on.
pub struct HostCgroups;

impl Cgroups for HostCgroups {
    fn top(&self) -> Option<PathBuf> {
        Tasks::cgroup_root()
    }

    fn find(&self, text: &str) -> Result<FoundCgroups> {
        Tasks::find_cgroups(text)
    }
}

pub struct Target<'a> {
    cgroups: &'a dyn Cgroups,
    /// An owner, a whole path, or the end of a path that is too long for a group's name.
    pub name: String,
}

impl<'a> Target<'a> {
    /// Finds what a user calls `text`.
    pub fn find(text: &str, cgroups: &'a dyn Cgroups) -> Result<Self> {
        let FoundCgroups { scope, paths } = cgroups.find(text)?;
        ensure!(
            paths.iter().all(|path| path != "/"),
            "the root cgroup holds every process, so a cap would slow the victims too; name one \
             below it"
        );
        let ends = scope
            .match_indices('/')
            .map(|(slash, _)| &scope[slash + 1..]);
        let target = [scope.as_str()]
            .into_iter()
            .chain(ends)
            .filter(|&name| Purpose::Cap(name.into()).name().is_some())
            .map(|name| Self::named(name, cgroups))
            .find(|target| target.paths() == paths);
        target.with_context(|| {
            format!("{scope} is too long a name for a resctrl group; cap the cgroup above it")
        })
    }

    /// Returns the target of a cap that exists.
    pub fn named(name: &str, cgroups: &'a dyn Cgroups) -> Self {
        Self {
            cgroups,
            name: name.into(),
        }
    }

    /// Returns the paths that it has now. A service or a pod can go and come back.
    pub fn paths(&self) -> Vec<String> {
        if self.name.starts_with('/') {
            return vec![self.name.clone()];
        }
        let found = self.cgroups.find(&self.name);
        found.map(|found| found.paths).unwrap_or_default()
    }

    fn directories(&self) -> Vec<PathBuf> {
        let Some(top) = self.cgroups.top() else {
            return Vec::new();
        };
        let paths = self.paths();
        let directories = paths.iter().map(|path| cgroup::directory(&top, path));
        directories.flatten().collect()
    }

    pub fn has_gone(&self) -> bool {
        self.cgroups.top().is_some() && self.directories().is_empty()
    }

    pub fn threads(&self) -> Result<Threads> {
        let mut threads = Threads::new();
        for directory in self.directories() {
            threads.extend(cgroup::threads_below(&directory)?);
        }
        Ok(threads)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let paths = self.paths();
        // A namespace and its only pod are two targets, but a path is just another name for either.
        let is_path = self.name.starts_with('/') || other.name.starts_with('/');
        self.name == other.name || is_path && !paths.is_empty() && paths == other.paths()
    }

    /// Returns whether a cgroup is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let others = other.paths();
        self.paths().iter().any(|path| {
            let mut others = others.iter().map(Path::new);
            others.any(|other| other.starts_with(path) || Path::new(path).starts_with(other))
        })
    }

    /// Returns whether a user can mean it by `text`, without a look at the cgroups.
    pub fn answers_to(&self, text: &str) -> bool {
        let text = text.trim();
        let given = Path::new(text.strip_prefix("cgroup:").unwrap_or(text));
        let top = self.cgroups.top().unwrap_or_default();
        let given = given.strip_prefix(top).unwrap_or(given);
        let name = Path::new(&self.name);
        let is_its_end = name.has_root() && given.file_name().is_some() && name.ends_with(given);
        // A name that is not a whole path can be the end of the one that was given.
        is_its_end || given.ends_with(name) || self.is_owner_called(text)
    }

    /// A pod can be given without its namespace, and a container by its whole id.
    fn is_owner_called(&self, text: &str) -> bool {
        let (name, text) = (self.name.to_lowercase(), text.to_lowercase());
        let pod = name
            .strip_prefix("pod:")
            .and_then(|rest| rest.split_once('/'));
        let is_whole_id = text
            .strip_prefix("container:")
            .is_some_and(|id| id.len() == 64);
        name == text
            || pod.is_some_and(|(_, pod)| text.strip_prefix("pod:") == Some(pod))
            || is_whole_id && text.starts_with(&name)
    }
}
