// SPDX-License-Identifier: GPL-2.0

//! `uncore list`.

use crate::{output, table};
use anyhow::Result;
use std::collections::BTreeSet;
use std::process::ExitCode;
use uncore::metric::Formula;
use uncore::plan::{Probe, Quantity};
use uncore::{Machine, Metric, Selection};
use uncore_hw::block::Block;
use uncore_hw::events::{NamedEvent, Unit};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Section {
    #[value(alias = "domain")]
    Domains,
    #[value(alias = "event")]
    Events,
    #[value(alias = "metric")]
    Metrics,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// List only these
    #[arg(value_name = "SECTION", ignore_case = true)]
    sections: Vec<Section>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let machine = Machine::discover()?;
    let part = machine.part;
    let generation = part.generation();
    let mut text = format!(
        "Family {:#x}, model {:#x}: {}\n",
        part.family,
        part.model,
        generation.map_or("no source gives its events".into(), |g| format!("{g:?}"))
    );
    for (section, body) in [
        (Section::Domains, domains(&machine)),
        (Section::Events, events(&machine)),
        (Section::Metrics, metrics(&machine)?),
    ] {
        if arguments.sections.is_empty() || arguments.sections.contains(&section) {
            text += &format!("\n{body}");
        }
    }
    output::print(text)?;
    Ok(ExitCode::SUCCESS)
}

fn domains(machine: &Machine) -> String {
    let mut lines = vec![["PMU", "scope", "socket", "CPU"].map(String::from).to_vec()];
    lines.extend(machine.sites.iter().map(|site| {
        vec![
            site.pmu.name.clone(),
            site.scope.to_string(),
            site.domain.socket().to_string(),
            site.cpu.to_string(),
        ]
    }));
    let lines = table::align(&lines);
    let lines: Vec<_> = lines.lines().collect();
    format!("Domains\n  {}\n", lines.join("\n  "))
}

fn blocks(machine: &Machine) -> Vec<Block> {
    let mut blocks: Vec<_> = machine.sites.iter().map(|site| site.pmu.block).collect();
    blocks.dedup();
    blocks
}

fn events(machine: &Machine) -> String {
    let mut text =
        String::from("Events, for 'uncore stat --event PMU/NAME/' or 'PMU/FIELD=N,.../'\n");
    for block in blocks(machine) {
        let fields: Vec<_> = block.fields().iter().map(|field| field.name).collect();
        text += &format!("  {}: {}\n", block.pmu_name(), fields.join(", "));
        let named: Vec<_> = machine.part.named_events(block).collect();
        if named.is_empty() {
            text += "    no named events on this processor; raw ones still count\n";
        }
        for event in named {
            let each = match event.unit {
                Unit::Events => String::new(),
                Unit::Bytes(bytes) => format!("{bytes} B"),
                Unit::Nanoseconds(time) => format!("{time} ns"),
                Unit::Cycles(cycles) => format!("{cycles} cycles"),
            };
            text += &format!(
                "    {:21} {each:>9}  {}\n",
                event.to_string(),
                event.terms()
            );
        }
    }
    text
}

fn metrics(machine: &Machine) -> Result<String> {
    let mut text = String::from(
        "Metrics, for 'uncore stat --metric NAME'; each event is summed over the scope\n",
    );
    for metric in Metric::ALL {
        let selection = Selection {
            metrics: vec![metric],
            events: Vec::new(),
        };
        let probes = selection.probes(machine)?;
        let in_cycles = probes.iter().any(|p| p.quantity == Quantity::LatencyCycles);
        let unit = if in_cycles { "cycles" } else { metric.unit };
        let formula = if metric.is_measured_by(&probes) {
            format!("= {}", formula(machine, metric.formula, &probes))
        } else {
            "not available: no source gives the events here, or their PMU is missing".into()
        };
        let description = metric.description;
        text += &format!("  {metric} ({unit})\n    {description}\n    {formula}\n");
    }
    Ok(text)
}

/// Writes a formula in the events that `uncore stat` opens for it.
fn formula(machine: &Machine, formula: Formula, probes: &[Probe]) -> String {
    let sum = |quantities: &[Quantity]| {
        let wanted = probes.iter().filter(|p| quantities.contains(&p.quantity));
        let terms = wanted.filter_map(|probe| event_of(machine, probe).map(term));
        Vec::from_iter(terms.collect::<BTreeSet<_>>())
    };
    let operand = |quantities| match &sum(quantities)[..] {
        [only] if !only.contains(' ') => only.clone(),
        terms => format!("({})", terms.join(" + ")),
    };
    match formula {
        Formula::Sum(terms) => sum(terms).join(" + "),
        Formula::PerSecond(terms) => format!("{} / seconds", operand(terms)),
        Formula::Ratio(above, below, 1.0) => format!("{} / {}", operand(above), operand(below)),
        Formula::Ratio(above, below, factor) => {
            format!("{factor} * {} / {}", operand(above), operand(below))
        }
    }
}

fn event_of(machine: &Machine, probe: &Probe) -> Option<NamedEvent> {
    let site = machine.sites.iter().find(|s| s.pmu.name == probe.pmu)?;
    let mut named = machine.part.named_events(site.pmu.block);
    named.find(|event| event.config == probe.config)
}

/// Writes an event times its factor. `N` stands for every channel or link.
fn term(event: NamedEvent) -> String {
    let numbered = if event.instance.is_some() { "_N" } else { "" };
    let name = format!("{}/{}{numbered}/", event.block.pmu_name(), event.stem);
    match event.unit.factor() {
        1 => name,
        factor => format!("{factor} * {name}"),
    }
}
