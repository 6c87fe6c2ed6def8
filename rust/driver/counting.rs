// SPDX-License-Identifier: GPL-2.0

//! The counting PMUs, which own the registers.
//!
//! All CPUs of a [`Domain`] see the same registers. One of them, the owner, runs the domain's
//! events, so that perf counts each domain once. Domains are found as their first CPU comes online
//! and last until the module is unloaded.
//!
//! Lock order: the hotplug lock, [`Machine::inventory`], perf's context mutexes, a domain's own.

mod counter;
mod cpus;
mod domain;
mod files;
mod holders;
mod pmu;

use super::{
    place::Id,
    probe, //
};
use crate::{
    abstractions::{
        hotplug,
        perf,
        work::{
            self,
            Work, //
        }, //
    },
    hw::{
        block::Block,
        part::Part, //
    }, //
};
use cpus::Cpus;
use domain::Domain;
use kernel::{
    cpu::CpuId,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use pmu::CountingPmu;

/// The counting PMUs, for as long as this value lives.
pub(super) struct Counting {
    machine: Pin<KBox<hotplug::Registration<Work<Machine>>>>,
}

impl Counting {
    /// Finds the domains of the online CPUs and registers their PMUs.
    pub(super) fn new(
        module: &'static ThisModule,
        part: Part,
        update_interval: Delta,
    ) -> Result<Self> {
        let machine = try_pin_init!(Machine {
            module,
            part,
            update_interval,
            cpus: Arc::new(Cpus::new()?, GFP_KERNEL)?,
            surveyed: AtomicFlag::new(false),
            inventory <- new_mutex!(Inventory::default()),
        });
        let machine = hotplug::Registration::new(c"perf/amd_uncore_rs:online", Work::new(machine));
        let machine = KBox::pin_init(machine, GFP_KERNEL)?;

        machine.surveyed.store(true, Relaxed);
        machine.publish()?;
        if machine.inventory.lock().pmus.is_empty() {
            return Err(probe::no_counters(probe::NONE_IN_CPUID));
        }
        Ok(Self { machine })
    }
}

type Registered = Pin<KBox<perf::Registration<CountingPmu>>>;

#[derive(Default)]
struct Inventory {
    pmus: KVec<Registered>,
    /// In the order of their ids, which is the order in which memory controllers are numbered.
    domains: KVec<Arc<Domain>>,
}

#[pin_data]
struct Machine {
    module: &'static ThisModule,
    part: Part,
    update_interval: Delta,
    cpus: Arc<Cpus>,
    /// Set once the CPUs that were online at load have all been seen.
    surveyed: AtomicFlag,
    #[pin]
    inventory: Mutex<Inventory>,
}

impl Machine {
    /// Returns the domain `id`, looking at it through `cpu` if it is new.
    fn domain(&self, inventory: &mut Inventory, id: Id, cpu: CpuId) -> Result<Arc<Domain>> {
        let domains = &mut inventory.domains;
        let place = domains.partition_point(|domain| domain.id < id);
        if let Some(known) = domains.get(place).filter(|domain| domain.id == id) {
            return Ok(known.clone());
        }
        let domain = Domain::discover(&self.part, id, cpu, self.update_interval)?;
        domains.reserve(1, GFP_KERNEL)?;
        domains.insert_within_capacity(place, domain.clone())?;
        Ok(domain)
    }

    /// Registers the PMUs that the known domains need and do not have yet.
    ///
    /// It registers all of them or none: perf would pass off the sum over some of a node's memory
    /// controllers as the whole.
    fn publish(&self) -> Result {
        let mut inventory = self.inventory.lock();
        let published = inventory.pmus.len();
        let result = self.register_missing(&mut inventory);
        while result.is_err() && inventory.pmus.len() > published {
            let pmu = inventory.pmus.pop();
            // Unregistering waits for openers, which can be waiting for a hotplug callback.
            drop(inventory);
            drop(pmu);
            inventory = self.inventory.lock();
        }
        result
    }

    fn register_missing(&self, Inventory { pmus, domains }: &mut Inventory) -> Result {
        for domain in domains.iter() {
            for (index, bank) in domain.banks().iter().enumerate() {
                if pmus.iter().any(|pmu| pmu.bank_in(domain) == Some(index)) {
                    continue;
                }
                let block = bank.layout.block;
                let name = if block == Block::Umc {
                    let number = pmus.iter().filter(|pmu| pmu.block == block).count();
                    CString::try_from_fmt(fmt!("{}_{}", block.pmu_name(), number))?
                } else {
                    CString::try_from_fmt(fmt!("{}", block.pmu_name()))?
                };
                let pmu = CountingPmu::new(self.cpus.clone(), domain.id, &bank.layout);
                let files = files::of(&pmu, &self.part)?;

                pmus.reserve(1, GFP_KERNEL)?;
                let pmu = perf::Registration::new(self.module, name, files, pmu);
                let pmu = KBox::pin_init(pmu, GFP_KERNEL)?;
                pr_info!(
                    "{} {} counters detected\n",
                    bank.layout.counters,
                    pmu.name()
                );
                pmus.push_within_capacity(pmu)?;
            }
        }
        Ok(())
    }
}

// A failed registration cannot be unwound inside a hotplug callback, so the PMUs of a node that
// comes online late are registered from here.
impl work::Handler for Machine {
    fn run(&self) {
        if let Err(error) = self.publish() {
            pr_err!(
                "cannot register a new node's PMUs ({:?}); bring a CPU online to try again\n",
                error
            );
        }
    }
}

impl hotplug::Handler for Work<Machine> {
    fn online(&self, cpu: CpuId) -> Result {
        let [node, cache] = Id::all_of(cpu)?;
        let mut inventory = self.inventory.lock();
        let domains = [
            self.domain(&mut inventory, node, cpu)?,
            self.domain(&mut inventory, cache, cpu)?,
        ];
        for domain in self.cpus.join(cpu, domains)? {
            if domain.owner().is_none() {
                domain.set_owner(Some(cpu));
            }
        }
        if self.surveyed.load(Relaxed) {
            self.queue();
        }
        Ok(())
    }

    fn offline(&self, cpu: CpuId) {
        let inventory = self.inventory.lock();
        let domains = self.cpus.leave(cpu);
        for domain in domains.iter().filter(|d| d.owner() == Some(cpu)) {
            // The owner changes first, so that events opened from now on need no moving.
            let heir = self.cpus.first_online_in(domain);
            domain.set_owner(heir);
            let Some(heir) = heir else { continue };
            for pmu in inventory.pmus.iter() {
                if pmu.bank_in(domain).is_some() {
                    pmu.migrate(cpu, heir);
                }
            }
        }
    }
}
