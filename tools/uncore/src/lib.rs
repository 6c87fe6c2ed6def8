// SPDX-License-Identifier: GPL-2.0

//! Memory bandwidth and L3 behaviour from AMD's uncore counters, through perf and sysfs alone.
//!
//! ```no_run
//! use uncore::{Machine, Mode, Per, Selection, Session};
//!
//! let selection = Selection::default();
//! let mut session = Session::start(Machine::discover()?, selection.clone(), Mode::default())?;
//! std::thread::sleep(std::time::Duration::from_secs(1));
//! for row in uncore::rows(&session.sample()?, &selection, &[Per::Channel]) {
//!     println!("{} {} {:?}", row.scope, row.metric, row.value);
//! }
//! # anyhow::Ok(())
//! ```

pub mod cpus;
pub mod crew;
pub mod doctor;
pub mod feed;
pub mod group;
pub mod holders;
pub mod input;
pub mod machine;
pub mod metric;
pub mod plan;
pub mod pmu;
pub mod recording;
pub mod sample;
pub mod selftest;
pub mod session;

pub use crew::Mode;
pub use feed::Feed;
pub use machine::{Machine, Scope};
pub use metric::{rows, Metric, Per, Row, Value};
pub use plan::Selection;
pub use sample::Sample;
pub use session::Session;

/// An error that the state of the machine explains, and that has a remedy there.
#[derive(Debug)]
pub struct Obstructed(pub String);

impl std::fmt::Display for Obstructed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Obstructed {}
