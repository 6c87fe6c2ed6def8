// SPDX-License-Identifier: GPL-2.0

//! The metrics, and how each follows from the events.

use crate::plan::{Probe, Quantity, Quantity::*, Selection};
use crate::sample::{Measured, Sample};
use crate::{input, Scope};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// How a metric follows from quantities, each of which is first summed over the scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    Sum(&'static [Quantity]),
    PerSecond(&'static [Quantity]),
    /// The first over the second, times a constant.
    Ratio(&'static [Quantity], &'static [Quantity], f64),
}

/// A figure that means the same on every generation that has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub formula: Formula,
    pub description: &'static str,
}

const MEMORY: &[Quantity] = &[ReadBytes, WriteBytes, MemoryBytes];

impl Metric {
    /// Every metric, in the order of the output.
    #[rustfmt::skip]
    pub const ALL: [Self; 13] = {
        use Formula::*;
        const fn metric(
            name: &'static str, unit: &'static str, formula: Formula, description: &'static str,
        ) -> Metric {
            Metric { name, unit, formula, description }
        }
        [
            metric("memory_read_bytes", "bytes", Sum(&[ReadBytes]), "Data read from DRAM"),
            metric("memory_write_bytes", "bytes", Sum(&[WriteBytes]), "Data written to DRAM"),
            metric("memory_bytes", "bytes", Sum(MEMORY), "Data read from and written to DRAM"),
            metric("memory_read_bandwidth", "bytes/s", PerSecond(&[ReadBytes]), "DRAM read rate"),
            metric("memory_write_bandwidth", "bytes/s", PerSecond(&[WriteBytes]), "DRAM write rate"),
            metric("memory_bandwidth", "bytes/s", PerSecond(MEMORY), "DRAM read and write rate"),
            metric("memory_bus_utilisation", "ratio", Ratio(&[DataSlots], &[MemoryClocks], 0.5),
                "Share of the data bus in use: how near bandwidth is to its peak"),
            metric("l3_accesses", "count", Sum(&[L3Accesses]), "L3 lookups"),
            metric("l3_misses", "count", Sum(&[L3Misses]), "L3 lookups that missed"),
            metric("l3_miss_ratio", "ratio", Ratio(&[L3Misses], &[L3Accesses], 1.0),
                "Share of L3 lookups that missed"),
            metric("l3_miss_latency", "ns",
                Ratio(&[LatencyNanoseconds, LatencyCycles], &[LatencyRequests], 1.0),
                "Mean time to serve an L3 miss; in core cycles before Zen 4"),
            metric("link_out_bytes", "bytes", Sum(&[LinkOutBytes]), "Data sent to other sockets"),
            metric("link_in_bytes", "bytes", Sum(&[LinkInBytes]), "Data received from other sockets"),
        ]
    };

    fn terms(&self) -> (&'static [Quantity], &'static [Quantity]) {
        match self.formula {
            Formula::Sum(terms) | Formula::PerSecond(terms) => (terms, &[]),
            Formula::Ratio(above, below, _) => (above, below),
        }
    }

    /// Returns whether `quantity` enters into this metric.
    pub fn uses(&self, quantity: &Quantity) -> bool {
        let (above, below) = self.terms();
        above.contains(quantity) || below.contains(quantity)
    }

    /// Returns whether `probes` hold what this metric needs.
    pub fn is_measured_by(&self, probes: &[Probe]) -> bool {
        let (above, below) = self.terms();
        let has = |terms: &[Quantity]| probes.iter().any(|probe| terms.contains(&probe.quantity));
        has(above) && (below.is_empty() || has(below))
    }

