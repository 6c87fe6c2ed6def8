// SPDX-License-Identifier: GPL-2.0

//! A recording file of any version.

use crate::entry::stream_map::StreamMap;
use crate::entry::{Closing, Entry, Source};
use crate::format::frame::FrameReader;
use crate::format::totals::{Input, StreamTotals};
use crate::format::version_1;
use crate::format::version_2::{self, Decoded, Keyframe, KeyframeStream};
use anyhow::{anyhow, bail, Result};
use std::io::{Read, Seek};

/// A file, read entry by entry in constant memory.
pub struct Recording<R> {
    frames: FrameReader<R>,
    streams: StreamMap<StreamTotals>,
    /// The latest entry, unless that is a sample.
    latest: Decoded,
    /// Entries to give before any that are decoded, the next one last.
    pending: Vec<Decoded>,
    has_header: bool,
}

impl<R: Read> Recording<R> {
    /// Starts reading at the beginning. It fails unless `input` is a recording that can be read.
    pub fn new(input: R) -> Result<Self> {
        Ok(Self {
            frames: FrameReader::new(input)?,
            streams: StreamMap::default(),
            latest: Decoded::End,
            pending: Vec::new(),
            has_header: false,
        })
    }

    /// Returns the version of the file's format.
    pub fn version(&self) -> u32 {
        self.frames.version
    }

    /// Returns the next whole entry that is not to be skipped, or `None` where the file ends.
    #[inline(always)]
    fn decode(&mut self) -> Result<Option<Decoded>> {
        loop {
            let version = self.frames.version;
            let mut input = Input::from_bytes(self.frames.rest()?);
            let decoded = match version {
                1 => version_1::decode(&mut input, &mut self.streams),
                _ => version_2::decode(&mut input, &mut self.streams),
            };
            let left = input.finalize().map_or(0, <[u8]>::len);
            match decoded {
                Err(postcard::Error::DeserializeUnexpectedEnd) if self.frames.is_cut => {
                    self.frames.leave(0);
                    return Ok(None);
                }
                Err(_) => bail!(self.frames.damaged()),
                Ok(Decoded::Skipped) => self.frames.leave(left),
                Ok(decoded) => {
                    self.frames.leave(left);
                    return Ok(Some(decoded));
                }
            }
        }
    }

    #[cold]
    fn keep(&mut self, decoded: Decoded) -> Entry<'_> {
        self.latest = decoded;
        match &self.latest {
            Decoded::Header(header) => {
                self.has_header = true;
                Entry::Header(header)
            }
            Decoded::Opened(stream, counters) => {
                if self.streams.get_mut(*stream).is_none() {
                    let totals = StreamTotals::new(counters.len());
                    self.streams.insert(*stream, totals);
                }
                Entry::Opened(*stream, counters)
            }
            Decoded::Closed(closing) => {
                self.streams.remove(closing.stream);
                Entry::Closed(*closing)
            }
            Decoded::Marker(time, name) => Entry::Marker(*time, name),
            Decoded::Notice(notice) => Entry::Notice(notice),
            Decoded::Tasks(reads) => Entry::Tasks(reads),
            Decoded::Marks(marks) => Entry::Marks(marks),
            Decoded::Command(counts) => Entry::Command(counts),
            Decoded::End | Decoded::Sample { .. } | Decoded::Skipped => Entry::End,
        }
    }
}

impl<R: Read + Seek> Recording<R> {
    /// Starts reading at the last keyframe that is not after `time`, or else at the beginning.
    ///
    /// Streams are a little out of step at a keyframe, so the first interval from one has gaps.
    pub fn starting_near(input: R, time: u64) -> Result<Self> {
        let mut recording = Self::new(input)?;
        let Some(Decoded::Header(mut header)) = recording.decode()? else {
            bail!(recording.damaged());
        };
        let is_early = |start: &[u8]| Some(version_2::keyframe_time(start)? <= time);
        if recording.version() > 1 && recording.frames.seek_last(is_early)? {
            let keyframe = version_2::keyframe(recording.frames.rest()?);
            let keyframe = keyframe.map_err(|_| anyhow!(recording.frames.damaged()))?;
            header.began_ns = Some(keyframe.began_ns);
            header.streams = 0;
            recording.resume(keyframe);
        }
        recording.pending.push(Decoded::Header(header));
        Ok(recording)
    }

    fn resume(&mut self, keyframe: Keyframe) {
        let mut opened = Vec::new();
        for (stream, counters) in keyframe.offline {
            opened.push(Decoded::Opened(stream, counters));
            opened.push(Decoded::Closed(Closing::new(stream, true)));
        }
        for KeyframeStream {
            stream,
            counters,
            totals,
        } in keyframe.streams
        {
            if let Some(totals) = totals {
                self.streams.insert(stream, totals);
                self.pending.push(Decoded::Sample {
                    stream,
                    doublings: 0,
                });
            }
            opened.push(Decoded::Opened(stream, counters));
        }
        self.pending.extend(opened.into_iter().rev());
    }
}

impl<R: Read> Source for Recording<R> {
    #[inline(always)]
    fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        let decoded = match self.pending.pop() {
            None => self.decode()?,
            pending => pending,
        };
        Ok(match decoded {
            Some(Decoded::Sample { stream, doublings }) => {
                let totals = self.streams.get_mut(stream);
                totals.map(|totals| Entry::Sample(totals.sample(stream, doublings)))
            }
            other => other.map(|decoded| self.keep(decoded)),
        })
    }

    #[inline(always)]
    fn has_sample_next(&self) -> bool {
        let is_step = |kind: u8| match self.frames.version {
            1 => u32::from(kind) == version_1::STEP,
            _ => matches!(kind.into(), version_2::PLAIN_STEP | version_2::STEP),
        };
        self.pending.is_empty() && self.frames.next_byte().is_some_and(is_step)
    }

    fn is_live(&self) -> bool {
        false
    }

    fn damaged(&self) -> String {
        if self.has_header || !self.frames.is_cut {
            self.frames.damaged()
        } else if self.version() == 1 {
            "it was cut short before its first record; record again".into()
        } else {
            // The reader skips what it does not know, so the two cannot be told apart.
            "it has no header that this uncore knows. Either it was cut short before its first \
             record, or it needs a newer uncore"
                .into()
        }
    }
}
