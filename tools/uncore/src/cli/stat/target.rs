// SPDX-License-Identifier: GPL-2.0

//! Whose reads `uncore stat` sets beside the machine's traffic.

use crate::run::host::Host;
use crate::run::own_reads::OwnReads;
use crate::run::session::Session;
use crate::run::users;
use anyhow::{ensure, Context, Result};
use uncore_core::source::{Children, Counting, Tasks};
use uncore_core::text::printable;
use uncore_core::Request;
use uncore_os::process::Running;

fn process_id(text: &str) -> Result<i32> {
    let text = text.trim();
    ensure!(
        !text.is_empty(),
        "a process id is empty; is there a stray comma?"
    );
    // `--per process` prints process:PID:NAME.
    let named = text
        .strip_prefix("process:")
        .and_then(|rest| rest.split(':').next());
    let id = named.unwrap_or(text).parse().ok().filter(|&id| id > 0);
    id.context("a process id is a number, as in 1234; 'pgrep NAME' finds a program's")
}

#[derive(clap::Args)]
#[group(id = "target", multiple = false, conflicts_with = "repeat")]
pub struct Options {
    /// Follow these running processes and their children, until they exit, or while a command runs
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = process_id)]
    pid: Vec<i32>,

    /// Follow these cgroups and those below them, such as db.service, pod:shop/db-0 or job:850
    #[arg(short = 'G', long, value_name = "CGROUP", value_delimiter = ',')]
    cgroup: Vec<String>,
}

impl Options {
    /// Returns the target, or says that it does not exist.
    pub fn find(&self, has_command: bool) -> Result<Target> {
        Ok(if !self.pid.is_empty() {
            let processes = self.pid.iter().map(|&id| Running::find(id));
            Target::Processes(processes.collect::<Result<_>>()?)
        } else if !self.cgroup.is_empty() {
            let mut cgroups = Cgroups::default();
            for text in &self.cgroup {
                let found = Tasks::find_cgroups(text)?;
                cgroups.names.push(found.scope);
                cgroups.paths.extend(found.paths);
            }
            Target::Cgroups(cgroups)
        } else if has_command {
            Target::Command
        } else {
            Target::Nobody
        })
    }
}

pub enum Target {
    Nobody,
    /// Whichever owner reads most, if counting tasks takes nothing from others.
    Heaviest,
    Command,
    Processes(Vec<Running>),
    Cgroups(Cgroups),
}

/// What `-G` names.
#[derive(Default)]
pub struct Cgroups {
    /// Paths, or owners' scopes, which take in the cgroups that those owners get later.
    names: Vec<String>,
    /// The paths that they have now, which take in any other owners below them.
    paths: Vec<String>,
}

/// What it takes to count a target's reads.
pub enum Prepared {
    Nothing,
    Command(Counting),
    Attached(Children),
    Cgroups(Vec<String>),
}

impl Prepared {
    /// Returns the way to count each run of a command.
    pub fn counting(&self) -> Option<Counting> {
        match self {
            Self::Command(counting) => Some(counting.clone()),
            _ => None,
        }
    }

    /// Starts counting. A command must be started afterwards.
    pub fn start(self) -> Result<Option<OwnReads>> {
        Ok(match self {
            Self::Nothing => None,
            Self::Command(counting) => Some(OwnReads::Children(counting.start()?)),
            Self::Attached(mut children) => {
                children.enable()?;
                Some(OwnReads::Children(children))
            }
            Self::Cgroups(paths) => Some(OwnReads::of_cgroups(paths)),
        })
    }
}

impl Target {
    /// Opens the machine's counters, and prepares those of its own reads.
    pub fn open(&self, request: &Request, host: &impl Host) -> Result<(Session, Prepared)> {
        Ok(match self {
            Self::Nobody => (Session::open(request, host)?, Prepared::Nothing),
            Self::Heaviest => (users::open(request, host)?.0, Prepared::Nothing),
            Self::Cgroups(Cgroups { names, paths }) => (
                Session::open(request, host)?,
                Prepared::Cgroups([&names[..], paths].concat()),
            ),
            Self::Command => {
                let (session, counting) = Session::for_command(request, host)?;
                (
                    session,
                    counting.map_or(Prepared::Nothing, Prepared::Command),
                )
            }
            Self::Processes(processes) => {
                let pids = Vec::from_iter(processes.iter().map(|process| process.pid));
                let (session, children) = Session::for_processes(request, host, &pids)?;
                (session, Prepared::Attached(children))
            }
        })
    }

    /// Returns what a table calls it.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Nobody | Self::Heaviest | Self::Command => "command",
            Self::Processes(_) => "process",
            Self::Cgroups(_) => "cgroup",
        }
    }

    /// Returns what starts a sentence about it.
    pub fn subject(&self) -> String {
        match self {
            Self::Nobody | Self::Heaviest | Self::Command => "The command".into(),
            Self::Processes(processes) => match &processes[..] {
                [only] => format!("Process {} ({})", only.pid, printable(&only.name)),
                _ => "The processes".into(),
            },
            Self::Cgroups(cgroups) => match &cgroups.names[..] {
                [owner] if !owner.starts_with('/') => printable(owner),
                [_] => "The cgroup".into(),
                _ => "The cgroups".into(),
            },
        }
    }
}
