// SPDX-License-Identifier: GPL-2.0

//! The file `nmi`: writing N reads the counter from N NMIs, and reading tells what they saw.

use crate::contexts::Interrupter;
use amd_uncore::{
    debugfs,
    IrqsOff,
    KernelCounter, //
};
use core::sync::atomic::{
    AtomicU64,
    Ordering::Relaxed, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::Arc,
    uaccess::UserSliceReader, //
};

pub(crate) struct Reader {
    counter: Arc<KernelCounter>,
    reads: AtomicU64,
    backwards: AtomicU64,
    highest: AtomicU64,
}

impl Reader {
    pub(crate) fn new(counter: Arc<KernelCounter>) -> Self {
        Self {
            counter,
            reads: AtomicU64::new(0),
            backwards: AtomicU64::new(0),
            highest: AtomicU64::new(0),
        }
    }

    fn read(&self, irqs_off: &IrqsOff) {
        if let Some(reading) = self.counter.read_local(irqs_off) {
            self.reads.fetch_add(1, Relaxed);
            if self.highest.fetch_max(reading.count, Relaxed) > reading.count {
                self.backwards.fetch_add(1, Relaxed);
            }
        }
    }
}

impl debugfs::Content for Reader {
    fn show(&self, f: &SeqFile) -> Result {
        seq_print!(f, "reads {}\n", self.reads.load(Relaxed));
        seq_print!(f, "backwards {}\n", self.backwards.load(Relaxed));
        seq_print!(f, "highest {}\n", self.highest.load(Relaxed));
        Ok(())
    }

    fn store(&self, mut text: UserSliceReader) -> Result {
        let mut buffer = [0; 8];
        let digits = buffer.get_mut(..text.len()).ok_or(EINVAL)?;
        text.read_slice(digits)?;
        let count: u16 = core::str::from_utf8(digits)?
            .trim()
            .parse()
            .map_err(|_| EINVAL)?;

        let mut interrupter = Interrupter::new()?;
        for _ in 0..count {
            let cpu = self.counter.cpu().ok_or(ENODEV)?;
            interrupter.nmi_on(cpu, |irqs_off| self.read(irqs_off))?;
        }
        Ok(())
    }
}
