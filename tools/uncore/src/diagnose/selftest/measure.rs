// SPDX-License-Identifier: GPL-2.0

//! Putting each load on the machine, and keeping the raw counts.

use super::check::LEAST_REPEATS;
use super::fills::{self, FillTrial};
use super::gate::Gate;
use super::load::{self, Generator, Job};
use super::machine::{Cache, Machine};
use super::report::Observations;
use super::trial::{Counts, Load, Reading, Setup, Trial};
use super::{disputes, predictions, register_time, resctrl};
use anyhow::{ensure, Context, Result};
use std::time::{Duration, Instant};
use uncore_core::catalogue::CXL_READ_BYTES;
use uncore_core::source::{Phase, Rounds};
use uncore_core::{Counter, Fills, Selection, Topology};
use uncore_os::buffer::{self, Buffer};
use uncore_os::{cpus, proc};

const MIB: u64 = 1 << 20;
/// The default buffer is so many times the L3, and at most so large.
const CACHES_PER_BUFFER: u64 = 16;
const LARGEST_DEFAULT: u64 = 256 * MIB;
/// A buffer is at least twice the L3, or this large. Less would drown in the traffic of reading the counters.
const LARGE_ENOUGH: u64 = 16 * MIB;

/// How many repeats follow, if the first ones disagree.
const FURTHER_REPEATS: usize = 6;
/// After these times, no trial gets further repeats, and no trial begins.
const HURRY: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(150);

/// Returns the size of a buffer, in whole mebibytes.
fn buffer_size(wanted: Option<u64>, cache: Option<u64>, available: Option<u64>) -> Result<u64> {
    let least = (2 * cache.unwrap_or(MIB)).min(LARGE_ENOUGH).div_ceil(MIB);
    let most = available.unwrap_or(u64::MAX) / MIB * 3 / 4;
    let usual = cache.map(|cache| (cache * CACHES_PER_BUFFER).min(LARGEST_DEFAULT) / MIB);
    let size = wanted
        .map(|bytes| bytes / MIB)
        .or(usual.map(|usual| usual.min(most / 2).max(least)));
    let size = size.context("sysfs gives no cache size; pass --size 256M")?;
    ensure!(
        size >= least,
        "so small a buffer would be lost in other traffic; pass --size {least}M or more"
    );
    ensure!(
        least <= most,
        "this needs {} MiB of free memory; run it on an idle machine",
        least * 4 / 3 + 1
    );
    ensure!(
        size <= most,
        "a buffer of {size} MiB does not fit the memory available; pass --size {most}M or less"
    );
    Ok(size * MIB)
}

/// Returns those of `all` counters that `setup` needs, and those of the other sources' events.
pub fn counters_of(
    topology: &Topology,
    machine: &Machine,
    all: &[Counter],
    setup: &Setup,
) -> Vec<Counter> {
    let mut counters = predictions::counters(machine, setup, all);
    for (event, place) in disputes::events(machine, setup.load) {
        // An event that this kernel cannot count leaves its dispute open.
        let raw = Selection::new(Vec::new(), vec![event]).counters(topology);
        counters.extend(
            raw.into_iter()
                .flatten()
                .filter(|counter| place.has(setup, counter)),
        );
    }
    counters
}

/// A CPU that runs a load alone.
#[derive(Clone, Copy)]
struct Core<'a> {
    cache: &'a Cache,
    cpu: usize,
}

struct Bench<'a> {
    topology: &'a Topology,
    machine: &'a Machine,
    counters: &'a [Counter],
    start: Instant,
    observed: Observations,
}

/// Runs every load that the machine allows, with buffers of `size` bytes.
pub fn observe(
    topology: &Topology,
    machine: &Machine,
    counters: &[Counter],
    size: Option<u64>,
) -> Result<Observations> {
    let cache = machine.caches.iter().filter_map(|cache| cache.bytes).max();
    let mut bench = Bench {
        topology,
        machine,
        counters,
        start: Instant::now(),
        observed: Observations {
            buffer_bytes: buffer_size(size, cache, proc::available_memory(&topology.root))?,
            ..Observations::default()
        },
    };
    if counters.is_empty() {
        bench.skip("everything: no source gives this processor's memory or L3 events".into());
    } else {
        bench.run_loads()?;
    }

    let mut observed = bench.observed;
    if machine.nodes.iter().any(|node| node.perfmon_ecx != 0) {
        match Gate::observe(topology) {
            Ok(gate) => observed.gate = Some(gate),
            Err(why) => observed.why_no_gate = Some(format!("{why:#}")),
        }
    }
    observed.register_times = register_time::measure_each(topology);
    observed.seconds = bench.start.elapsed().as_secs_f64();
    Ok(observed)
}

impl<'a> Bench<'a> {
    fn run_loads(&mut self) -> Result<()> {
        let idle = Setup {
            load: Load::Idle,
            socket: None,
            cache: None,
        };
        self.trial(idle, Vec::new())?;
        for socket in self.machine.sockets() {
            self.load_socket(socket)?;
        }
        self.load_dies()?;
        self.load_cxl()
    }

