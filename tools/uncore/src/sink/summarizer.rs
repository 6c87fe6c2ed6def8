// SPDX-License-Identifier: GPL-2.0

//! The sink that makes a summary.

use crate::run::{self, Flow, Sink};
use anyhow::Result;
use uncore_core::analysis::{Summary, SummaryBuilder};
use uncore_core::source::Source;
use uncore_core::{Intervals, Label};

impl<S: Source> Sink<Intervals<S>> for SummaryBuilder {
    #[inline]
    fn interval(&mut self, input: &Intervals<S>) -> Result<Flow> {
        self.add_current(input);
        Ok(Flow::Continue)
    }
}

/// Summarises the rest of a recording. Its findings name tasks as the scopes of `per` do.
pub fn summarize(intervals: &mut Intervals<impl Source>, per: &[Label]) -> Result<Summary> {
    let mut builder = SummaryBuilder::for_rest_of(intervals, per);
    run::to_end(intervals, &mut builder)?;
    Ok(builder.finish(intervals.losses()))
}
