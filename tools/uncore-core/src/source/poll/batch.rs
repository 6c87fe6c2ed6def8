// SPDX-License-Identifier: GPL-2.0

//! Reading all of a CPU's groups with one system call.
//!
//! A group cannot span PMUs, so `read` takes a call for each channel and each cache. A BPF program
//! reads them all in one interrupt of their CPU. Whatever it cannot read is left to `read`.

use crate::source::assembler::*;
use crate::source::group::{Group, Reading};
use anyhow::Result;
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use uncore_os::bpf::{self, Memory, ProgramType};
use uncore_os::perf::reserve_descriptors;

/// What tells whether a batch still suits a group: the id of its leader, and its CPU.
pub(super) fn layout(groups: &[Box<Group>]) -> Vec<(Option<u64>, usize)> {
    let of_group = |group: &Group| (group.id(), group.instance.cpu);
    groups.iter().map(|group| of_group(group)).collect()
}

struct CpuProgram {
    cpu: usize,
    program: OwnedFd,
    /// The places of its groups among all.
    places: Vec<usize>,
    has_succeeded: bool,
}

pub(super) struct Batch {
    programs: Vec<CpuProgram>,
    _events: OwnedFd,
    memory: Memory,
    words: Vec<u64>,
    /// One for each group, with whether the last run gave it.
    readings: Vec<(Reading, bool)>,
}

impl Batch {
    /// Makes the programs for those `groups` that are open. It fails if the kernel cannot run them.
    pub fn new(groups: &mut [Box<Group>]) -> Result<Self> {
        let mut places_by_cpu = BTreeMap::<usize, Vec<usize>>::new();
        for (place, group) in groups.iter().enumerate() {
            if group.id().is_some() {
                let cpu = group.instance.cpu;
                places_by_cpu.entry(cpu).or_default().push(place);
            }
        }
        reserve_descriptors(places_by_cpu.len() + 2)?;
        let sizes = Vec::from_iter(groups.iter().map(|group| group.counters.len()));
        let places = || places_by_cpu.values().flatten().copied();
        let memory = Memory::new(places().map(|place| group_words(sizes[place])).sum())?;
        let events = Vec::from_iter(places().flat_map(|place| groups[place].share()));
        let events = bpf::event_array(&events)?;

        let mut programs = Vec::new();
        let mut next = Position::default();
        for (cpu, places) in places_by_cpu {
            let own_sizes = Vec::from_iter(places.iter().map(|&place| sizes[place]));
            let mut program = Program::default();
            program.load_map(RECORD, MAP_VALUE, memory.as_raw_fd());
            program.read_groups(&own_sizes, events.as_raw_fd(), &mut next);
            program.with_register(MOVE, R0, ERRORS);
            program.exit();
            let program = bpf::load(ProgramType::RawTracepoint, &program.0)?;
            bpf::run_on(&program, cpu)?;
            programs.push(CpuProgram {
                cpu,
                program,
                places,
                has_succeeded: false,
            });
        }
        let readings = sizes.into_iter().map(|size| (Reading::new(size), false));
        Ok(Self {
            programs,
            _events: events,
            memory,
            words: Vec::new(),
            readings: readings.collect(),
        })
    }

    /// Runs the programs, and returns the reading of each group that they could read.
    pub fn fetch(&mut self) -> Result<impl Iterator<Item = Option<&Reading>>> {
        for own in &mut self.programs {
            // It fails if the CPU has gone, or if an event has left it or is pinned in vain.
            own.has_succeeded = matches!(bpf::run_on(&own.program, own.cpu), Ok(0));
        }
        self.memory.copy_to(&mut self.words)?;
        let mut words = &self.words[..];
        for own in &self.programs {
            for &place in &own.places {
                let (reading, is_given) = &mut self.readings[place];
                words = decode(words, reading);
                // Before Linux 5.17, BPF gets wrong times for an event that has never run.
                *is_given = own.has_succeeded && reading.running > 0;
            }
        }
        let readings = self.readings.iter();
        Ok(readings.map(|(reading, is_given)| is_given.then_some(reading)))
    }
}
