// SPDX-License-Identifier: GPL-2.0

//! For how much of a run the memory of each socket and NUMA node was at its limit.
//!
//! This is the only rule for saturation. The findings and the exporter's alerts both follow it.

mod memory;

use super::figures::{countable, in_words, Checked, Figures, Missing, LEAST_RATE};
use super::origin::{Load, Origin, Readers};
use super::Finding;
use crate::analysis::Evaluator;
use crate::catalogue::metrics;
use crate::catalogue::scope::{Label, Scope};
use crate::interval::joiner::Joiner;
use crate::interval::Interval;
use crate::machine::calibration::Calibration;
use crate::machine::numa::NumaMap;
use crate::machine::peak::Peak;
use crate::plan::Selection;
use memory::{Mean, Memory, Tally};
use std::collections::BTreeMap;
use std::time::Duration;

/// A node's load differs from its socket's if its share of its peak is this many times as high.
const NODE_APART: f64 = 1.25;

/// How near the memory of a socket or a NUMA node is to its limit.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Pressure {
    /// The traffic was not measured, or there is no limit to compare it with.
    Unknown,
    /// No published workload stops this low.
    Unsaturated,
    /// Some workloads stop here, and others go well beyond.
    Possible,
    /// There is evidence that it can carry little more.
    Saturated,
}

impl Pressure {
    /// Returns the name that it is exported with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Unsaturated => "unsaturated",
            Self::Possible => "possible",
            Self::Saturated => "saturated",
        }
    }
}

const SPREAD: &str =
    "Spread the memory over more NUMA nodes, as with 'numactl --interleave', or move some of the \
     load to a less busy node; 'uncore stat --per numa' shows each.";

fn advice(origin: Origin, has_spare_socket: bool) -> &'static str {
    match (origin, has_spare_socket) {
        (Origin::Command, true) => {
            "More threads will not help. Move less data, use a less busy socket, or add channels; \
             'uncore profile' shows the code."
        }
        (Origin::Command, false) => {
            "More threads will not help. Move less data, or add channels; 'uncore profile' shows \
             the code."
        }
        (Origin::Others, true) => {
            "If the program is slow, reduce that load, or run the program on a less busy socket."
        }
        (Origin::Others, false) => {
            "If the program is slow, reduce that load, or run the program at another time."
        }
        (Origin::Unknown, true) => {
            "Find what causes the load with 'uncore profile', and move some of it to a less busy \
             socket."
        }
        (Origin::Unknown, false) => {
            "Find what causes the load with 'uncore profile'. Only less traffic or more channels \
             will relieve the memory."
        }
    }
}

/// One socket's memory in one stretch.
#[derive(Clone, Copy)]
pub(super) struct SocketLoad {
    /// In bytes a second.
    pub rate: Option<f64>,
    /// The highest on the socket or on any of its NUMA nodes.
    pub pressure: Pressure,
}

/// Judges the memory of each socket, and of each NUMA node that is a part of one, one stretch of time
/// after another.
pub struct Saturation {
    evaluator: Evaluator,
    calibration: Calibration,
    peak: Peak,
    sockets: BTreeMap<u32, Memory>,
    nodes: BTreeMap<Scope, Memory>,
    latest: BTreeMap<u32, SocketLoad>,
    /// The length of the run.
    seconds: f64,
    latency_unit: &'static str,
}

impl Saturation {
    /// The share of the peak that no published workload passes by much more than a tenth.
    pub const SHARE: f64 = 0.77;
    /// The share of the time that makes a finding, or an alert.
    pub const LEAST_TIME: f64 = 0.2;
    /// The least length of a stretch. Shorter ones would show bursts, and not a limit.
    pub(crate) const STRETCH: Duration = Duration::from_millis(200);

    /// Returns what makes stretches of a source's intervals.
    pub fn joiner() -> Joiner {
        Joiner::default().at_least(Self::STRETCH)
    }

    /// Judges by the metrics of `selection`, and by the published limits unless the machine's own
    /// have been measured.
    pub fn new(selection: &Selection, calibration: Option<&Calibration>) -> Self {
        let mut selection = countable(selection);
        let needed = [
            &metrics::MEMORY_BANDWIDTH,
            &metrics::MEMORY_PEAK_RATIO,
            &metrics::MEMORY_READ_RATIO,
            &metrics::L3_MISS_LATENCY,
        ];
        // With no metric left, it would be the default selection.
        if selection.metrics.contains(&&metrics::MEMORY_BANDWIDTH) {
            selection.metrics.retain(|metric| needed.contains(metric));
        }
        // A recording can hold one that an earlier release stored unchecked.
        let calibration = calibration.filter(|stored| stored.check().is_ok());
        Self {
            evaluator: Evaluator::new(&selection, &[Label::NUMA]).without_system(),
            calibration: calibration.cloned().unwrap_or_default(),
            peak: selection.peak,
            sockets: BTreeMap::new(),
            nodes: BTreeMap::new(),
            latest: BTreeMap::new(),
            seconds: 0.0,
            latency_unit: "ns",
        }
    }

