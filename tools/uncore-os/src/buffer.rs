// SPDX-License-Identifier: GPL-2.0

//! Memory that is local to one CPU, and streams of a known length through it.

use crate::cpuid::cpuid;
use crate::cpus;
use crate::numa::MOST_NODES;
use anyhow::{ensure, Context, Result};
use memmap2::{Advice, MmapMut};
use nix::libc;
use std::arch::asm;
use std::arch::x86_64::{
    __m128i, _mm_clflush, _mm_mfence, _mm_set1_epi64x, _mm_sfence, _mm_stream_si128,
};
use std::path::Path;
use std::{fs, ptr};

/// The bytes in a cache line.
pub const LINE: u64 = 64;

/// The share of a buffer's pages, in percent, that must be on a socket for the buffer to be.
const LOCAL_PERCENT: u64 = 98;

/// The CPUID leaf, and the bit of its EBX, that tell of CLFLUSHOPT.
const FEATURES_LEAF: u32 = 7;
const CLFLUSHOPT: u32 = 1 << 23;

/// How a stream accesses memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Memory that one CPU has touched first, and streams through.
pub struct Buffer {
    map: MmapMut,
    cpu: usize,
}

impl Buffer {
    /// Allocates `size` bytes in the NUMA node of `cpu`.
    pub fn new(cpu: usize, size: u64) -> Result<Self> {
        Self::placed(cpu, size, libc::MPOL_LOCAL, &[])
    }

    /// Allocates `size` bytes in a NUMA `node`, as far as that has room.
    pub fn in_node(cpu: usize, size: u64, node: usize) -> Result<Self> {
        let mut nodes = [0; MOST_NODES / 64];
        *nodes.get_mut(node / 64).context("no such NUMA node")? = 1 << (node % 64);
        Self::placed(cpu, size, libc::MPOL_PREFERRED, &nodes)
    }

    fn placed(cpu: usize, size: u64, policy: libc::c_int, nodes: &[u64]) -> Result<Self> {
        let map = MmapMut::map_anon(size as usize);
        let mut map = map.context("cannot allocate the buffer; choose a smaller --size")?;
        // Huge pages spare the walks of page tables, which are traffic too. They are optional.
        let _ = map.advise(Advice::HugePage);
        // The kernel refuses a list of no bits, unless its address is null.
        let list = nodes.first().map_or(ptr::null(), |_| nodes.as_ptr());
        let (start, bits) = (map.as_ptr(), nodes.len() * 64);
        // A policy of the mapping's own overrides numactl's, and keeps NUMA balancing from moving it
        // to whoever reads it. Should this fail, `is_on` sees the outcome.
        // SAFETY: The call reads at most `bits` of `nodes`, and changes no byte of the mapping.
        unsafe { libc::syscall(libc::SYS_mbind, start, map.len(), policy, list, bits, 0) };
        cpus::run_on(cpu, || {
            // Untouched pages would all be the one page of zeros.
            for line in map.chunks_mut(LINE as usize) {
                line[0] = 1;
            }
        })?;
        Ok(Self { map, cpu })
    }

