// SPDX-License-Identifier: GPL-2.0

//! The entries of version 1, which have no lengths, and whose scopes are of four fixed kinds.

use super::totals::{Input, StepHead, StreamTotals};
use super::version_2::{json, Decoded};
use crate::catalogue::counter::{Counter, Measures};
use crate::catalogue::scope::{Domain, Label, Scope};
use crate::entry::stream_map::StreamMap;
use postcard::Error::DeserializeBadEncoding;
use serde::Deserialize;

const HEADER: u32 = 0;
const OPENED: u32 = 1;
pub(crate) const STEP: u32 = 2;
const CLOSED: u32 = 3;
const END: u32 = 4;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FixedScope {
    System,
    Socket(u32),
    Channel(u32, u32),
    L3(u32),
}

#[derive(Deserialize)]
struct StoredCounter {
    pmu: String,
    domain: Domain,
    config: u64,
    quantity: Measures,
    factor: u64,
    scope: FixedScope,
}

impl From<StoredCounter> for Counter {
    fn from(stored: StoredCounter) -> Self {
        let socket = Scope::socket(stored.domain.socket());
        let scope = match stored.scope {
            FixedScope::System => socket,
            FixedScope::Socket(socket) => Scope::socket(socket),
            FixedScope::Channel(socket, channel) => {
                Scope::socket(socket).numbered(Label::CHANNEL, channel)
            }
            FixedScope::L3(number) => socket.numbered(Label::L3, number),
        };
        Self {
            config: stored.config,
            factor: stored.factor,
            ..Self::new(&stored.pmu, stored.domain, scope, stored.quantity)
        }
    }
}

/// What precedes the lists of a step.
#[derive(Deserialize)]
struct StoredStep {
    stream: u32,
    nanoseconds: u64,
    doublings: u8,
    lost: u64,
    blind: u64,
    counters: usize,
}

/// Decodes one entry. A step is added to its stream's totals.
#[inline(always)]
pub(crate) fn decode(
    input: &mut Input<'_>,
    streams: &mut StreamMap<StreamTotals>,
) -> postcard::Result<Decoded> {
    Ok(match u32::deserialize(&mut *input)? {
        STEP => {
            let step = StoredStep::deserialize(&mut *input)?;
            let totals = streams
                .get_mut(step.stream)
                .filter(|totals| totals.len() == step.counters)
                .ok_or(DeserializeBadEncoding)?;
            totals.add_head(&StepHead {
                nanoseconds: step.nanoseconds,
                doublings: step.doublings,
                lost: step.lost,
                blind: step.blind,
                skew: 0,
            });
            totals.add_counts(input)?;
            totals.add_waited(input)?;
            Decoded::Sample {
                stream: step.stream,
                doublings: step.doublings,
            }
        }
        HEADER => Decoded::Header(json(Deserialize::deserialize(input)?)?),
        OPENED => {
            let (stream, text) = Deserialize::deserialize(input)?;
            let counters: Vec<StoredCounter> = json(text)?;
            Decoded::Opened(stream, counters.into_iter().map(Into::into).collect())
        }
        CLOSED => Decoded::Closed(Deserialize::deserialize(input)?),
        END => Decoded::End,
        _ => return Err(DeserializeBadEncoding),
    })
}
