// SPDX-License-Identifier: GPL-2.0

//! The recording file, as `Documentation/file-format.rst` specifies it.
//!
//! Files of every released version must stay readable. Add variants to [`Entry`] and optional keys
//! to the JSON; never change what is here.

mod step;

use crate::plan::Probe;
use anyhow::{bail, ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

/// What every recording starts with.
pub const MAGIC: &[u8; 8] = b"\x89UNCORE\n";
/// The version that is written, and the newest that can be read.
pub const VERSION: u32 = 1;

/// The length, the checksum of the payload, and the checksum of those two.
const FRAME_HEADER: usize = 12;
const USUAL_FRAME: usize = 256 << 10;
const LARGEST_FRAME: usize = 4 << 20;

/// What a recording is of.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Header {
    pub tool: String,
    pub command: Vec<String>,
    pub family: u8,
    pub model: u8,
    /// The time between samples.
    pub period_ns: u64,
    /// The `CLOCK_MONOTONIC` time from which periods are counted.
    pub origin_ns: u64,
    /// What to add to `CLOCK_MONOTONIC` for `CLOCK_BOOTTIME`, and for Unix time.
    pub boottime_offset_ns: u64,
    pub realtime_offset_ns: u64,
    /// How many lanes open at once.
    pub lanes: u32,
}

/// One sample of one lane. Each number is the change since the lane's previous sample, or since 0.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Step {
    pub lane: u32,
    pub nanoseconds: u64,
    /// Not a change: the sampler had backed off to 2 to this power times the period.
    pub doublings: u8,
    pub lost: u64,
    pub blind: u64,
    pub counts: Vec<u64>,
    /// Empty if all are 0.
    pub waited: Vec<u64>,
}

/// The end of a lane.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Closing {
    pub lane: u32,
    pub early: bool,
    pub produced: u64,
    pub lost: u64,
    pub initial_ring: u64,
    pub final_ring: u64,
}

/// A record of the file.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Entry {
    Header(#[serde(with = "json")] Box<Header>),
    Opened(u32, #[serde(with = "json")] Vec<Probe>),
    Step(Step),
    Closed(Closing),
    End,
}

impl Entry {
    /// Makes this a step unless it is one, for the caller to overwrite. The lists keep their room.
    #[inline]
    pub(super) fn reuse_as_step(&mut self) -> &mut Step {
        if !matches!(self, Self::Step(_)) {
            *self = Self::Step(Step::default());
        }
        match self {
            Self::Step(step) => step,
            _ => unreachable!(),
        }
    }
}

/// Descriptions are JSON text, so that they explain themselves and can gain keys.
mod json {
    use serde::{de, ser, Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'a, D, T>(from: D) -> Result<T, D::Error>
    where
        D: Deserializer<'a>,
        T: de::DeserializeOwned,
    {
        serde_json::from_str(<&str>::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// Writes a file frame by frame.
pub struct Writer<W> {
    output: W,
    /// Room for a frame's header, its payload up to `end`, and room for more.
    frame: Vec<u8>,
    end: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            output,
            frame: Vec::new(),
            end: FRAME_HEADER,
        })
    }

    /// Returns `length` bytes after the payload.
    fn room(&mut self, length: usize) -> &mut [u8] {
        let end = self.end + length;
        if self.frame.len() < end {
            self.frame.resize(end.next_power_of_two(), 0);
        }
        &mut self.frame[self.end..end]
    }

    #[inline]
    pub fn write(&mut self, entry: &Entry) -> io::Result<()> {
        self.end += match entry {
            Entry::Step(step) => step::encode(step, self.room(step::most_bytes(step))),
            _ => {
                let bytes = postcard::to_stdvec(entry).map_err(io::Error::other)?;
                self.room(bytes.len()).copy_from_slice(&bytes);
                bytes.len()
            }
        };
        match self.end - FRAME_HEADER {
            ..USUAL_FRAME => Ok(()),
            _ => self.flush(),
        }
    }

    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    /// Writes out what has been given so far.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.end == FRAME_HEADER {
            return Ok(());
        }
        let frame = &mut self.frame[..std::mem::replace(&mut self.end, FRAME_HEADER)];
        let (header, payload) = frame.split_at_mut(FRAME_HEADER);
        let (fields, checksum) = header.split_at_mut(8);
        let values = [payload.len() as u32, crc32fast::hash(payload)];
        fields.copy_from_slice(values.map(u32::to_le_bytes).as_flattened());
        checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        self.output.write_all(frame)
    }
}