    /// Takes in the next stretch from a [`Saturation::joiner`].
    pub fn add(&mut self, stretch: &Interval) {
        let figures = Figures(self.evaluator.rows(stretch));
        let seconds = stretch.span().as_secs_f64();
        if let Some(row) = figures
            .each(Label::SOCKET, &metrics::L3_MISS_LATENCY)
            .next()
        {
            self.latency_unit = row.unit;
        }
        self.seconds += seconds;
        let sockets = || figures.each(Label::SOCKET, &metrics::MEMORY_BANDWIDTH);
        let counted = sockets().count() as u32;
        let mut calibrated = BTreeMap::new();
        for row in sockets().chain(figures.each(Label::NUMA, &metrics::MEMORY_BANDWIDTH)) {
            let Some(number) = row.scope.number(&Label::SOCKET) else {
                continue;
            };
            let is_node = row.scope.is(&Label::NUMA);
            let memory = if is_node {
                // A calibration loads whole sockets, whose limit can be that of their dies.
                self.nodes.entry(row.scope.clone()).or_default()
            } else {
                self.sockets.entry(number).or_insert_with(|| {
                    let curve = self.calibration.sockets.get(&number);
                    Memory {
                        curve: curve.filter(|curve| curve.knee().is_some()).cloned(),
                        ..Memory::default()
                    }
                })
            };
            let rate = row.value.filter(|_| !row.gap).map(|rate| rate.as_f64());
            let share = figures.of(&row.scope, &metrics::MEMORY_PEAK_RATIO);
            let reads = figures.of(&row.scope, &metrics::MEMORY_READ_RATIO);
            let latency = figures.of(&row.scope, &metrics::L3_MISS_LATENCY);
            // The sliver at the end of a run is too noisy to undo all that came before.
            let is_telling = stretch.span() >= Self::STRETCH || memory.seconds.is_empty();
            if let Some(rate) = rate.filter(|_| is_telling) {
                // The evaluator withholds the share of a peak that the traffic disproves.
                let peak = self.peak.of_socket(number, counted);
                let passes_peak = if is_node {
                    let row = figures.row(&row.scope, &metrics::MEMORY_PEAK_RATIO);
                    row.is_some_and(|row| row.passes_peak)
                } else {
                    share.is_none() && peak.is_some_and(|peak| rate > peak)
                };
                memory.test_limits(rate, passes_peak);
            }
            let tally = Tally {
                bandwidth: Mean::of(rate, seconds),
                read_bandwidth: Mean::of(
                    rate.zip(reads).map(|(rate, reads)| rate * reads),
                    seconds,
                ),
                share: Mean::of(share.filter(|_| !memory.has_passed_peak), seconds),
                latency: Mean::of(latency, seconds),
            };
            // The clock of idle memory can stop, and then gives no peak.
            let is_idle = self.peak.by_clock && rate.is_some_and(|rate| rate < LEAST_RATE);
            let pressure = memory
                .judge(tally)
                .or(is_idle.then_some(Pressure::Unsaturated));
            let mut pressure = pressure.unwrap_or(Pressure::Unknown);
            // The measured limit of a socket holds for a node whose load is like the socket's.
            match (calibrated.get(&number), share) {
                (Some(&(whole, of_socket)), Some(share)) if share < NODE_APART * whole => {
                    pressure = of_socket;
                }
                (None, Some(share)) if memory.knee().is_some() => {
                    calibrated.insert(number, (share, pressure));
                }
                _ => {}
            }
            memory.lacked_limit |= pressure == Pressure::Unknown && rate.is_some();
            memory
                .tallies
                .insert(pressure, memory.tally(pressure).plus(tally));
            *memory.seconds.entry(pressure).or_default() += seconds;
            match self.latest.get_mut(&number).filter(|_| is_node) {
                Some(socket) => socket.pressure = socket.pressure.max(pressure),
                None => _ = self.latest.insert(number, SocketLoad { rate, pressure }),
            }
        }
    }