    fn skip(&mut self, what: String) {
        if !self.observed.skipped.contains(&what) {
            self.observed.skipped.push(what);
        }
    }

    /// Returns whether there is no time for more, and notes that.
    fn is_late(&mut self) -> bool {
        self.observed.is_cut_short |= self.start.elapsed() > DEADLINE;
        self.observed.is_cut_short
    }

    /// Returns the last core of `socket` that we may use. The first ones tend to get the interrupts.
    fn core(&self, socket: u32) -> Option<Core<'a>> {
        let caches = self.machine.caches.iter().rev();
        let mut own = caches.filter(|cache| cache.socket == socket);
        own.find_map(|cache| {
            let cpu = *cache.usable.last()?;
            Some(Core { cache, cpu })
        })
    }

    fn load_socket(&mut self, socket: u32) -> Result<()> {
        let Some(near) = self.core(socket) else {
            self.skip(format!(
                "socket{socket}: its CPUs are isolated, or outside our cpuset or affinity"
            ));
            return Ok(());
        };
        let sockets = self.machine.sockets();
        let mut buffer = Buffer::new(near.cpu, self.observed.buffer_bytes)?;
        if sockets.len() > 1 && !buffer.is_on(&self.topology.root, socket)? {
            self.skip(format!(
                "socket{socket}: it gave no memory of its own; check --size, the cpuset's memory \
                 nodes, and that the firmware does not interleave sockets (NPS0)"
            ));
            return Ok(());
        }
        let mut others = sockets.range(socket + 1..).chain(sockets.range(..socket));
        let far = others.find_map(|&other| self.core(other));

        let home = Some(socket);
        for load in [Load::Read, Load::Cached, Load::Write] {
            self.alone(load, home, near, &mut buffer)?;
        }
        self.count_fills(Load::Read, socket, near, &buffer);
        self.try_resctrl(socket, near, &mut buffer);
        if let Some(far) = far {
            self.alone(Load::RemoteRead, home, far, &mut buffer)?;
            self.count_fills(Load::RemoteRead, socket, far, &buffer);
            self.alone(Load::RemoteWrite, home, far, &mut buffer)?;
        }
        cpus::run_on(near.cpu, || buffer.link())?;
        self.alone(Load::Chase, home, near, &mut buffer)?;
        if let Some(far) = far {
            self.alone(Load::RemoteChase, home, far, &mut buffer)?;
        }
        Ok(())
    }

    /// Loads each die in turn and then all at once, with a buffer for each core.
    fn load_dies(&mut self) -> Result<()> {
        let mut dies = Vec::from_iter(&self.machine.caches);
        dies.retain(|cache| !cache.usable.is_empty());
        let all = self.machine.caches.len();
        if dies.len() < all {
            self.skip(format!(
                "{} of {all} dies: their CPUs are isolated, or outside our cpuset or affinity",
                all - dies.len()
            ));
        }
        let available = proc::available_memory(&self.topology.root).unwrap_or(u64::MAX);
        let size = self.observed.buffer_bytes;
        let each = size.min(available / 2 / dies.len().max(1) as u64);
        if each < size.min(LARGE_ENOUGH) {
            self.skip("single dies and the full load: there is too little free memory".into());
            return Ok(());
        }
        if dies.is_empty() || self.is_late() {
            return Ok(());
        }
        let cores = dies.iter().flat_map(|die| {
            // Huge pages need whole multiples of their size.
            let bytes = each / die.usable.len() as u64;
            let unit = if bytes >= 2 * MIB { 2 * MIB } else { 4096 };
            die.usable
                .iter()
                .map(move |&cpu| (cpu, bytes / unit * unit))
        });
        let mut buffers = cpus::together(cores, |(cpu, bytes)| Buffer::new(cpu, bytes))?;

        let mut setup = Setup {
            load: Load::All,
            socket: None,
            cache: None,
        };
        self.trial(setup, buffers.iter_mut().map(job).collect())?;
        setup.load = Load::Die;
        for die in dies {
            setup.cache = Some(die.domain());
            let own = buffers
                .iter_mut()
                .filter(|buffer| die.usable.contains(&buffer.cpu()));
            self.trial(setup, own.map(job).collect())?;
        }
        Ok(())
    }

    /// Loads the first NUMA node that has memory and no CPUs, which may be CXL memory.
    fn load_cxl(&mut self) -> Result<()> {
        let machine = self.machine;
        let mut nodes = machine.numa_nodes.iter();
        let node = nodes.find(|node| node.sockets.is_empty() && node.mebibytes > 0);
        let core = machine
            .sockets()
            .into_iter()
            .find_map(|socket| self.core(socket));
        let Some((node, core)) = node.zip(core).filter(|_| machine.has(&CXL_READ_BYTES)) else {
            return Ok(());
        };
        let mut buffer = Buffer::in_node(core.cpu, self.observed.buffer_bytes, node.id)?;
        self.alone(Load::CxlRead, None, core, &mut buffer)?;
        self.alone(Load::CxlWrite, None, core, &mut buffer)
    }

    /// Has one core put `load` on a `buffer` in the memory of `socket`.
    fn alone(
        &mut self,
        load: Load,
        socket: Option<u32>,
        core: Core<'_>,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let mut bytes = buffer.bytes_mut();
        if load == Load::Cached {
            // A quarter of an L3 is well above the L2, and leaves room for others.
            let length = core.cache.bytes.unwrap_or(MIB) as usize / 4;
            let length = length.min(bytes.len());
            bytes = &mut bytes[..length];
        }
        let setup = Setup {
            load,
            socket,
            cache: Some(core.cache.domain()),
        };
        self.trial(setup, vec![Job::new(core.cpu, bytes)])
    }

    fn trial(&mut self, setup: Setup, jobs: Vec<Job<'_>>) -> Result<()> {
        let counters = counters_of(self.topology, self.machine, self.counters, &setup);
        if counters.is_empty() || self.is_late() {
            return Ok(());
        }
        let chaser = jobs.first().map(|job| job.cpu);
        let chaser = chaser.filter(|_| matches!(setup.load, Load::Chase | Load::RemoteChase));
        let mut rounds = Rounds::new(self.topology, &counters)?;
        let mut generator = Generator::new(setup.load, jobs, self.observed.buffer_bytes);
        let mut trial = Trial {
            setup,
            bytes: generator.bytes(),
            timings: Vec::new(),
            gigahertz: None,
            counts: Vec::new(),
        };

        let mut is_warm = false;
        for repeats in [LEAST_REPEATS, FURTHER_REPEATS] {
            let measured = rounds.measure(repeats, |phase| {
                // This leaves the caches as the load will, with nothing else to write back.
                if !std::mem::replace(&mut is_warm, true) {
                    generator.run(Phase::Work)?;
                    generator.timings.clear();
                }
                generator.run(phase)
            })?;
            for (place, more) in measured.into_iter().enumerate() {
                if place == trial.counts.len() {
                    trial.counts.push(Counts {
                        counter: more.counter,
                        busy: Vec::new(),
                        rest: Vec::new(),
                    });
                }
                trial.counts[place]
                    .busy
                    .extend(more.busy.iter().map(Reading::of));
                trial.counts[place]
                    .rest
                    .extend(more.idle.iter().map(Reading::of));
            }
            if self.start.elapsed() > HURRY || trial.is_steady() {
                break;
            }
        }
        trial.timings = generator.timings;
        trial.gigahertz = chaser.map(load::gigahertz).transpose()?;
        self.observed.trials.push(trial);
        Ok(())
    }

    /// One socket is enough, since every L3 has the same hardware.
    fn try_resctrl(&mut self, socket: u32, core: Core<'_>, buffer: &mut Buffer) {
        if !self.observed.resctrl.is_empty() || !resctrl::is_present() || self.is_late() {
            return;
        }
        match resctrl::observe(core.cpu, socket, buffer.bytes_mut(), core.cache.bytes) {
            Ok(trials) => self.observed.resctrl = trials,
            Err(why) => self.skip(format!("resctrl: {why:#}")),
        }
    }

    fn count_fills(&mut self, load: Load, socket: u32, core: Core<'_>, buffer: &Buffer) {
        let bytes = buffer.bytes();
        for events in fills::sums(self.machine, load) {
            if self.is_late() {
                return;
            }
            let count = |_| {
                buffer::flush(bytes);
                Fills::count(&events, || buffer::read(bytes))
            };
            let repeats = || (0..LEAST_REPEATS).map(count).collect::<Result<Vec<_>>>();
            match cpus::run_on(core.cpu, repeats).and_then(|counts| counts) {
                Ok(counts) => self.observed.fills.push(FillTrial {
                    load,
                    socket,
                    bytes: bytes.len() as u64,
                    events,
                    counts,
                }),
                Err(why) => self.skip(format!("the fills {}: {why:#}", fills::name(&events))),
            }
        }
    }
}

fn job(buffer: &mut Buffer) -> Job<'_> {
    Job::new(buffer.cpu(), buffer.bytes_mut())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_suits_the_cache_and_the_free_memory() {
        let size = |wanted: Option<u64>, cache, free| {
            let found = buffer_size(
                wanted.map(|size| size * MIB),
                Some(cache * MIB),
                Some(free * MIB),
            );
            found
                .map(|bytes| bytes / MIB)
                .map_err(|error| error.to_string())
        };
        assert_eq!(size(None, 1, 4096), Ok(16));
        assert_eq!(size(None, 96, 4096), Ok(256));
        assert_eq!(size(None, 32, 200), Ok(75));
        assert_eq!(size(Some(1024), 32, 4096), Ok(1024));
        assert!(size(Some(8), 32, 4096).unwrap_err().contains("16M or more"));
        assert!(size(Some(4000), 32, 4096)
            .unwrap_err()
            .contains("3072M or less"));
        assert!(size(None, 32, 10).unwrap_err().contains("22 MiB of free"));
    }
}
