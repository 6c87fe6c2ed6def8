// SPDX-License-Identifier: GPL-2.0

//! The parts of a machine that figures are given for.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use uncore_os::text::printable;

/// The name of one way to divide a machine.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Label(Cow<'static, str>);

impl Label {
    /// One of the machines of a job, by its host name. It comes before all other labels.
    pub const HOST: Self = Self::new("host");
    /// A physical package.
    pub const SOCKET: Self = Self::new("socket");
    /// A NUMA node, by the kernel's number. Nodes that share their channels are one part, as `0-2`.
    pub const NUMA: Self = Self::new("numa");
    /// A physical memory channel, numbered within its socket.
    pub const CHANNEL: Self = Self::new("channel");
    /// An L3 cache, numbered through the machine.
    pub const L3: Self = Self::new("l3");
    /// A port of the fabric, as its socket's number, a dot, and `linkN`, `ioN`, `cxlN` or `dieN`.
    pub const PORT: Self = Self::new("port");
    /// A place that serves L3 misses: `cache`, `near_dram`, `far_dram` or `cxl`.
    pub const SOURCE: Self = Self::new("source");
    /// A process, as `PID:NAME`.
    pub const PROCESS: Self = Self::new("process");
    /// A control group, as its path. It does not include those below it.
    pub const CGROUP: Self = Self::new("cgroup");
    /// A Kubernetes pod with all its containers, as `NAMESPACE/NAME`.
    pub const POD: Self = Self::new("pod");
    /// The pods of a Kubernetes namespace.
    pub const NAMESPACE: Self = Self::new("namespace");
    /// A Slurm job with all its steps, by its number.
    pub const JOB: Self = Self::new("job");
    /// A systemd unit.
    pub const UNIT: Self = Self::new("unit");
    /// A virtual machine.
    pub const GUEST: Self = Self::new("guest");
    /// A container that is in no pod.
    pub const CONTAINER: Self = Self::new("container");
    /// The list of jobs, pods, guests, containers and units, and of the processes in none of them.
    /// A second label says which of those a scope is.
    pub const OWNER: Self = Self::new("owner");
    /// The command that is being measured, with its children.
    pub const COMMAND: Self = Self::new("command");
    /// The time in which a program had a region open, by the region's name.
    pub const REGION: Self = Self::new("region");
    /// The traffic that no task accounts for, which includes all writes.
    pub const UNATTRIBUTED: Self = Self::new("unattributed");

    /// Makes the label with this name.
    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    /// Returns whether it divides the tasks, and not the hardware.
    pub fn is_of_tasks(&self) -> bool {
        self.is_of_cgroups()
            || self.lists_processes()
            || *self == Self::COMMAND
            || *self == Self::UNATTRIBUTED
    }

    /// Returns whether its scopes are cgroups or sums of them.
    pub fn is_of_cgroups(&self) -> bool {
        matches!(
            self.name(),
            "cgroup" | "pod" | "namespace" | "job" | "unit" | "guest" | "container"
        )
    }

    /// Returns whether cgroups or sums of them can be among its scopes.
    pub fn lists_cgroups(&self) -> bool {
        self.is_of_cgroups() || *self == Self::OWNER
    }

    /// Returns whether processes can be among its scopes. Their ids differ from run to run.
    pub fn lists_processes(&self) -> bool {
        *self == Self::PROCESS || *self == Self::OWNER
    }

    /// Returns its name.
    pub fn name(&self) -> &str {
        &self.0
    }
}

/// Which part a [`Label`] stands for.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum LabelValue {
    /// A part that has a number, such as a socket.
    Number(u32),
    /// A part that has a name, such as a cgroup.
    Text(String),
}

impl fmt::Display for LabelValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.write_str(&printable(text)),
        }
    }
}

/// A part of the machine, as its labels from the widest to the narrowest. The system has none.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Scope(Arc<[(Label, LabelValue)]>);

impl Scope {
    /// Returns the whole machine.
    pub fn system() -> Self {
        Self::default()
    }

    /// Returns one socket.
    pub fn socket(number: u32) -> Self {
        Self::system().numbered(Label::SOCKET, number)
    }

    /// Returns the only part of its kind, which needs no value.
    pub fn only(label: Label) -> Self {
        Self::system().with(label, LabelValue::Text(String::new()))
    }

    /// Returns whether it is some of the tasks, and not a part of the hardware.
    pub fn is_of_tasks(&self) -> bool {
        self.kind().is_some_and(Label::is_of_tasks)
    }

    /// Returns a part of this scope.
    pub fn with(&self, label: Label, value: LabelValue) -> Self {
        Self(self.0.iter().cloned().chain([(label, value)]).collect())
    }

    /// Returns a part of this scope that has a number.
    pub fn numbered(&self, label: Label, number: u32) -> Self {
        self.with(label, LabelValue::Number(number))
    }

    /// Returns the same scope as a part of `host`.
    pub fn within(&self, host: &Self) -> Self {
        if self.0.is_empty() {
            return host.clone();
        }
        Self(host.0.iter().chain(&*self.0).cloned().collect())
    }

    /// Returns the name of its machine, if it is of one among several.
    pub fn host(&self) -> Option<&str> {
        match self.0.first()? {
            (label, LabelValue::Text(name)) if *label == Label::HOST => Some(name),
            _ => None,
        }
    }

    /// Returns whether one is a clone of the other, which is quicker to tell than equality.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns its labels, the widest first.
    pub fn labels(&self) -> &[(Label, LabelValue)] {
        &self.0
    }

