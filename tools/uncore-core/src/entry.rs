// SPDX-License-Identifier: GPL-2.0

//! What every source yields. Times are in nanoseconds, on `CLOCK_MONOTONIC`.

pub(crate) mod clock;
pub(crate) mod command_counts;
pub(crate) mod marks;
pub(crate) mod measured;
pub(crate) mod notice;
pub(crate) mod owner;
pub(crate) mod sockets;
pub(crate) mod stream_map;
pub(crate) mod task_reads;
pub(crate) mod usage;
pub(crate) mod users;
pub(crate) mod work;

use crate::catalogue::counter::Counter;
use crate::catalogue::scope::{Domain, Scope};
use crate::catalogue::Quantity;
use crate::entry::command_counts::CommandCounts;
use crate::entry::marks::Marks;
use crate::entry::notice::Notice;
use crate::entry::task_reads::TaskReads;
use crate::machine::calibration::Calibration;
use crate::machine::numa::NumaMap;
use crate::machine::peak::Peak;
use crate::machine::verdicts::Failure;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Something that yields the running totals of counters.
///
/// The header comes first. Counters that are read together form a *stream*, which is opened, has
/// samples in the order of their times, and is closed. A stream's first sample is its baseline.
pub trait Source {
    /// Returns the next entry, or `None` if there is none for now. It does not wait.
    fn next_entry(&mut self) -> Result<Option<Entry<'_>>>;

    /// Returns whether the next entry is known to be a sample, which a reader may then take early.
    fn has_sample_next(&self) -> bool {
        false
    }

    /// Returns whether more entries can follow a `None`.
    fn is_live(&self) -> bool;

    /// Returns the message for an entry that contradicts those before it.
    fn damaged(&self) -> String {
        "the samples contradict each other".into()
    }
}

