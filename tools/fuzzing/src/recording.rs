// SPDX-License-Identifier: GPL-2.0

//! Recordings in a form that survives mutation.
//!
//! Checksums and lengths would stop nearly every change at the door. An input therefore has
//! brackets in place of lengths and a separator in place of frames, and [`file`] works those out.

/// Around bytes that are to have their length before them.
const OPEN: &[u8] = b"\xfe<(";
const CLOSE: &[u8] = b")>\xfe";
/// After the payload of a whole frame. What follows the last is a frame that was cut short.
const FRAME_END: &[u8] = b"\xfe||";

const MAGIC: &[u8] = b"\x89UNCORE\n";
const FRAME_HEADER: usize = 12;

/// Returns a frame with the right checksums. Frames are the same in every version.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.extend((payload.len() as u32).to_le_bytes());
    frame.extend(crc32fast::hash(payload).to_le_bytes());
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    frame.extend_from_slice(payload);
    frame
}

/// Returns the file of this `version` that `input` stands for.
pub fn file(version: u32, mut input: &[u8]) -> Vec<u8> {
    let mut file = [MAGIC, &version.to_le_bytes()].concat();
    let mut payload = Vec::new();
    let mut starts = Vec::new();
    while let Some(&byte) = input.first() {
        let mut taken = OPEN.len();
        match input.get(..taken) {
            Some(OPEN) => starts.push(payload.len()),
            Some(CLOSE) => {
                let start = starts.pop().unwrap_or(payload.len());
                let length = postcard::to_stdvec(&(payload.len() - start)).unwrap();
                payload.splice(start..start, length);
            }
            Some(FRAME_END) => {
                file.extend(frame(&std::mem::take(&mut payload)));
                starts.clear();
            }
            _ => {
                payload.push(byte);
                taken = 1;
            }
        }
        input = &input[taken..];
    }
    if !payload.is_empty() {
        payload.push(0);
        file.extend(frame(&payload));
        file.pop();
    }
    file
}

/// Returns `bytes` with brackets around each text in JSON.
fn with_loose_texts(mut bytes: &[u8]) -> Vec<u8> {
    let is_json = |text: &str| {
        (text.starts_with("{\"") && text.ends_with('}'))
            || (text.starts_with("[{\"") && text.ends_with("}]"))
    };
    let mut input = Vec::new();
    while let Some((&byte, later)) = bytes.split_first() {
        bytes = match postcard::take_from_bytes::<&str>(bytes) {
            Ok((text, rest)) if is_json(text) => {
                input.extend([OPEN, text.as_bytes(), CLOSE].concat());
                rest
            }
            _ => {
                input.push(byte);
                later
            }
        };
    }
    input
}

/// Returns the input that stands for a `whole` file of this `version`.
pub fn input(version: u32, whole: &[u8]) -> Vec<u8> {
    let mut input = Vec::new();
    let mut frames = &whole[MAGIC.len() + size_of_val(&version)..];
    while let Some(&length) = frames.first_chunk() {
        let mut payload;
        (payload, frames) = frames[FRAME_HEADER..].split_at(u32::from_le_bytes(length) as usize);
        // The entries of version 1 have no lengths.
        while version > 1 && !payload.is_empty() {
            let (kind, body): (u8, &[u8]);
            ((kind, body), payload) = postcard::take_from_bytes(payload).unwrap();
            input.extend([&[kind], OPEN, &with_loose_texts(body), CLOSE].concat());
        }
        input.extend([&with_loose_texts(payload), FRAME_END].concat());
    }
    assert!(file(version, &input) == whole, "the seed has a bracket");
    input
}
