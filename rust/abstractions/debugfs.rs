// SPDX-License-Identifier: GPL-2.0

//! Text files in debugfs, for root.
//!
//! The `kernel` crate's files do not hold their module, so one that is open across `rmmod` would
//! be released through unloaded code.
//!
//! C header: `include/linux/debugfs.h`

use crate::{
    bindings,
    compat, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::from_result,
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
    uaccess::{
        UserSlice,
        UserSliceReader, //
    },
    ModuleMetadata, //
};

/// The content of a [`File`].
pub trait Content: Send + Sync + 'static {
    /// Writes it. May sleep, and may be called again if the text did not fit.
    fn show(&self, file: &SeqFile) -> Result;

    /// Takes what a process has written.
    fn store(&self, _text: UserSliceReader) -> Result {
        Err(EPERM)
    }
}

/// A directory or a file, which exists until this value is dropped.
///
/// # Invariants
///
/// It is what creating the entry returned: without debugfs, an error that debugfs accepts.
pub struct Entry(*mut bindings::dentry);

// SAFETY: The entry can be removed from any thread.
unsafe impl Send for Entry {}
// SAFETY: debugfs locks round creating files in a directory.
unsafe impl Sync for Entry {}

impl Entry {
    /// Creates a directory at the top of debugfs.
    pub fn directory(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: `name` is valid for the call.
        let directory = Self(unsafe { bindings::shim_debugfs_create_dir(name.as_char_ptr()) });
        Ok(Arc::new(directory, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// `content` and `operations` must suit each other, and `content` must outlive the file.
    unsafe fn file(
        &self,
        name: &CStr,
        content: *mut c_void,
        operations: &'static bindings::file_operations,
    ) -> Self {
        // SAFETY: By the type invariant and the safety requirements.
        Self(unsafe {
            bindings::shim_debugfs_create_file(name.as_char_ptr(), self.0, content, operations)
        })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. A directory is empty, since its files hold it.
        unsafe { bindings::shim_debugfs_remove(self.0) };
    }
}

/// A file, which exists until this value is dropped.
pub struct File<T> {
    // First, because removing it waits for readers and writers.
    _entry: Entry,
    _directory: Arc<Entry>,
    _content: KBox<T>,
}

impl<T: Content> File<T> {
    /// Creates the file `name` in `directory`. While it is open, it holds the calling module `M`.
    pub fn new<M: ModuleMetadata>(directory: &Arc<Entry>, name: &CStr, content: T) -> Result<Self> {
        let content = KBox::new(content, GFP_KERNEL)?;
        let pointer = ptr::from_ref::<T>(&content).cast_mut().cast();
        Ok(Self {
            // SAFETY: The operations are those for a `T`, and the box is dropped after the entry.
            _entry: unsafe { directory.file(name, pointer, Operations::<M, T>::TABLE) },
            _directory: directory.clone(),
            _content: content,
        })
    }
}

/// Not inlined into other modules, which cannot call our shims.
///
/// # Safety
///
/// `module` must be null or a module that is there.
#[inline(never)]
unsafe fn is_loading(module: *mut bindings::module) -> bool {
    // SAFETY: By the safety requirements.
    unsafe { bindings::shim_module_is_loading(module) }
}

struct Operations<M, T>(PhantomData<(M, T)>);

impl<M: ModuleMetadata, T: Content> Operations<M, T> {
    /// Static, because a file that has been removed is still closed through it.
    const TABLE: &'static bindings::file_operations = &bindings::file_operations {
        owner: compat::module_of::<M>(),
        open: Some(Self::open),
        read: Some(bindings::seq_read),
        write: Some(Self::write),
        llseek: Some(bindings::seq_lseek),
        release: Some(bindings::single_release),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Only for a write to a file that [`Self::open`] opened.
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        text: *const c_char,
        length: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The inode's private data is our content, which debugfs protects during a write.
        let content = unsafe { &*(*(*file).f_inode).i_private.cast::<T>() };
        let text = UserSlice::new(UserPtr::from_ptr(text.cast_mut().cast()), length);
        content
            .store(text.reader())
            .map_or_else(|error| error.to_errno() as isize, |()| length as isize)
    }

    /// # Safety
    ///
    /// Only for debugfs to call, for the file that [`File::new`] created.
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // A module that fails to load is freed whoever holds it, and closing would then call into it.
        // SAFETY: The owner is the module whose code this is.
        if unsafe { is_loading(Self::TABLE.owner) } {
            return EAGAIN.to_errno();
        }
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
