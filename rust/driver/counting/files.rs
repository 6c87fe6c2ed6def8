// SPDX-License-Identifier: GPL-2.0

//! The sysfs files of a counting PMU, as `Documentation/ABI/` lists them.

use super::pmu::CountingPmu;
use crate::abstractions::sysfs::{
    CpuList,
    Directory,
    Groups, //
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
pub(super) fn of(pmu: &CountingPmu) -> Result<Groups> {
    let mut top = Directory::top();
    top.cpus(fmt!("cpumask"), pmu.clone())?;

    let mut format = Directory::named(c"format");
    for field in pmu.block.fields() {
        format.text(fmt!("{}", field.name), format_args!("config:{field}"))?;
    }

    Groups::new([top, format])
}
