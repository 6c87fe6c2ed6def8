// SPDX-License-Identifier: GPL-2.0

//! The start of a file, and the checksummed frames that hold its entries in every version.

use anyhow::{bail, ensure, Result};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// What every recording starts with.
pub const MAGIC: &[u8; 8] = b"\x89UNCORE\n";
/// The version that is written, and the newest that can be read.
pub const VERSION: u32 = 2;

/// The length, the checksum of the payload, and the checksum of those two.
const FRAME_HEADER: usize = 12;
const USUAL_FRAME: usize = 256 << 10;
const LARGEST_FRAME: usize = 4 << 20;
/// How much of each payload [`FrameReader::seek_last`] looks at.
const PREVIEW: usize = 32;

/// Writes a file frame by frame.
pub(crate) struct FrameWriter<W> {
    output: W,
    /// Room for a frame's header, and then its payload.
    frame: Vec<u8>,
    written: u64,
}

impl<W: Write> FrameWriter<W> {
    /// Starts a file of the newest version.
    pub(crate) fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let frame = vec![0; FRAME_HEADER];
        let written = MAGIC.len() as u64 + 4;
        Ok(Self {
            output,
            frame,
            written,
        })
    }

    /// Returns the size that the file has after the next flush.
    pub(crate) fn size(&self) -> u64 {
        self.written + self.frame.len() as u64
    }

    /// Appends one whole entry, which is given in parts.
    #[inline(always)]
    pub(crate) fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        for part in parts {
            self.frame.extend_from_slice(part);
        }
        if self.frame.len() - FRAME_HEADER >= USUAL_FRAME {
            return self.flush();
        }
        Ok(())
    }

    /// Returns the output.
    pub(crate) fn output(&mut self) -> &mut W {
        &mut self.output
    }

    /// Ends the frame, and writes it out.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let (header, payload) = self.frame.split_at_mut(FRAME_HEADER);
        if payload.is_empty() {
            return Ok(());
        }
        let (fields, checksum) = header.split_at_mut(8);
        let values = [payload.len() as u32, crc32fast::hash(payload)];
        fields.copy_from_slice(values.map(u32::to_le_bytes).as_flattened());
        checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        let written = self.output.write_all(&self.frame);
        self.written += self.frame.len() as u64;
        self.frame.truncate(FRAME_HEADER);
        written
    }
}

/// What a frame's header says about its payload.
struct FrameHeader {
    length: usize,
    checksum: u32,
}

impl FrameHeader {
    /// Returns the header that `bytes` start with, if it is intact.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let field =
            |index: usize| Some(u32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?));
        let length = field(0)? as usize;
        if length > LARGEST_FRAME || field(2)? != crc32fast::hash(&bytes[..8]) {
            return None;
        }
        Some(Self {
            length,
            checksum: field(1)?,
        })
    }
}

/// Reads a file frame by frame.
pub(crate) struct FrameReader<R> {
    input: R,
    pub(crate) version: u32,
    payload: Vec<u8>,
    /// How much of `payload` has been decoded.
    taken: usize,
    /// Where in the file `payload` ends.
    offset: u64,
    /// Where in the file the latest entry starts.
    entry_start: u64,
    /// The file ends inside `payload`'s frame.
    pub(crate) is_cut: bool,
}

