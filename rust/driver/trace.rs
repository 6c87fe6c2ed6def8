// SPDX-License-Identifier: GPL-2.0

//! `amd_uncore_trace`: recording the counters of the whole machine from kernel timers.
//!
//! ```text
//! kernel counters --timer, on each domain's CPU--> ring --timer, on the event's CPU--> AUX
//! ```
//!
//! One event is one [`Recording`], with a lane for each domain. Lanes reach the hardware only
//! through kernel counters, so this works on either counting driver.
//!
//! Timers only move records. All that may sleep, which is opening and closing lanes, following
//! hotplug and growing rings, is done by the [`Recorder`]'s one work item.
//!
//! Lock order: the hotplug lock, [`Recorder::state`], perf's context mutexes, a recording's list of
//! lanes, a lane's own lock.

mod lane;
mod memory;
mod pmu;
mod recording;
mod sources;

use crate::{
    abstractions::{
        cpu,
        hotplug,
        percpu::PerCpu,
        perf,
        work::{
            self,
            Work, //
        }, //
    },
    hw::part::Part, //
};
use core::sync::atomic::AtomicU32;
use kernel::{
    cpu::CpuId,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        Arc,
        Mutex, //
    }, //
};
use pmu::TracePmu;
use recording::Recording;
use sources::Sources;

/// The PMU and all behind it, for as long as this value lives.
pub(super) struct Tracing {
    _pmu: Pin<KBox<hotplug::Registration<perf::Registration<TracePmu>>>>,
}

impl Tracing {
    /// Registers the PMU. The counting PMUs must come first, so that a CPU on its way out tells us
    /// before them.
    pub(super) fn new(
        module: &'static ThisModule,
        part: Part,
        bus: perf::Bus,
        counting_driver: &str,
        ring_limit_kib: u32,
    ) -> Result<Self> {
        let recorder = try_pin_init!(Recorder {
            ring_limit_kib,
            samplers: PerCpu::new()?,
            state <- new_mutex!(State {
                recordings: KVec::new(),
                sources: Sources::new(part, bus),
            }),
        });
        let recorder = Arc::pin_init(Work::new(recorder), GFP_KERNEL)?;
        let name = CString::try_from(c"amd_uncore_trace")?;
        let pmu = perf::Registration::new(
            module,
            name,
            pmu::files(counting_driver)?,
            TracePmu(recorder),
        );
        let pmu = hotplug::Registration::new(c"perf/amd_uncore_rs:trace", pmu);
        Ok(Self {
            _pmu: KBox::pin_init(pmu, GFP_KERNEL)?,
        })
    }
}

struct State {
    recordings: KVec<Arc<Recording>>,
    sources: Sources,
}

/// What all recordings share.
#[pin_data]
struct Recorder {
    ring_limit_kib: u32,
    /// How many lanes sample on each CPU, and so share its budget of time.
    samplers: PerCpu<AtomicU32>,
    #[pin]
    state: Mutex<State>,
}

impl work::Handler for Recorder {
    fn run(&self) {
        // Growth is urgent, and must not wait for a CPU that is slow to come or go.
        for recording in self.state.lock().recordings.iter() {
            recording.grow_rings();
        }
        hotplug::hold(|held| {
            let State {
                recordings,
                sources,
            } = &mut *self.state.lock();
            recordings.retain(|recording| recording.tend(sources, held));
        });
    }
}

impl hotplug::Handler for perf::Registration<TracePmu> {
    fn online(&self, _: CpuId) -> Result {
        for recording in self.0.state.lock().recordings.iter() {
            recording.cpus_changed();
        }
        Ok(())
    }

    fn offline(&self, leaving: CpuId) {
        for recording in self.0.state.lock().recordings.iter() {
            recording.leave(leaving);
            recording.cpus_changed();
        }
        // An event only delivers records, which it can do from anywhere.
        if let Some(heir) = cpu::online().find(|&cpu| cpu != leaving) {
            self.migrate(leaving, heir);
        }
    }
}