    /// Returns its narrowest label, which says what kind of scope it is.
    pub fn kind(&self) -> Option<&Label> {
        self.0.last().map(|(label, _)| label)
    }

    /// Returns the list in which it is ranked: that of the owners, or else that of its kind.
    pub fn list(&self) -> Option<&Label> {
        let mut labels = self.0.iter().map(|(label, _)| label);
        labels.find(|&label| *label == Label::OWNER).or(self.kind())
    }

    /// Returns whether its narrowest label is `label`.
    pub fn is(&self, label: &Label) -> bool {
        self.kind() == Some(label)
    }

    /// Returns the number that it has for `label`.
    pub fn number(&self, label: &Label) -> Option<u32> {
        match self.0.iter().find(|(its, _)| its == label)? {
            (_, LabelValue::Number(number)) => Some(*number),
            _ => None,
        }
    }

    /// Returns what it is sorted by. Sources follow the hardware, and `die10` follows `die9`.
    fn rank(&self) -> impl Ord + '_ {
        let host = self
            .host()
            .map(|name| (name.trim_end_matches(char::is_numeric), name.len(), name));
        let depth = match self.kind() {
            // Between the sockets and their other parts.
            Some(kind) if *kind == Label::NUMA => 3 + 2 * usize::from(host.is_some()),
            Some(kind) if *kind == Label::SOURCE => 2 * self.0.len() + 16,
            _ => 2 * self.0.len(),
        };
        let port = match self.labels() {
            [.., socket, (label, LabelValue::Text(name))] if *label == Label::PORT => {
                Some((socket, name.trim_end_matches(char::is_numeric), name.len()))
            }
            _ => None,
        };
        (depth, self.kind(), host, port, &self.0)
    }

    /// Returns the scopes that contain it, from the system to itself.
    pub fn enclosing(&self) -> impl Iterator<Item = Self> + '_ {
        (0..=self.0.len()).map(|length| Self(self.0[..length].into()))
    }
}

/// Wider scopes come first, and those of one kind are together.
impl Ord for Scope {
    fn cmp(&self, other: &Self) -> Ordering {
        // Most comparisons are of two channels or two caches, whose ranks differ in nothing else.
        if let ([(_, LabelValue::Number(_)), ..], [(_, LabelValue::Number(_)), ..]) =
            (self.labels(), other.labels())
        {
            let is_alike = self.0.len() == other.0.len() && self.kind() == other.kind();
            if is_alike && !self.is(&Label::PORT) {
                return self.0.cmp(&other.0);
            }
        }
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Scope {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.labels() {
            [] => f.write_str("system"),
            [(label, host), rest @ ..] if *label == Label::HOST && !rest.is_empty() => {
                write!(f, "host:{host}/{}", Self(rest.into()))
            }
            [(label, socket)] if *label == Label::SOCKET => write!(f, "socket{socket}"),
            [(_, socket), (label, channel)] if *label == Label::CHANNEL => {
                write!(f, "channel{socket}.{channel}")
            }
            [.., (label, node)] if *label == Label::NUMA => write!(f, "numa{node}"),
            [.., (label, cache)] if *label == Label::L3 => write!(f, "l3.{cache}"),
            [(label, LabelValue::Text(text))] if text.is_empty() && *label != Label::REGION => {
                f.write_str(&printable(label.name()))
            }
            [.., (label, value)] => write!(f, "{}:{value}", printable(label.name())),
        }
    }
}

/// A set of CPUs that see the same counters, whichever of them are online.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Domain {
    /// A socket, and the rank of an AMD node within it.
    Node(u32, u32),
    /// A socket, and the kernel's id of a last-level cache.
    Cache(u32, u32),
}

impl Domain {
    /// Returns its socket.
    pub fn socket(self) -> u32 {
        let (Self::Node(socket, _) | Self::Cache(socket, _)) = self;
        socket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_compare_as_their_ranks_do() {
        let text = |text: &str| LabelValue::Text(text.into());
        let mut scopes = Vec::new();
        for socket in [0, 1].map(Scope::socket) {
            for label in [Label::CHANNEL, Label::L3, Label::NUMA, Label::PORT] {
                let values = [LabelValue::Number(2), text("die10"), text("die9")];
                scopes.extend(values.map(|value| socket.with(label.clone(), value)));
            }
            let hosts = ["n10", "n9"].map(|name| Scope::system().with(Label::HOST, text(name)));
            scopes.extend(hosts.map(|host| socket.within(&host)));
            scopes.push(socket);
        }
        for one in &scopes {
            for other in &scopes {
                assert_eq!(one.cmp(other), one.rank().cmp(&other.rank()));
            }
        }
    }

    #[test]
    fn a_new_kind_of_scope_sorts_displays_and_is_stored() {
        let cgroup = LabelValue::Text("/a\x1b".into());
        let mut scopes = [
            Scope::socket(0).numbered(Label::L3, 1),
            Scope::socket(0).with(Label::new("cgroup"), cgroup),
            Scope::socket(1).numbered(Label::CHANNEL, 3),
            Scope::socket(1),
            Scope::system(),
        ];
        scopes.sort();
        let names = [
            "system",
            "socket1",
            r"cgroup:/a\u{1b}",
            "channel1.3",
            "l3.1",
        ];
        assert_eq!(scopes.each_ref().map(Scope::to_string), names);
        let json = serde_json::to_string(&scopes).unwrap();
        assert_eq!(serde_json::from_str::<[Scope; 5]>(&json).unwrap(), scopes);
    }
}
