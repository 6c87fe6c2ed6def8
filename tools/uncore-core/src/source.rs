// SPDX-License-Identifier: GPL-2.0

//! Where running totals come from. Any source feeds [`Intervals`](crate::Intervals), or a
//! recording's [`Writer`](crate::format::Writer).

mod assembler;
pub(crate) mod beside;
mod children;
pub(crate) mod fills;
mod group;
mod header;
mod mark_files;
mod poll;
mod recording;
mod rounds;
mod sampled;
mod tasks;
mod timer;
pub(crate) mod trace;
mod work;

pub use crate::entry::marks::LossCause;
pub use crate::entry::{Closing, Entry, Header, Losses, Machine, Sample, Source};
pub use children::{Children, CommandEvents, Counting};
pub use header::now;
pub use mark_files::MarkFiles;
pub use poll::Poll;
pub use recording::Recording;
pub use rounds::{Phase, RoundCounts, Rounds};
pub use sampled::Sampled;
pub use tasks::{FoundCgroups, Tasks};
pub use timer::Timer;
pub use trace::Trace;
pub use work::WorkEvents;
