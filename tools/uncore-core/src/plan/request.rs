// SPDX-License-Identifier: GPL-2.0

//! What a run asks for, before anything is known of the machine.

use crate::catalogue::scope::Label;
use crate::catalogue::{Group, Metric};
use std::time::Duration;
use uncore_os::workers::Mode;

/// What takes the samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum SourceKind {
    /// The module's timers: [`Trace`](crate::source::Trace).
    Module,
    /// perf's own timers: [`Timer`](crate::source::Timer).
    Timer,
    /// System calls: [`Poll`](crate::source::Poll).
    Poll,
}

/// When the reader wants its samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Delivery {
    /// Each interval as soon as it is over. The source can change during the run, so the entries
    /// do not make a recording.
    #[default]
    Intervals,
    /// In batches, several times a second. That is the cheapest way to sample often.
    Batches,
    /// Only their sum over the run matters.
    Totals,
    /// Whenever it calls [`Monitor::hurry`](crate::Monitor::hurry), and at least once a period.
    /// The intervals that it has not asked for can lack the tasks, which a later one then has. If
    /// thousands of processes end meanwhile, the lightest are [joined](crate::User::is_joined).
    OnDemand,
}

/// What to count if a request names nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Defaults {
    /// The catalogue's default metrics.
    #[default]
    Catalogue,
    /// Those of them that pass a test, which is also given the kinds of scope. No other event then
    /// competes for the counters.
    Filtered(fn(&Metric, &[Label]) -> bool),
    /// As many of these as the machine has.
    Listed(Vec<&'static Metric>),
}

/// What a run asks for. [`Plan::new`](crate::Plan::new) joins it to a machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The metrics that it cannot do without.
    pub metrics: Vec<&'static Metric>,
    /// Raw events in perf's syntax, which it cannot do without either.
    pub events: Vec<String>,
    /// The machine must have some metric of each of these.
    pub groups: Vec<&'static Group>,
    /// These are counted where the machine has them.
    pub optional: Vec<&'static Metric>,
    /// What stands in for those four if all are empty.
    pub defaults: Defaults,
    /// Metrics that it needs besides, each with any kind of scope that it is needed for.
    pub watched: Vec<(&'static Metric, Option<Label>)>,
    /// The metrics of tasks' work that it names. They take no uncore counters, so they add to the rest.
    pub work: Vec<&'static Metric>,
    /// The kinds of scope that get rows.
    pub per: Vec<Label>,
    /// It asks for what resctrl counts of the heaviest cgroups.
    pub has_resctrl: bool,
    /// The reader reads counters of its own, such as a command's, when each interval arrives.
    pub reads_beside: bool,
    /// The machine's peak in bytes a second, if the user has given it.
    pub peak: Option<f64>,
    /// The time between samples.
    pub period: Duration,
    /// When the samples are wanted.
    pub delivery: Delivery,
    /// Without it, the plan picks the cheapest source that can deliver them so.
    pub source: Option<SourceKind>,
    /// The threads that poll the counters. Without it, a BPF program reads them where it can.
    pub mode: Option<Mode>,
    /// The period at which a second source samples the memory traffic.
    pub resolution: Option<Duration>,
}

impl Request {
    /// Asks for the default metrics, once in each `period`.
    pub fn new(period: Duration) -> Self {
        Self {
            metrics: Vec::new(),
            events: Vec::new(),
            groups: Vec::new(),
            optional: Vec::new(),
            defaults: Defaults::default(),
            watched: Vec::new(),
            work: Vec::new(),
            per: Vec::new(),
            has_resctrl: false,
            reads_beside: false,
            peak: None,
            period,
            delivery: Delivery::default(),
            source: None,
            mode: None,
            resolution: None,
        }
    }

    /// Returns whether it names no metric, event or group.
    pub fn is_default(&self) -> bool {
        self.metrics.is_empty() && self.events.is_empty() && self.groups.is_empty()
    }

    /// Returns whether it asks what processes or cgroups read.
    pub fn has_tasks(&self) -> bool {
        self.per.iter().any(Label::is_of_tasks)
    }

    /// Returns whether it names the group of this `name`.
    pub fn has_group(&self, name: &str) -> bool {
        self.groups.iter().any(|group| group.name == name)
    }

    /// Returns the metrics that it names, one by one or through a group.
    pub fn named_metrics(&self) -> impl Iterator<Item = &'static Metric> + '_ {
        let of_groups = self.groups.iter().flat_map(|group| group.metrics());
        self.metrics.iter().copied().chain(of_groups)
    }
}