    fn row(&self, scope: Scope, events: &[Event<'_>]) -> Option<Row> {
        let (above, below) = self.terms();
        let total = Total::of(events, above)?;
        let value = match self.formula {
            Formula::Sum(_) => total.amount.map(Value::Count),
            Formula::PerSecond(_) => total.amount.map(|_| Value::Real(total.rate)),
            Formula::Ratio(.., factor) => {
                let below = Total::of(events, below)?;
                // Events that shared counters ran together only if they were in one group.
                let together = !(total.scaled || below.scaled) || total.running == below.running;
                let both = total.amount.zip(below.amount).filter(|_| together);
                both.map(|(a, b)| Value::Real(a as f64 / b as f64 * factor))
            }
        };
        let in_cycles = above.contains(&LatencyCycles)
            && events
                .iter()
                .any(|(probe, _)| probe.quantity == LatencyCycles);
        let unit = if in_cycles { "cycles" } else { self.unit };
        Some(total.row(
            scope,
            self.name,
            value.filter(|v| v.as_f64().is_finite()),
            unit,
        ))
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl std::str::FromStr for Metric {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let name = text.trim().to_lowercase().replace(['-', ' '], "_");
        let name = name.replace("utilization", "utilisation");
        let found = Self::ALL.into_iter().find(|metric| metric.name == name);
        found.ok_or_else(|| input::unknown("metric", &name, Self::ALL.map(|m| m.name.into())))
    }
}

/// How finely to break figures down. The system and the sockets are always given.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Per {
    Socket,
    Channel,
    L3,
}

/// A metric's value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    Count(u128),
    Real(f64),
}

impl Value {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Count(count) => count as f64,
            Self::Real(real) => real,
        }
    }
}

/// One metric for one scope.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub scope: Scope,
    /// The name of a [`Metric`], or a raw event.
    pub metric: String,
    /// `None` if any of its events did not run, or if it is a ratio of nothing.
    pub value: Option<Value>,
    pub unit: &'static str,
    /// The share of the time that its events ran, on average.
    pub coverage: f64,
    /// Some events shared their counters, and were scaled up.
    pub scaled: bool,
    /// Some events are missing for part of the time, as when a domain was offline.
    pub gap: bool,
}

type Event<'a> = (&'a Probe, &'a Measured);

/// Quantities summed over a scope.
struct Total {
    amount: Option<u128>,
    /// Per second, each event by its own clock.
    rate: f64,
    running: u128,
    coverage: f64,
    scaled: bool,
    gap: bool,
}

impl Total {
    /// Returns `None` if the scope has no event for any of `quantities`.
    fn of(events: &[Event<'_>], quantities: &[Quantity]) -> Option<Self> {
        let parts = || {
            events
                .iter()
                .filter(|(p, _)| quantities.contains(&p.quantity))
        };
        let amount =
            |(probe, measured): &Event<'_>| measured.estimate()?.checked_mul(probe.factor.into());
        parts().next().map(|_| Self {
            amount: parts().try_fold(0u128, |sum, part| sum.checked_add(amount(part)?)),
            rate: parts().map(|(p, m)| m.rate() * p.factor as f64).sum(),
            running: parts().map(|(_, m)| u128::from(m.running)).sum(),
            coverage: parts().map(|(_, m)| m.coverage()).sum::<f64>() / parts().count() as f64,
            scaled: parts().any(|(_, measured)| measured.is_scaled()),
            gap: parts().any(|(_, measured)| measured.gap > 0),
        })
    }

    fn row(&self, scope: Scope, metric: &str, value: Option<Value>, unit: &'static str) -> Row {
        Row {
            scope,
            metric: metric.into(),
            value,
            unit,
            coverage: self.coverage,
            scaled: self.scaled,
            gap: self.gap,
        }
    }
}

/// Works out the selected metrics of `sample`, in the order of scopes and then of metrics.
pub fn rows(sample: &Sample, selection: &Selection, per: &[Per]) -> Vec<Row> {
    let mut scopes = BTreeMap::<Scope, Vec<Event<'_>>>::new();
    for (probe, measured) in &sample.events {
        let narrow = match probe.scope {
            Scope::Channel(..) => per.contains(&Per::Channel),
            Scope::L3(_) => per.contains(&Per::L3),
            Scope::System | Scope::Socket(_) => false,
        };
        let wide = [Scope::System, Scope::Socket(probe.domain.socket())];
        for scope in wide.into_iter().chain(narrow.then_some(probe.scope)) {
            scopes.entry(scope).or_default().push((probe, measured));
        }
    }

    let mut rows = Vec::new();
    for (scope, events) in scopes {
        rows.extend(selection.wanted().filter_map(|m| m.row(scope, &events)));
        for event in &selection.events {
            if let Some(total) = Total::of(&events, &[Raw(event.clone())]) {
                rows.push(total.row(scope, event, total.amount.map(Value::Count), "count"));
            }
        }
    }
    rows
}
