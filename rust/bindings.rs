// SPDX-License-Identifier: GPL-2.0

//! The C declarations that the `kernel` crate lacks, and the shims in `helpers/`.
//!
//! Only [`crate::abstractions`] uses this module.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use core::mem::offset_of;
use kernel::prelude::static_assert;

// The declarations below shadow the stubs of the same name.
pub(crate) use kernel::bindings::*;

include!(concat!(env!("UNCORE_GENERATED"), "/generated.rs"));
include!(concat!(env!("UNCORE_GENERATED"), "/layout.rs"));
