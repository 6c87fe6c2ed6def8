// SPDX-License-Identifier: GPL-2.0

//! Where a command finds its machine and opens its source.

use super::session;
use super::users::{self, Uncounted};
use crate::output::say;
use anyhow::Result;
use std::process::{Command, Stdio};
use uncore_core::source::Tasks;
use uncore_core::{Monitor, Obstructed, Plan, Request, Topology};
use uncore_os::processor::Processor;

/// Where the kernel itself looks for it. Root's path lacks that directory after a plain `su`.
const MODPROBE: &str = "/sbin/modprobe";

/// A machine that counts.
pub trait Host {
    fn topology(&self) -> Result<Topology>;

    /// Looks for counters once more, and loads no driver.
    fn rediscover(&self) -> Result<Topology>;

    fn processor(&self) -> Processor;

    fn open(&self, plan: &Plan) -> Result<Monitor>;

    /// Starts counting the tasks that `request` asks for, unless its sources yield them by themselves.
    fn tasks(&self, request: &Request, topology: &Topology) -> Result<Option<Tasks>>;

    /// Starts counting tasks, unless that would take counters from others.
    fn spare_tasks(&self, processor: &Processor) -> Result<Tasks, Uncounted>;
}

/// The machine that we run on.
pub struct ThisHost;

/// Loads the kernel's C driver, and returns whether that worked. As a module it never loads by
/// itself. `modprobe` knows who may load it, and whether the administrator has ruled it out.
fn load_c_driver() -> bool {
    Command::new(MODPROBE)
        .args(["--quiet", "--use-blacklist", "amd-uncore"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

impl Host for ThisHost {
    /// Finds the counters, and loads a driver if they have none.
    fn topology(&self) -> Result<Topology> {
        match Topology::discover() {
            Err(error)
                if error.is::<Obstructed>()
                    && Processor::this().has_counters()
                    && load_c_driver() =>
            {
                let topology = Topology::discover()?;
                say("loaded the kernel's module amd_uncore");
                Ok(topology)
            }
            outcome => outcome,
        }
    }

    fn rediscover(&self) -> Result<Topology> {
        Topology::discover()
    }

    fn processor(&self) -> Processor {
        Processor::this()
    }

    fn open(&self, plan: &Plan) -> Result<Monitor> {
        Monitor::open(plan)
    }

    fn tasks(&self, request: &Request, topology: &Topology) -> Result<Option<Tasks>> {
        session::start_tasks(request, topology).map(Some)
    }

    fn spare_tasks(&self, processor: &Processor) -> Result<Tasks, Uncounted> {
        users::start_spare(processor)
    }
}