/// Reads a file entry by entry.
pub struct Reader<R> {
    input: R,
    payload: Vec<u8>,
    /// How much of `payload` has been decoded.
    taken: usize,
    /// Where in the file `payload` ends.
    offset: u64,
    /// Where in the file the latest entry starts.
    entry_start: u64,
    /// The file ends inside `payload`'s frame.
    is_cut: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Self {
            input,
            payload: Vec::new(),
            taken: 0,
            offset: 0,
            entry_start: 0,
            is_cut: false,
        };
        reader.fill(MAGIC.len() + 4)?;
        let start = std::mem::take(&mut reader.payload);
        ensure!(
            !start.is_empty(),
            "it is empty; make a recording with 'uncore record'"
        );
        ensure!(
            !start.starts_with(b"PERFILE"),
            "it is perf's; read it with 'perf report'"
        );
        let version = start
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            Some(1..=VERSION) => Ok(reader),
            None | Some(0) => bail!("it is not a recording; make one with 'uncore record'"),
            Some(newer) => bail!(
                "its format is version {newer}, and this uncore reads up to {VERSION}; use a \
                 newer uncore"
            ),
        }
    }

    /// Reads up to `length` bytes, and returns whether there were that many.
    fn fill(&mut self, length: usize) -> io::Result<bool> {
        self.payload.clear();
        self.taken = 0;
        let read = (&mut self.input)
            .take(length as u64)
            .read_to_end(&mut self.payload)?;
        self.offset += read as u64;
        Ok(read == length)
    }

    fn next_frame(&mut self) -> Result<()> {
        let damaged = damaged_at(self.offset);
        if !self.fill(FRAME_HEADER)? {
            self.payload.clear();
            self.is_cut = true;
            return Ok(());
        }
        let field = |index: usize| {
            let bytes = self.payload[4 * index..].first_chunk().copied();
            u32::from_le_bytes(bytes.unwrap_or_default())
        };
        let (length, checksum) = (field(0) as usize, field(1));
        let intact = field(2) == crc32fast::hash(&self.payload[..8]);
        ensure!(intact && length <= LARGEST_FRAME, damaged);
        // A frame that is cut short cannot be checked, but cutting does not alter what is left.
        self.is_cut = !self.fill(length)?;
        ensure!(
            self.is_cut || checksum == crc32fast::hash(&self.payload),
            damaged
        );
        Ok(())
    }

    /// Returns the next whole entry, or `None` where the file ends.
    pub fn entry(&mut self) -> Result<Option<Entry>> {
        while self.taken == self.payload.len() && !self.is_cut {
            self.next_frame()?;
        }
        self.note_entry_start();
        match postcard::take_from_bytes(&self.payload[self.taken..]) {
            Ok((entry, rest)) => {
                self.taken = self.payload.len() - rest.len();
                Ok(Some(entry))
            }
            Err(postcard::Error::DeserializeUnexpectedEnd) if self.is_cut => Ok(None),
            Err(error) => Err(error).context(self.damaged()),
        }
    }

    /// Overwrites `entry` with the next one, and returns whether there was one. From step to step,
    /// this allocates next to nothing.
    #[inline]
    pub fn read_into(&mut self, entry: &mut Entry) -> Result<bool> {
        let rest = step::decode(&self.payload[self.taken..], entry.reuse_as_step());
        let Some(left) = rest.map(<[u8]>::len) else {
            return Ok(self.entry()?.map(|next| *entry = next).is_some());
        };
        self.note_entry_start();
        self.taken = self.payload.len() - left;
        Ok(true)
    }

    fn note_entry_start(&mut self) {
        self.entry_start = self.offset - (self.payload.len() - self.taken) as u64;
    }

    /// Returns the message for a fault in the latest entry.
    pub fn damaged(&self) -> String {
        damaged_at(self.entry_start)
    }
}

fn damaged_at(offset: u64) -> String {
    format!("it is damaged at byte {offset}; 'head -c {offset}' keeps the part before that")
}
