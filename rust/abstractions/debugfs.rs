// SPDX-License-Identifier: GPL-2.0

//! A debugfs directory with one text file, readable by root.
//!
//! The `kernel` crate's files do not hold their module, so one that is open across `rmmod` would
//! be released through unloaded code.
//!
//! C header: `include/linux/debugfs.h`

use crate::bindings;
use core::{
    marker::PhantomPinned,
    ptr, //
};
use kernel::{
    error::from_result,
    prelude::*,
    seq_file::SeqFile, //
};

/// The content of a [`File`].
pub(crate) trait Show: Send + Sync {
    /// Writes it. May sleep, and may be called again if the text did not fit.
    fn show(&self, file: &SeqFile) -> Result;
}

/// A file that exists until this value is dropped. Without debugfs, there just is no file.
///
/// # Invariants
///
/// `directory` is what creating the directory returned, and the file in it points at `operations`
/// and `content`.
#[pin_data(PinnedDrop)]
pub(crate) struct File<T> {
    content: T,
    operations: bindings::file_operations,
    directory: *mut bindings::dentry,
    #[pin]
    _pinned: PhantomPinned,
}

// SAFETY: The directory can be removed from any thread.
unsafe impl<T: Send> Send for File<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T> Sync for File<T> {}

impl<T: Show> File<T> {
    /// Creates the file `directory/name`.
    pub(crate) fn new(
        module: &'static ThisModule,
        directory: &'static CStr,
        name: &'static CStr,
        content: T,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            content,
            operations: bindings::file_operations {
                owner: module.as_ptr(),
                open: Some(Self::open),
                read: Some(bindings::seq_read),
                llseek: Some(bindings::seq_lseek),
                release: Some(bindings::single_release),
                ..Default::default()
            },
            _pinned: PhantomPinned,
            // SAFETY: Both fields are initialised and pinned. `drop` removes the file, which waits
            // for readers, and an open file holds the module and with it `operations`.
            directory: unsafe {
                let directory = bindings::shim_debugfs_create_dir(directory.as_char_ptr());
                let content = ptr::from_ref::<T>(content).cast_mut().cast();
                bindings::shim_debugfs_create_file(
                    name.as_char_ptr(),
                    directory,
                    content,
                    operations,
                );
                directory
            },
        })
    }

    /// # Safety
    ///
    /// Only for debugfs to call, for the file that [`Self::new`] created.
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: Both are valid, and the inode's private data is our content.
        unsafe { bindings::single_open(file, Some(Self::show), (*inode).i_private) }
    }

    /// # Safety
    ///
    /// Only for a read of a file that [`Self::open`] opened.
    unsafe extern "C" fn show(file: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: The private data is our content, which debugfs protects during a read.
        let (content, file) = unsafe { (&*(*file).private.cast::<T>(), SeqFile::from_raw(file)) };
        from_result(|| content.show(file).map(|()| 0))
    }
}

#[pinned_drop]
impl<T> PinnedDrop for File<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant. It accepts an error pointer.
        unsafe { bindings::shim_debugfs_remove(self.directory) };
    }
}