    /// Returns the load of each socket in the last stretch.
    pub(super) fn latest(&self) -> &BTreeMap<u32, SocketLoad> {
        &self.latest
    }

    /// Returns the seconds that each socket has spent under each pressure. They never fall. A socket
    /// that has never been judged has only [`Pressure::Unknown`].
    pub fn seconds(&self) -> impl Iterator<Item = (u32, Pressure, f64)> + '_ {
        self.sockets.iter().flat_map(|(&number, socket)| {
            let times = socket.times();
            times.map(move |(pressure, seconds)| (number, pressure, seconds))
        })
    }

    /// Returns the same for each NUMA node that has only some of its socket's channels.
    pub fn seconds_of_nodes(&self) -> impl Iterator<Item = (&Scope, Pressure, f64)> {
        self.nodes.iter().flat_map(|(scope, node)| {
            let times = node.times();
            times.map(move |(pressure, seconds)| (scope, pressure, seconds))
        })
    }

    /// Returns whether a socket's traffic has ever disproved its peak.
    pub fn has_passed_peak(&self, number: u32) -> bool {
        self.sockets
            .get(&number)
            .is_some_and(|socket| socket.has_passed_peak)
    }

    /// Returns the sockets whose traffic has disproved their peak.
    pub fn passed_peaks(&self) -> impl Iterator<Item = u32> + '_ {
        self.sockets
            .keys()
            .copied()
            .filter(|&number| self.has_passed_peak(number))
    }

    /// Returns the sockets whose traffic has disproved their calibration.
    pub fn passed_ceilings(&self) -> impl Iterator<Item = u32> + '_ {
        let passed = self
            .sockets
            .iter()
            .filter(|(_, socket)| socket.has_passed_curve);
        passed.map(|(&number, _)| number)
    }

    /// Returns the measured limit of one die, unless traffic has disproved the socket's calibration.
    pub(super) fn die_ceiling(&self, number: u32) -> Option<f64> {
        let is_disproved = self
            .sockets
            .get(&number)
            .is_some_and(|socket| socket.has_passed_curve);
        let curve = self.calibration.sockets.get(&number)?;
        curve.die_ceiling.filter(|_| !is_disproved)
    }

    /// Returns the pressure on a socket over the whole run.
    pub(super) fn of_socket(&self, number: u32) -> Pressure {
        let socket = self.sockets.get(&number);
        socket.map_or(Pressure::Unknown, |socket| socket.pressure(self.seconds))
    }

    /// Returns the highest pressure on a socket or on any of its NUMA nodes.
    pub(super) fn most_within(&self, number: u32) -> Pressure {
        let nodes = self.nodes.iter();
        let own = nodes.filter(|(scope, _)| scope.number(&Label::SOCKET) == Some(number));
        let pressures = own.map(|(_, node)| node.pressure(self.seconds));
        pressures.fold(self.of_socket(number), Pressure::max)
    }

    /// Returns the pressure on the socket that `scope` is part of.
    fn around(&self, scope: &Scope) -> Pressure {
        let socket = scope.number(&Label::SOCKET);
        socket.map_or(Pressure::Unknown, |socket| self.of_socket(socket))
    }

    fn why_unknown(&self, number: u32, socket: &Memory) -> Missing {
        let has_peak = self.peak.of_socket(number, 1).is_some();
        Missing::Other(if socket.lacked_limit && has_peak {
            format!(
                "socket {number} carried more than its peak, so that figure is wrong; 'uncore \
                 calibrate' measures the real limit"
            )
        } else if socket.has_passed_curve {
            format!(
                "socket {number} carried far more than its measured ceiling; run 'uncore calibrate' \
                 again"
            )
        } else if socket.lacked_limit {
            let cause = self.peak.why_absent.as_ref().map(|why| format!(" ({why})"));
            format!(
                "the peak is not known{}; give it with --peak, or run 'uncore calibrate'",
                cause.unwrap_or_default()
            )
        } else {
            return Missing::Time;
        })
    }

    /// Says how high and for how long a memory ran in the stretches of `tally`.
    fn evidence(&self, scope: &Scope, memory: &Memory, tally: Tally) -> Option<String> {
        let level = match memory.knee() {
            Some(knee) => format!(
                "{:.1} GB/s, where its measured knee for reads is {:.1} GB/s,",
                tally.bandwidth.value()? / 1e9,
                knee / 1e9
            ),
            None => format!("{:.0}% of its peak", tally.share.value()? * 100.0),
        };
        let unit = self.latency_unit;
        let latency = match (memory.usual_latency(), tally.latency.value()) {
            (Some(low), Some(high)) if high.round() > low.round() => {
                format!(", and miss latency rose from {low:.0} to {high:.0} {unit}")
            }
            (_, Some(high)) => format!(", and miss latency was {high:.0} {unit}"),
            _ => String::new(),
        };
        let percent = 100.0 * tally.seconds() / self.seconds;
        Some(format!(
            "{} ran at {level} for {percent:.0}% of the run{latency}",
            in_words(scope)
        ))
    }

    fn finding(&self, scope: Scope, memory: &Memory, readers: &Readers) -> Option<Finding> {
        let saturated = memory.tally(Pressure::Saturated);
        let (is_certain, tally) = match memory.pressure(self.seconds) {
            Pressure::Saturated => (true, saturated),
            Pressure::Possible => (false, saturated.plus(memory.tally(Pressure::Possible))),
            Pressure::Unsaturated | Pressure::Unknown => return None,
        };
        let origin = readers.origin(Load {
            bytes: tally.bandwidth.sum,
            reads: tally
                .read_bandwidth
                .value()
                .map(|_| tally.read_bandwidth.sum),
        });
        let mut others = self.sockets.keys();
        let has_spare = others.any(|&other| self.of_socket(other) == Pressure::Unsaturated);
        let (kind, conclusion) = match (is_certain, origin) {
            (true, Origin::Command) => ("saturation", "memory bandwidth limits this run"),
            (true, _) => ("saturation", "its memory is saturated"),
            (false, _) => ("possible_saturation", "its memory may be saturated"),
        };
        let lead = match (is_certain, origin) {
            (true, Origin::Command) => "Memory bandwidth limits this run",
            (true, _) => "The memory is saturated",
            (false, _) => "The memory may be saturated",
        };
        let next = match (is_certain, memory.knee()) {
            _ if scope.is(&Label::NUMA) => SPREAD,
            (true, _) => advice(origin, has_spare),
            (false, None) => {
                "To find out, measure this machine's limit with 'uncore calibrate', or see whether \
                 more load raises the bandwidth or only the miss latency."
            }
            (false, Some(_)) => {
                "Traffic with writes can stop below the knee for reads. To find out, see whether \
                 more load raises the bandwidth or only the miss latency."
            }
        };
        let evidence = self.evidence(&scope, memory, tally)?;
        let whose = readers.explain(origin);
        Some(Finding {
            cause: None,
            kind,
            scope,
            value: tally.seconds() / self.seconds,
            text: format!("{evidence}: {conclusion}. {whose}"),
            headline: format!("{lead}: {evidence}"),
            whose: Some(whose),
            next,
        })
    }

    pub(super) fn conclude(&self, readers: &Readers) -> Checked {
        let outcome = |(&number, socket)| match self.of_socket(number) {
            Pressure::Unknown => Err(self.why_unknown(number, socket)),
            _ => Ok(self.finding(Scope::socket(number), socket, readers)),
        };
        let mut checked = Checked::from_iter(self.sockets.iter().map(outcome));
        for (scope, node) in &self.nodes {
            // Otherwise its socket's finding says as much.
            if node.pressure(self.seconds) > self.around(scope) {
                let finding = self.finding(scope.clone(), node, readers);
                checked.findings.extend(finding);
            }
        }
        checked
            .findings
            .sort_by_key(|finding| finding.kind != "saturation");
        checked
    }

    /// Says why some NUMA nodes were not judged, unless the reason for their sockets covers that.
    pub(super) fn check_nodes(&self, numa: &NumaMap) -> Checked {
        if let Some(reason) = numa
            .why_unknown
            .as_ref()
            .filter(|_| !self.sockets.is_empty())
        {
            return Missing::Other(format!("their channels are not known: {reason}")).into();
        }
        let unknown = self.nodes.iter().find(|(scope, node)| {
            node.pressure(self.seconds) == Pressure::Unknown
                && self.around(scope) != Pressure::Unknown
        });
        match unknown {
            None => Checked::default(),
            Some((scope, node)) if node.lacked_limit => {
                let name = in_words(scope);
                let fault = if node.has_passed_peak {
                    format!("{name} carried more than its peak, so that figure is wrong")
                } else {
                    format!("the peak of {name} is not known")
                };
                Missing::Other(format!("{fault}; give the machine's with --peak")).into()
            }
            Some(_) => Missing::Time.into(),
        }
    }
}
