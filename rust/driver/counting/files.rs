// SPDX-License-Identifier: GPL-2.0

//! The sysfs files of a counting PMU, as `Documentation/ABI/` lists them.

use super::pmu::CountingPmu;
use crate::{
    abstractions::sysfs::{
        CpuList,
        Directory,
        Groups, //
    },
    hw::part::Part, //
};
use kernel::{
    cpumask::CpumaskVar,
    prelude::*, //
};

impl CpuList for CountingPmu {
    fn cpus(&self) -> Result<CpumaskVar> {
        let mut mask = CpumaskVar::new_zero(GFP_KERNEL)?;
        self.owners().for_each(|cpu| mask.set(cpu));
        Ok(mask)
    }
}

/// Builds the files of `pmu`.
pub(super) fn of(pmu: &CountingPmu, part: &Part) -> Result<Groups> {
    let mut top = Directory::top();
    top.cpus(fmt!("cpumask"), pmu.clone())?;
    if let Some((node, channel)) = pmu.controller {
        top.text(fmt!("node"), fmt!("{node}"))?;
        top.text(fmt!("channel"), fmt!("{channel}"))?;
    }

    let mut format = Directory::named(c"format");
    for field in pmu.block.fields() {
        format.text(fmt!("{}", field.name), format_args!("config:{field}"))?;
    }

    let mut events = Directory::named(c"events");
    for event in part.named_events(pmu.block) {
        events.text(format_args!("{event}"), format_args!("{}", event.terms()))?;
        if let Some((scale, unit)) = event.unit.shown() {
            events.text(format_args!("{event}.scale"), format_args!("{scale}"))?;
            events.text(format_args!("{event}.unit"), fmt!("{unit}"))?;
        }
    }

    Groups::new([top, format, events])
}
