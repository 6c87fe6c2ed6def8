// SPDX-License-Identifier: GPL-2.0

//! From the kernel's records, with their running totals, to the file's entries.

use super::file::{Closing, Entry, Header};
use super::lane_map::LaneMap;
use crate::machine::{channel_scope, Domain};
use crate::plan::Probe;
use crate::{Machine, Scope};
use anyhow::{bail, Context, Result};
use nix::time::{clock_gettime, ClockId};
use std::time::Duration;
use uncore_hw::block::Block;
use uncore_ring::record::{self, Body, Counter, Record, Source};

#[derive(Default)]
struct Previous {
    time: u64,
    lost: u64,
    blind: u64,
    totals: Vec<u64>,
    waited: Vec<u64>,
}

/// Replaces `previous` by `now`, and `changes` by the differences.
#[inline(always)]
fn advance(previous: &mut Vec<u64>, now: &[u64], changes: &mut Vec<u64>) {
    previous.resize(now.len(), 0);
    changes.clear();
    let pairs = previous.iter_mut().zip(now);
    changes.extend(pairs.map(|(old, &new)| change(old, new)));
}

fn change(old: &mut u64, new: u64) -> u64 {
    new.wrapping_sub(std::mem::replace(old, new))
}

fn offset_from_monotonic(clock: ClockId) -> Result<u64> {
    let base = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
    Ok(Duration::from(clock_gettime(clock)?)
        .saturating_sub(base)
        .as_nanos() as u64)
}

/// The state that translating needs.
pub struct Translator {
    machine: Machine,
    command: Vec<String>,
    lanes: LaneMap<Previous>,
    /// The kernel's cache ids, in the order of their numbers.
    caches: Vec<u32>,
}

impl Translator {
    pub fn new(machine: Machine, command: Vec<String>) -> Self {
        Self {
            machine,
            command,
            lanes: LaneMap::default(),
            caches: Vec::new(),
        }
    }

    pub fn entry(&mut self, record: Record<'_>) -> Result<Entry> {
        let mut entry = Entry::End;
        self.translate_into(record, &mut entry)?;
        Ok(entry)
    }

    /// Overwrites `entry` with that of `record`. From sample to sample, this allocates nothing.
    #[inline(always)]
    pub fn translate_into(&mut self, record: Record<'_>, entry: &mut Entry) -> Result<()> {
        let Record { lane, time, body } = record;
        *entry = match body {
            Body::Start { version, .. } if version != record::VERSION => {
                bail!(
                    "the module's records are version {version}; use the uncore that came with it"
                )
            }
            Body::Start { period, lanes, .. } => self.header(time, period, lanes)?,
            Body::Opened {
                socket,
                domain,
                counters,
            } => self.open(lane, socket, domain, counters)?,
            Body::Sample {
                doublings,
                lost,
                blind,
                totals,
                waited,
            } => {
                let previous = self.lanes.get_mut(lane).context("a sample has no lane")?;
                let step = entry.reuse_as_step();
                step.lane = lane;
                step.nanoseconds = change(&mut previous.time, time);
                step.doublings = doublings;
                step.lost = change(&mut previous.lost, lost);
                step.blind = change(&mut previous.blind, blind);
                advance(&mut previous.totals, totals, &mut step.counts);
                advance(&mut previous.waited, waited, &mut step.waited);
                return Ok(());
            }
            Body::Closed {
                early,
                produced,
                lost,
                initial_ring,
                final_ring,
            } => {
                self.lanes.retain(|other, _| other != lane);
                Entry::Closed(Closing {
                    lane,
                    early,
                    produced,
                    lost,
                    initial_ring,
                    final_ring,
                })
            }
            Body::End => Entry::End,
        };
        Ok(())
    }

    fn header(&self, origin_ns: u64, period_ns: u64, lanes: u64) -> Result<Entry> {
        Ok(Entry::Header(Box::new(Header {
            tool: concat!("uncore ", env!("CARGO_PKG_VERSION")).into(),
            command: self.command.clone(),
            family: self.machine.part.family,
            model: self.machine.part.model,
            period_ns,
            origin_ns,
            boottime_offset_ns: offset_from_monotonic(ClockId::CLOCK_BOOTTIME)?,
            realtime_offset_ns: offset_from_monotonic(ClockId::CLOCK_REALTIME)?,
            lanes: lanes.try_into()?,
        })))
    }

    fn open(&mut self, lane: u32, socket: u32, domain: u32, counters: &[u64]) -> Result<Entry> {
        let probes = Counter::decode_all(counters).map(|c| self.probe(socket, domain, c?));
        let probes = probes.collect::<Option<_>>().context(
            "the module records an event that this uncore does not know; use the uncore that \
             came with it",
        )?;
        self.lanes.insert(lane, Previous::default());
        Ok(Entry::Opened(lane, probes))
    }

    fn probe(&mut self, socket: u32, id: u32, counter: Counter) -> Option<Probe> {
        let part = self.machine.part;
        let node = Domain::Node(socket, id % self.machine.nodes_per_socket);
        let (block, domain, scope) = match counter.source {
            Source::Fabric => (part.fabric_block(), node, Scope::Socket(socket)),
            Source::Controller(channel) => (
                Block::Umc,
                node,
                channel_scope(node, u32::BITS, channel.into()),
            ),
            Source::Cache => {
                if !self.caches.contains(&id) {
                    self.caches.push(id);
                }
                let number = self.caches.iter().position(|&other| other == id)?;
                (
                    part.cache_block(),
                    Domain::Cache(socket, id),
                    Scope::L3(number as u32),
                )
            }
        };
        let event = part
            .named_events(block)
            .find(|e| e.config == counter.config)?;
        Probe::named(&part, &event, block.pmu_name(), domain, scope)
    }
}