    pub fn cpu(&self) -> usize {
        self.cpu
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// Links its lines into one random cycle, for [`chase`].
    pub fn link(&mut self) {
        let mut order = Vec::from_iter((0..self.map.len()).step_by(LINE as usize));
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        for (&from, to) in order.iter().zip(order.iter().cycle().skip(1)) {
            self.map[from..][..size_of::<usize>()].copy_from_slice(&to.to_ne_bytes());
        }
    }

    /// Returns whether nearly all of it is in NUMA nodes that belong to `socket` alone.
    pub fn is_on(&self, root: &Path, socket: u32) -> Result<bool> {
        self.is_within(root, |node| is_node_of(&root.join("sys"), node, socket))
    }

    /// Returns whether nearly all of it is in one NUMA `node`.
    pub fn is_in_node(&self, root: &Path, node: u32) -> Result<bool> {
        self.is_within(root, |number| number.parse() == Ok(node))
    }

    fn is_within(&self, root: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<bool> {
        // A kernel without NUMA has no such file, and no way to place memory.
        let Ok(maps) = fs::read_to_string(root.join("proc/self/numa_maps")) else {
            return Ok(false);
        };
        let start_of = |line: &str| usize::from_str_radix(line.split(' ').next()?, 16).ok();
        let address = self.map.as_ptr() as usize;
        let mapping = maps
            .lines()
            .rfind(|line| start_of(line).is_some_and(|start| start <= address));
        let mut local_pages = 0;
        let mut all_pages = 0;
        for word in mapping.unwrap_or_default().split(' ') {
            // `N1=512` is so many pages in node 1.
            let count = word.strip_prefix('N').and_then(|rest| rest.split_once('='));
            if let Some((node, pages)) = count {
                let pages: u64 = pages.parse()?;
                all_pages += pages;
                if is_wanted(node) {
                    local_pages += pages;
                }
            }
        }
        ensure!(
            all_pages > 0,
            "/proc/self/numa_maps does not show the buffer"
        );
        Ok(local_pages * 100 >= all_pages * LOCAL_PERCENT)
    }

    /// Moves every line to or from memory, `passes` times.
    pub fn stream(&mut self, access: Access, passes: u64) -> Result<()> {
        let map = &mut self.map;
        cpus::run_on(self.cpu, || {
            for pass in 1..=passes {
                match access {
                    Access::Read => read(map),
                    Access::Write => write(map, pass as i64),
                }
            }
        })
    }
}

/// Returns whether a NUMA node has CPUs, and all of them are in `socket`.
fn is_node_of(sysfs: &Path, node: &str, socket: u32) -> bool {
    let list = sysfs.join(format!("devices/system/node/node{node}/cpulist"));
    let members = cpus::read(&list).unwrap_or_default();
    let is_in_socket = |&cpu: &usize| cpus::socket(sysfs, cpu).is_ok_and(|own| own == socket);
    !members.is_empty() && members.iter().all(is_in_socket)
}

/// Reads each line once.
pub fn read(bytes: &[u8]) {
    for line in bytes.chunks(LINE as usize) {
        // SAFETY: The pointer comes from a reference.
        unsafe { ptr::read_volatile(&line[0]) };
    }
}

/// Makes `hops` dependent loads in a [linked](Buffer::link) buffer from `place`, and returns the
/// place that it reached.
pub fn chase(chain: &[u8], mut place: usize, hops: u64) -> usize {
    for _ in 0..hops {
        place = chain[place..]
            .first_chunk()
            .map_or(0, |&word| usize::from_ne_bytes(word));
    }
    place
}

/// Takes each line out of every cache, so that the next read of it goes to memory.
pub fn flush(bytes: &[u8]) {
    let lines = bytes.chunks(LINE as usize).map(<[u8]>::as_ptr);
    if cpuid(FEATURES_LEAF)[1] & CLFLUSHOPT != 0 {
        for line in lines {
            // SAFETY: The pointer comes from a reference, and CPUID has listed the instruction.
            unsafe { asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags)) };
        }
    } else {
        for line in lines {
            // SAFETY: The pointer comes from a reference, and every x86-64 CPU has the instruction.
            unsafe { _mm_clflush(line) };
        }
    }
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe { _mm_mfence() };
}

/// Writes each line once, with non-temporal stores, since ordinary ones would read it first.
pub fn write(bytes: &mut [u8], value: i64) {
    // SAFETY: Any bytes are a valid `__m128i`, and every x86-64 CPU has SSE2. Each pointer comes
    // from a mutable reference, and the fence precedes any other access.
    unsafe {
        for word in bytes.align_to_mut::<__m128i>().1 {
            _mm_stream_si128(word, _mm_set1_epi64x(value));
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_has_a_policy_of_its_own_so_that_the_kernel_does_not_move_it() {
        const OF_ADDRESS: libc::c_ulong = 2;
        let cpu = cpus::affinity().pop_first().unwrap();
        let buffer = Buffer::new(cpu, 1 << 20).unwrap();
        let mut policy = libc::MPOL_DEFAULT;
        let (output, address) = (&raw mut policy, buffer.bytes().as_ptr());
        // SAFETY: The call writes one `int`, and only looks `address` up.
        let status =
            unsafe { libc::syscall(libc::SYS_get_mempolicy, output, 0, 0, address, OF_ADDRESS) };
        // A kernel without NUMA, or a container, has no policies.
        assert!(status != 0 || policy != libc::MPOL_DEFAULT);
    }
}
