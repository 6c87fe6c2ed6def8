// SPDX-License-Identifier: GPL-2.0

//! CPU identification and performance counter registers on x86.
//!
//! C headers: `arch/x86/include/asm/{cpufeature,msr,processor}.h`

use super::cpu::{
    self,
    IrqsOff, //
};
use crate::bindings;
use core::ops::Range;
use kernel::{
    cpu::CpuId,
    prelude::*, //
};

/// A CPU vendor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vendor {
    Amd,
    Hygon,
    Other,
}

/// A feature bit as the kernel sees it, after its quirks and `clearcpuid=`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Feature {
    Topoext = bindings::X86_FEATURE_TOPOEXT,
    PerfctrNb = bindings::X86_FEATURE_PERFCTR_NB,
    PerfctrLlc = bindings::X86_FEATURE_PERFCTR_LLC,
    PerfmonV2 = bindings::X86_FEATURE_PERFMON_V2,
}

/// Returns whether the boot CPU has `feature`.
pub(crate) fn has(feature: Feature) -> bool {
    // SAFETY: Every `Feature` is a valid bit number.
    unsafe { bindings::shim_boot_cpu_has(feature as u32) }
}

/// Returns the boot CPU's vendor.
pub(crate) fn vendor() -> Vendor {
    // SAFETY: Reads data that is constant after boot.
    match u32::from(unsafe { bindings::shim_boot_cpu_vendor() }) {
        bindings::X86_VENDOR_AMD => Vendor::Amd,
        bindings::X86_VENDOR_HYGON => Vendor::Hygon,
        _ => Vendor::Other,
    }
}

/// Returns the boot CPU's family.
pub(crate) fn family() -> u8 {
    // SAFETY: Reads data that is constant after boot.
    unsafe { bindings::shim_boot_cpu_family() }
}

/// Returns the boot CPU's model.
pub(crate) fn model() -> u8 {
    // SAFETY: Reads data that is constant after boot.
    unsafe { bindings::shim_boot_cpu_model() }
}

/// The ids of what a CPU shares with others.
pub(crate) struct Topology {
    /// The physical package.
    pub(crate) package: u32,
    /// The last-level cache.
    pub(crate) llc: u32,
    /// The node of CPUID leaf 0x8000001E, which is not the NUMA node.
    pub(crate) node: u32,
}

/// Returns the topology of `cpu`, which is meaningful once that CPU has been online.
pub(crate) fn topology(cpu: CpuId) -> Result<Topology> {
    if !cpu::is_possible(cpu) {
        return Err(ENODEV);
    }
    Ok(Topology {
        // SAFETY: `cpu` is possible, so it has per-CPU data.
        package: unsafe { bindings::shim_package_id(cpu.as_u32()) },
        // SAFETY: As above.
        llc: unsafe { bindings::shim_llc_id(cpu.as_u32()) },
        // SAFETY: As above.
        node: unsafe { bindings::shim_amd_node_id(cpu.as_u32()) },
    })
}

/// Returns EAX, EBX, ECX and EDX of a CPUID leaf on this CPU.
pub(crate) fn cpuid(leaf: u32, _: &IrqsOff) -> [u32; 4] {
    let mut registers = [0; 4];
    let [eax, ebx, ecx, edx] = &mut registers;
    // SAFETY: The four pointers are valid for writes, and CPUID has no side effect.
    unsafe { bindings::shim_cpuid(leaf, eax, ebx, ecx, edx) };
    registers
}

/// A model-specific register that belongs to a performance counter.
///
/// Writing an arbitrary MSR can break memory safety, so no other kind can be named. An access to a
/// register that the CPU lacks is caught by the kernel, which logs it and reads zero.
///
/// # Invariants
///
/// The address lies in one of [`CounterMsr::WINDOWS`].
#[derive(Clone, Copy)]
pub(crate) struct CounterMsr(u32);

impl CounterMsr {
    /// As far as CPUID's counter numbers can reach. No register here maps or writes memory.
    const WINDOWS: [Range<u32>; 2] = [0xc001_0230..0xc001_02be, 0xc001_0800..0xc001_09fe];

    /// Names the register at `address`, or fails with `ERANGE` if no counter can be there.
    pub(crate) fn new(address: u32) -> Result<Self> {
        let allowed = Self::WINDOWS.iter().any(|window| window.contains(&address));
        // INVARIANT: Just checked.
        allowed.then_some(Self(address)).ok_or(ERANGE)
    }

    /// Reads the register on this CPU.
    pub(crate) fn read(self, _: &IrqsOff) -> u64 {
        // SAFETY: By the type invariant the access has no bearing on memory.
        unsafe { bindings::shim_rdmsr(self.0) }
    }

    /// Writes the register on this CPU.
    pub(crate) fn write(self, value: u64, _: &IrqsOff) {
        // SAFETY: By the type invariant the access has no bearing on memory.
        unsafe { bindings::shim_wrmsr(self.0, value) };
    }
}

/// Reads a counter with RDPMC, which is quicker than RDMSR.
///
/// The kernel does not catch the fault for an index that the CPU lacks, and oopses.
pub(crate) fn rdpmc(index: u32, _: &IrqsOff) -> u64 {
    // SAFETY: RDPMC touches no memory.
    unsafe { bindings::shim_rdpmc(index) }
}
