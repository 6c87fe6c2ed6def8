// SPDX-License-Identifier: GPL-2.0

//! The plan of a run: its counters and its source. It is made once, and never changed.

mod event_list;
pub mod listing;
mod nodes;
mod request;
mod reservation;
mod select;
mod selection;
#[cfg(test)]
mod tests;

pub(crate) use event_list::{EventList, PlannedEvent};
pub use request::{Defaults, Delivery, Request, SourceKind};
pub use selection::Selection;

use crate::catalogue::counter::Counter;
use crate::catalogue::scope::Label;
use crate::catalogue::{metrics, Metric, DATA_SLOTS};
use crate::machine::peak::Peak;
use crate::machine::topology::Topology;
use crate::machine::verdicts::Verdicts;
use anyhow::{ensure, Result};
use reservation::{reserve, Needs};
use std::time::Duration;
use uncore_hw::block::Block;
use uncore_hw::part::USUAL_UMC_COUNTERS;
use uncore_os::sysfs::DEVICES;
use uncore_os::workers::Mode;
use uncore_ring::record::MOST_PERIOD;

/// The PMU through which the module samples.
pub(crate) const TRACE_PMU: &str = "amd_uncore_trace";

/// A reader wakes some milliseconds after the kernel's sample. In a shorter period, its own counters
/// would therefore cover another time than the machine's.
const LEAST_PERIOD_BESIDE: Duration = Duration::from_millis(100);

/// What a run counts on one machine, and with which source.
///
/// On the kernel's C driver, the counters are set aside while the plan or a clone of it lives.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) topology: Topology,
    pub(crate) selection: Selection,
    pub(crate) events: EventList,
    pub(crate) period: Duration,
    pub(crate) delivery: Delivery,
    pub(crate) source: SourceKind,
    pub(crate) mode: Option<Mode>,
    unmeasured: Vec<String>,
    caveats: Vec<String>,
    lacking: Vec<&'static Metric>,
    second: Option<Box<Plan>>,
}

/// Returns whether the module is loaded.
pub(crate) fn has_module(topology: &Topology) -> bool {
    topology.sysfs.join(DEVICES).join(TRACE_PMU).exists()
}

/// Returns the cheaper of the sources whose samples the kernel takes.
fn kernel_sampler(selection: &Selection, topology: &Topology) -> SourceKind {
    // Only perf's groups keep the two events of each source together while they take turns.
    if has_module(topology) && !selection.per.contains(&Label::SOURCE) {
        SourceKind::Module
    } else {
        SourceKind::Timer
    }
}

fn no_peak(peak: &Peak) -> Option<String> {
    let reason = peak.why_absent.as_ref()?;
    Some(format!(
        "there is no peak bandwidth, because {reason}; pass it with --peak"
    ))
}

impl Plan {
    /// Plans `request`. It fails, saying why, if the machine or other users deny it what it needs.
    pub fn new(request: &Request, mut topology: Topology) -> Result<Self> {
        let named = select::named(request, &topology)?;
        let mut selection = select::complete(&named, request, &topology)?;
        let (mut lacking, mut caveats) = (Vec::new(), Vec::new());
        let sampler = match request.delivery {
            Delivery::Batches => Some(kernel_sampler(&selection, &topology)),
            _ => None,
        };
        let source = request.source.or(sampler);
        let traffic = Selection::new(vec![&metrics::MEMORY_BYTES], Vec::new());

        if topology.has_counters() {
            lacking = selection.left_out(&topology)?;
            let before = selection.available(&topology)?;
            let watched = request.watched.iter().map(|&(metric, _)| metric);
            let vital: Vec<_> = request.metrics.iter().copied().chain(watched).collect();
            let needs_bus = vital.iter().any(|metric| metric.uses(&DATA_SLOTS));
            let needs = Needs {
                selection: &selection,
                beside: request.resolution.map(|_| &traffic),
                named: &vital,
                is_default: request.is_default() && request.optional.is_empty() && !needs_bus,
                is_in_module: source == Some(SourceKind::Module),
            };
            reserve(&mut topology, &needs)?;
            let after = selection.available(&topology)?;
            selection
                .metrics
                .retain(|metric| after.contains(metric) || !before.contains(metric));

            // A recording keeps the peak whatever it counts.
            let needs_timing = request.delivery == Delivery::Batches
                || after.iter().any(|metric| metric.formula.has_peak());
            if needs_timing && selection.peak.time_clock(&topology) {
                caveats.extend(no_peak(&selection.peak));
            }

            selection.numa = nodes::map(&selection, &topology)?;
            topology.numa = Some(selection.numa.clone());
            caveats.extend(nodes::caveats(request, &selection, &topology));
        }

        // A filter drops the metrics that the kernel cannot count, and the reasons would go too.
        let is_filtered = matches!(request.defaults, Defaults::Filtered(_));
        let described = if is_filtered { &named } else { &selection };
        let unmeasured = described.unmeasured(&topology)?;
        caveats.extend(described.caveats(&topology)?);
        if let Err(error) = Verdicts::read(&topology) {
            caveats.push(format!("{error:#}"));
        }
        let peak = &selection.peak;
        let has_bandwidth = described
            .available(&topology)?
            .contains(&&metrics::MEMORY_BANDWIDTH);
        if has_bandwidth && peak.is_ambiguous && !peak.is_known() {
            caveats.extend(no_peak(peak));
        }

        let mut plan = Self {
            mode: request.mode,
            unmeasured,
            caveats,
            lacking,
            ..Self::of_reserved(topology, selection, request.period, request.delivery)?
        };
        plan.source = source.unwrap_or_else(|| plan.cheapest_source(request));
        if let Some(period) = request.resolution {
            plan.second = Some(Box::new(plan.plan_second(traffic, period)?));
        }
        Ok(plan)
    }