/// One item from a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Entry<'a> {
    /// What is being measured.
    Header(&'a Header),
    /// The number and the counters of a new stream.
    Opened(u32, &'a [Counter]),
    /// A reading of one stream.
    Sample(Sample<'a>),
    /// The end of a stream.
    Closed(Closing),
    /// The time and the name of a moment.
    Marker(u64, &'a str),
    /// Why part of the latest samples was not measured.
    Notice(&'a Notice),
    /// What tasks have read since the last such entry. It comes before any later sample.
    Tasks(&'a TaskReads),
    /// The marks of regions since the last such entry. It comes before any later sample.
    Marks(&'a Marks),
    /// What the command has read since the last such entry. It comes before any later sample.
    Command(&'a CommandCounts),
    /// Nothing follows, and nothing is missing.
    End,
}

/// What is being measured, and on which machine.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Header {
    /// The program that measures, with its version.
    pub tool: String,
    /// The command that ran meanwhile.
    pub command: Vec<String>,
    /// How many times the command was to run, if it was repeated. Each run follows the last at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<u16>,
    /// The processor's family.
    pub family: u8,
    /// The processor's model.
    pub model: u8,
    /// The rest of the machine. Version 1 of the file format lacks it.
    pub machine: Option<Machine>,
    /// The time between samples.
    pub period_ns: u64,
    /// The time from which periods are counted.
    pub origin_ns: u64,
    /// What to add to a time for `CLOCK_BOOTTIME`.
    pub boottime_offset_ns: u64,
    /// What to add to a time for Unix time.
    pub realtime_offset_ns: u64,
    /// How many streams open at once. Later ones have missed something.
    #[serde(alias = "lanes")]
    pub streams: u32,
    /// All streams are read at the same moments, each of which ends an interval.
    pub is_synchronous: bool,
    /// The counters of the nodes that had no CPU online at the start. They are gaps in every sum
    /// until a stream has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offline: Vec<Counter>,
    /// The raw events that are counted.
    pub events: Vec<String>,
    /// The quantities that the machine has and that are not counted.
    pub omitted: Vec<String>,
    /// What was asked for and cannot be counted, or is in doubt, in sentences that give the reasons.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmeasured: Vec<String>,
    /// What takes the samples: `module`, `timer` or `poll`. It is empty where a file does not say.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// What tasks read is counted too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_tasks: bool,
    /// A flight recorder has cut this from a longer run, and may remove the file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_flight: bool,
    /// The memory's peak bandwidth. Without it, only the processor's model is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<Peak>,
    /// The channels of the NUMA nodes.
    #[serde(skip_serializing_if = "NumaMap::is_blank")]
    pub numa: NumaMap,
    /// The machine's measured limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// What had failed `uncore selftest` on the machine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Failure>,
    /// When measuring began, if that was before the first sample that follows.
    #[serde(skip)]
    pub began_ns: Option<u64>,
}

impl Header {
    /// Returns how many counters a PMU of this name has on such a processor.
    pub(crate) fn capacity_of(&self, pmu: &str) -> u64 {
        let is_zen_4_or_later = match self.family {
            0x19 => matches!(self.model, 0x10..=0x1f | 0x60..),
            family => family > 0x19,
        };
        match pmu {
            "amd_df" if is_zen_4_or_later => 16,
            "amd_l3" => 6,
            _ => 4,
        }
    }

    /// Returns whether none of `quantities` is among those that were left out.
    pub fn has_all_of(&self, quantities: &[&Quantity]) -> bool {
        let is_omitted =
            |quantity: &&Quantity| self.omitted.iter().any(|name| name == quantity.name);
        !quantities.iter().any(is_omitted)
    }
}

/// A machine as it was when measuring began.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// Its host name.
    pub host: String,
    /// Its kernel's release.
    pub kernel: String,
    /// How many AMD nodes a socket has.
    pub nodes_per_socket: u32,
    /// Each PMU in each live domain, with the scope that it covers there.
    pub pmus: Vec<(String, Domain, Scope)>,
}

/// A reading of one stream. Its numbers are running totals, which may wrap.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The stream's number.
    pub stream: u32,
    /// When it was taken.
    pub time: u64,
    /// How long the counters have been enabled, by the best clock that the source has.
    pub enabled: u64,
    /// How long they have been stopped.
    pub blind: u64,
    /// How many samples have been lost.
    pub lost: u64,
    /// Not a total: the sampler has backed off to 2 to this power times the period.
    pub doublings: u8,
    /// Each counter's count.
    pub counts: &'a [u64],
    /// How long each has waited for a hardware counter; empty if none has.
    pub waited: &'a [u64],
}

impl<'a> Sample<'a> {
    /// Makes a sample of counters that have run throughout.
    pub fn new(stream: u32, time: u64, counts: &'a [u64]) -> Self {
        Self {
            stream,
            time,
            enabled: time,
            blind: 0,
            lost: 0,
            doublings: 0,
            counts,
            waited: &[],
        }
    }
}

/// The end of a stream.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Closing {
    /// The stream's number.
    pub stream: u32,
    /// The others go on without it, because its domain is offline.
    pub early: bool,
    /// The samples taken: those delivered and those lost.
    pub produced: u64,
    /// The samples lost.
    pub lost: u64,
    /// The bytes of its ring in the kernel, at first.
    pub initial_ring: u64,
    /// The same at the end.
    pub final_ring: u64,
}

impl Closing {
    /// Makes the end of a stream about whose samples and ring nothing is known.
    pub(crate) fn new(stream: u32, early: bool) -> Self {
        Self {
            stream,
            early,
            ..Self::default()
        }
    }
}

/// What has not gone to plan so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Losses {
    /// The samples that have arrived, over all streams.
    pub delivered: u64,
    /// Those that did not fit in the kernel's rings, or that perf's timers did not take.
    pub lost: u64,
    /// Those taken, by the kernel's count; known only for streams that are closed.
    pub produced: u64,
    /// Those taken while the sampler had backed off.
    pub slowed: u64,
    /// The streams that ended before the others did.
    pub interrupted_streams: u64,
    /// The bytes of the closed streams' rings, at first.
    pub initial_rings: u64,
    /// The same at the end.
    pub final_rings: u64,
}

#[inline]
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

impl Losses {
    /// Notes a sample, before which `lost` others went missing.
    #[inline]
    pub(crate) fn note_sample(&mut self, lost: u64, doublings: u8) {
        add(&mut self.delivered, 1);
        add(&mut self.lost, lost);
        add(&mut self.slowed, (doublings > 0).into());
    }

    pub(crate) fn note_closing(&mut self, closing: &Closing) {
        add(&mut self.produced, closing.produced);
        add(&mut self.interrupted_streams, closing.early.into());
        add(&mut self.initial_rings, closing.initial_ring);
        add(&mut self.final_rings, closing.final_ring);
    }
}