impl<R: Read> FrameReader<R> {
    pub(crate) fn new(input: R) -> Result<Self> {
        let mut reader = Self {
            input,
            version: 0,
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
            Some(version @ 1..=VERSION) => Ok(Self { version, ..reader }),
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

    #[cold]
    fn next_frame(&mut self) -> Result<()> {
        let damaged = damaged_at(self.offset);
        if !self.fill(FRAME_HEADER)? {
            self.payload.clear();
            self.is_cut = true;
            return Ok(());
        }
        let Some(FrameHeader { length, checksum }) = FrameHeader::parse(&self.payload) else {
            bail!(damaged);
        };
        // A frame that is cut short cannot be checked, but cutting does not alter what is left.
        self.is_cut = !self.fill(length)?;
        ensure!(
            self.is_cut || checksum == crc32fast::hash(&self.payload),
            damaged
        );
        Ok(())
    }

    /// Returns the rest of the frame, from the next entry on. It is empty where the file ends.
    #[inline(always)]
    pub(crate) fn rest(&mut self) -> Result<&[u8]> {
        while self.taken == self.payload.len() && !self.is_cut {
            self.next_frame()?;
        }
        let rest = &self.payload[self.taken..];
        self.entry_start = self.offset - rest.len() as u64;
        Ok(rest)
    }

    /// Returns the first byte of the next entry, if that is in the same frame.
    #[inline(always)]
    pub(crate) fn next_byte(&self) -> Option<u8> {
        self.payload.get(self.taken).copied()
    }

    /// Notes that all but `left` bytes of the frame have been decoded.
    #[inline(always)]
    pub(crate) fn leave(&mut self, left: usize) {
        self.taken = self.payload.len() - left;
    }

    /// Returns the message for a fault in the latest entry.
    pub(crate) fn damaged(&self) -> String {
        damaged_at(self.entry_start)
    }
}

impl<R: Read + Seek> FrameReader<R> {
    /// Goes on from the last whole frame ahead that `judge` accepts by its first bytes, and returns
    /// whether there was one. Those that it accepts must precede those that it rejects. The search
    /// passes over frames of which it has no opinion.
    pub(crate) fn seek_last(&mut self, judge: impl Fn(&[u8]) -> Option<bool>) -> Result<bool> {
        let size = self.input.seek(SeekFrom::End(0))?;
        // `low` is always the start of a frame. A probe that fails only lengthens the last walk.
        let mut low = self.offset;
        let mut high = size;
        let mut found = None;
        while high.saturating_sub(low) > USUAL_FRAME as u64 {
            let middle = low + (high - low) / 2;
            let bytes = self.read_at(middle, 2 * USUAL_FRAME)?;
            let skipped = bytes
                .windows(FRAME_HEADER)
                .position(|window| FrameHeader::parse(window).is_some());
            let judged = match skipped {
                Some(skipped) => self.next_judged(middle + skipped as u64, size, &judge)?,
                None => None,
            };
            match judged {
                Some((frame, true)) => {
                    low = frame.end;
                    found = Some(frame.start);
                }
                _ => high = middle,
            }
        }
        while let Some((frame, true)) = self.next_judged(low, size, &judge)? {
            low = frame.end;
            found = Some(frame.start);
        }
        if let Some(start) = found {
            self.offset = start;
            self.taken = self.payload.len();
        }
        self.input.seek(SeekFrom::Start(self.offset))?;
        Ok(found.is_some())
    }

    /// Returns the first whole frame from `start` on of which `judge` has an opinion, with the opinion.
    fn next_judged(
        &mut self,
        mut start: u64,
        size: u64,
        judge: impl Fn(&[u8]) -> Option<bool>,
    ) -> io::Result<Option<(Range<u64>, bool)>> {
        loop {
            let bytes = self.read_at(start, FRAME_HEADER + PREVIEW)?;
            let Some(header) = FrameHeader::parse(&bytes) else {
                return Ok(None);
            };
            let end = start + (FRAME_HEADER + header.length) as u64;
            if end > size {
                return Ok(None);
            }
            if let Some(verdict) = judge(&bytes[FRAME_HEADER..]) {
                return Ok(Some((start..end, verdict)));
            }
            start = end;
        }
    }

    fn read_at(&mut self, start: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(most);
        self.input.seek(SeekFrom::Start(start))?;
        let mut part = (&mut self.input).take(most as u64);
        part.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn damaged_at(offset: u64) -> String {
    format!("it is damaged at byte {offset}; 'head -c {offset}' keeps the part before that")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn a_search_finds_the_last_accepted_frame_and_looks_at_few() {
        let mut writer = FrameWriter::new(Vec::new()).unwrap();
        for number in 0..20_000u32 {
            // In one that is larger than usual, a probe finds no header.
            let padding = vec![7; if number == 15_001 { 1 << 20 } else { 1000 }];
            writer.write(&[&number.to_le_bytes(), &padding]).unwrap();
            writer.flush().unwrap();
        }
        let number = |bytes: &[u8]| u32::from_le_bytes(*bytes.first_chunk().unwrap());
        for (wanted, expected) in [
            (5, 0),
            (9, 9),
            (9_995, 9_989),
            (15_500, 15_499),
            (!0, 19_999),
        ] {
            let mut reader = FrameReader::new(io::Cursor::new(&writer.output)).unwrap();
            let looks = Cell::new(0);
            let judge = |bytes: &[u8]| {
                looks.set(looks.get() + 1);
                (number(bytes) % 10 == 9).then_some(number(bytes) <= wanted)
            };
            assert_eq!(reader.seek_last(judge).unwrap(), expected > 0);
            assert_eq!(number(reader.rest().unwrap()), expected);
            assert!(looks.get() < 2000, "{looks:?} for {wanted}");
        }
    }
}
