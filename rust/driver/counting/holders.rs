// SPDX-License-Identifier: GPL-2.0

//! The debugfs table of who holds each counter, as `Documentation/ABI/` describes it.

use super::{
    domain::Domain,
    Counting,
    Registered, //
};
use crate::abstractions::{
    debugfs,
    perf::Owner,
    task::Process, //
};
use core::sync::atomic::Ordering::Relaxed;
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print, //
};

#[derive(Clone, Copy)]
struct Holder {
    control: u64,
    owner: Owner,
    opener: Process,
}

impl debugfs::Content for Counting {
    fn show(&self, file: &SeqFile) -> Result {
        seq_print!(file, "pmu         cpu counter config             holder\n");
        let inventory = self.machine.inventory.lock();
        for pmu in inventory.pmus.iter() {
            for domain in inventory.domains.iter() {
                show_bank(file, pmu, domain)?;
            }
        }
        Ok(())
    }
}

fn show_bank(file: &SeqFile, pmu: &Registered, domain: &Domain) -> Result {
    let bank = pmu
        .bank_in(domain)
        .and_then(|bank| domain.banks().get(bank));
    let (Some(bank), Some(cpu)) = (bank, domain.owner()) else {
        return Ok(());
    };
    let mut holders = KVec::from_elem(None, bank.layout.counters.into(), GFP_KERNEL)?;
    pmu.for_each_active(|event, data| {
        let holder = holders.get_mut(data.counter.load(Relaxed));
        if let Some(holder) = holder.filter(|_| data.domain.id == domain.id) {
            *holder = Some(Holder {
                control: data.control,
                owner: event.owner(),
                opener: data.opener,
            });
        }
    });

    let name = pmu.name().to_str()?;
    for (index, holder) in holders.iter().enumerate() {
        seq_print!(file, "{:<10} {:>4} {:>7} ", name, cpu.as_u32(), index);
        let Some(Holder {
            control,
            owner,
            opener,
        }) = holder
        else {
            seq_print!(file, "{:<18} free\n", "-");
            continue;
        };
        seq_print!(file, "{:<#18x} ", control);
        match owner {
            Owner::Kernel => seq_print!(file, "kernel\n"),
            Owner::User => seq_print!(file, "user {}\n", opener),
            Owner::Orphaned => seq_print!(file, "orphaned {}\n", opener),
        }
    }
    Ok(())
}
