// SPDX-License-Identifier: GPL-2.0

//! The PMUs, and the decision whether to offer them.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod counting;
mod probe;

use crate::module_parameters;
use counting::Counting;
use kernel::{
    prelude::*,
    time::Delta, //
};

/// The loaded module.
pub(crate) struct Driver {
    _counting: Counting,
}

impl kernel::Module for Driver {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let update_interval = module_parameters::update_interval.value();
        if update_interval == 0 {
            pr_err!("update_interval=0 is no period; give 1 or more milliseconds\n");
            return Err(EINVAL);
        }
        let update_interval = Delta::from_millis(update_interval.into());

        let part = probe::part()?;
        probe::refuse_beside_c_driver(module)?;
        Ok(Self {
            _counting: Counting::new(module, part, update_interval)?,
        })
    }
}
