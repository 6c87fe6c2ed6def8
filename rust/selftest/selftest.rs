// SPDX-License-Identifier: GPL-2.0

//! A client of `amd_uncore_rs`: the manual's example, and the tests' way into the kernel.
//!
//! While it is loaded it holds one kernel counter, chosen by its parameters. Reading
//! `amd_uncore_selftest/counter` in debugfs shows it, and writing 0 or 1 disables or enables it.

#![forbid(unsafe_code)]

use amd_uncore::{
    run_on,
    CounterAttr,
    KernelCounter,
    Reading, //
};
use kernel::{
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    debugfs,
    fmt,
    prelude::*,
    str::kstrtobool_bytes,
    uaccess::UserSliceReader, //
};

module! {
    type: Selftest,
    name: "amd_uncore_selftest",
    description: "Example client of amd_uncore_rs",
    license: "GPL v2",
    params: {
        pmu: u32 {
            default: 0,
            description: "The PMU, from its type file in sysfs",
        },
        config: u64 {
            default: 0,
            description: "The event",
        },
        cpu: u32 {
            default: 0,
            description: "A CPU of the domain to count",
        },
        sample_period: u64 {
            default: 0,
            description: "Events between overflows, or 0",
        },
    },
}

struct Selftest {
    _file: Pin<KBox<debugfs::File<Client>>>,
}

impl kernel::Module for Selftest {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let attr = CounterAttr {
            pmu: module_parameters::pmu.value(),
            config: module_parameters::config.value(),
            sample_period: module_parameters::sample_period.value(),
            pinned: false,
        };
        let cpu = CpuId::from_u32(module_parameters::cpu.value()).ok_or(ENODEV)?;
        let counter = KernelCounter::new(&attr, cpu)?;
        counter.enable();

        let directory = debugfs::Dir::new(c"amd_uncore_selftest");
        let file = directory.read_write_file(c"counter", Client(counter));
        Ok(Self {
            _file: KBox::pin_init(file, GFP_KERNEL)?,
        })
    }
}

struct Client(KernelCounter);

impl debugfs::Writer for Client {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(counter) = self;
        writeln!(f, "owner {:?}", counter.owner())?;
        writeln!(f, "cpu {}", counter.cpu().map_or(-1, i32::from))?;

        // Only the counter's own CPU can read it without a lock.
        for cpu in (0..nr_cpu_ids()).filter_map(CpuId::from_u32) {
            if let Ok(Some(reading)) = run_on(cpu, |irqs_off| counter.read_local(irqs_off)) {
                let Reading {
                    count,
                    enabled,
                    running,
                } = reading;
                writeln!(f, "local {} {count} {enabled} {running}", cpu.as_u32())?;
            }
        }
        let Reading {
            count,
            enabled,
            running,
        } = counter.read();
        writeln!(f, "read {count} {enabled} {running}")
    }
}

impl debugfs::Reader for Client {
    fn read_from_slice(&self, text: &mut UserSliceReader) -> Result {
        match kstrtobool_bytes(&[text.read::<u8>()?])? {
            true => self.0.enable(),
            false => self.0.disable(),
        }
        Ok(())
    }
}