    /// Plans just `selection`, for one `source`. That looks for no peak, and adds no metric.
    pub fn for_source(
        mut topology: Topology,
        selection: &Selection,
        period: Duration,
        source: SourceKind,
    ) -> Result<Self> {
        if source == SourceKind::Poll && topology.has_counters() {
            selection.check(&topology)?;
        }
        let needs = Needs {
            is_in_module: source == SourceKind::Module,
            ..Needs::all_of(selection)
        };
        reserve(&mut topology, &needs)?;
        let delivery = match source {
            SourceKind::Poll => Delivery::Intervals,
            SourceKind::Module | SourceKind::Timer => Delivery::Batches,
        };
        Ok(Self {
            source,
            unmeasured: selection.unmeasured(&topology)?,
            caveats: selection.caveats(&topology)?,
            ..Self::of_reserved(topology, selection.clone(), period, delivery)?
        })
    }

    /// Plans just `selection`, to be polled in this `mode`.
    pub(crate) fn polled(
        topology: Topology,
        selection: &Selection,
        period: Duration,
        mode: Mode,
    ) -> Result<Self> {
        let plan = Self::for_source(topology, selection, period, SourceKind::Poll)?;
        Ok(Self {
            mode: Some(mode),
            ..plan
        })
    }

    fn of_reserved(
        topology: Topology,
        selection: Selection,
        period: Duration,
        delivery: Delivery,
    ) -> Result<Self> {
        Ok(Self {
            events: EventList::new(&selection, &topology)?,
            topology,
            selection,
            period,
            delivery,
            source: SourceKind::Poll,
            mode: None,
            unmeasured: Vec::new(),
            caveats: Vec::new(),
            lacking: Vec::new(),
            second: None,
        })
    }

    /// Returns the cheapest source for a reader that does not take batches.
    pub(crate) fn cheapest_source(&self, request: &Request) -> SourceKind {
        // The module's timers cannot be hurried, as a reading on demand needs. For totals they would
        // save one reading a period, and cost a gap if other users arrived.
        let is_periodic = self.delivery == Delivery::Intervals;
        // The module's counters are in no groups, so those that take turns would do so apart.
        let requests = self.events.requests.iter();
        let on_a_controller = requests.filter(|event| event.block == Block::Umc).count();
        let may_take_turns =
            on_a_controller > USUAL_UMC_COUNTERS.into() || !self.selection.events.is_empty();
        // What no task accounts for is a difference, so both sides need the same moments.
        let needs_same_moments =
            request.has_tasks() || request.reads_beside && self.period < LEAST_PERIOD_BESIDE;
        let suits_module = is_periodic
            && !may_take_turns
            && !needs_same_moments
            && self.period.as_nanos() <= MOST_PERIOD.into()
            && self.topology.has_counters()
            && kernel_sampler(&self.selection, &self.topology) == SourceKind::Module;
        if suits_module {
            SourceKind::Module
        } else {
            SourceKind::Poll
        }
    }

    /// Plans the source that samples `traffic` beside this one, on the counters set aside for both.
    fn plan_second(&mut self, mut traffic: Selection, period: Duration) -> Result<Self> {
        let topology = self.topology.clone();
        traffic.check(&topology)?;
        traffic.peak = self.selection.peak.clone();
        if traffic.peak.time_clock(&topology) {
            let sentence = no_peak(&traffic.peak).filter(|new| !self.caveats.contains(new));
            self.caveats.extend(sentence);
        }
        let second = Self {
            source: kernel_sampler(&traffic, &topology),
            ..Self::of_reserved(topology, traffic, period, Delivery::Batches)?
        };
        if second.source != SourceKind::Module && self.topology.has_unshared_controllers() {
            let demand = |plan: &Self| {
                let demand = plan.events.demand(&plan.topology);
                demand
                    .get(Block::Umc.pmu_name())
                    .copied()
                    .unwrap_or_default()
            };
            let (ours, _) = demand(&second);
            let (theirs, counters) = demand(self);
            ensure!(
                theirs == 0 || ours + theirs <= counters,
                "on the C driver, --resolution takes {ours} of a memory controller's {counters} counters, \
                 and these metrics need {theirs} more; leave out -m, or name fewer"
            );
        }
        Ok(second)
    }

    /// Returns the machine.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the metrics and the raw events, with the peak.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Returns every counter of the live domains.
    pub fn counters(&self) -> Vec<Counter> {
        self.events.counters(&self.topology)
    }

    /// Returns the time between samples.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// Returns what takes the samples.
    pub fn source(&self) -> SourceKind {
        self.source
    }

    /// Returns a sentence for each thing that the kernel or other users leave unmeasured.
    pub fn unmeasured(&self) -> &[String] {
        &self.unmeasured
    }

    /// Returns a sentence for each doubt about what is measured.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// Returns the headline metrics that the processor lacks.
    pub fn lacking(&self) -> &[&'static Metric] {
        &self.lacking
    }

    /// Returns the plan of the second source, for [`Request::resolution`].
    pub fn second(&self) -> Option<&Self> {
        self.second.as_deref()
    }

    /// Returns whether the module may pin the counters of a plan for one metric, or `None` if other
    /// users have left none where the module would look.
    pub fn lets_module_pin(&self) -> Option<bool> {
        let Some(allotment) = &self.topology.allotment else {
            return Some(true);
        };
        allotment
            .barred
            .is_empty()
            .then_some(!allotment.pinned.is_empty())
    }
}
