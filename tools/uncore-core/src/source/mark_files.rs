// SPDX-License-Identifier: GPL-2.0

//! Collecting the marks that programs leave in shared memory.
//!
//! The files are their users', who can change or shorten them at will. They are therefore read
//! with system calls and never mapped, and nothing in them is trusted.

mod removed;
#[cfg(test)]
mod tests;

use crate::entry::clock::now;
use crate::entry::marks::{LossCause, Mark, Marks};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::sys::resource::{getrlimit, Resource};
use nix::unistd::geteuid;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use uncore_os::text;
use uncore_region::layout::{self, Ring, Slot, BEGIN, END, GRACE, PREFIX, SLOTS};

/// How many files of one user are followed, and how many of all users but ours. Each takes a
/// descriptor. A user has several only if theirs were removed, or their name was taken.
const MOST_OF_A_USER: usize = 16;
const MOST_OF_OTHERS: usize = 256;
const SIZE: u64 = size_of::<Ring>() as u64;
const SLOT: usize = size_of::<Slot>();
/// How many readings wait for a mark that has been begun. Its program may have been killed.
const PATIENCE: u8 = 3;
/// A thread has one such mark at most.
const MOST_UNFINISHED: usize = 1024;

fn word(bytes: &[u8], at: usize) -> u64 {
    bytes[at..]
        .first_chunk()
        .map_or(0, |&word| u64::from_ne_bytes(word))
}

/// Without `O_NONBLOCK`, a lease of the file's owner would hold us up.
fn options(flags: i32) -> OpenOptions {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(flags | O_NONBLOCK);
    options
}

/// Has the programs that use `file` make marks until `time`.
fn ask_until(file: &File, time: u64) -> Option<()> {
    let offset = offset_of!(Ring, wanted_until) as u64;
    file.write_all_at(&time.to_ne_bytes(), offset).ok()
}

/// Decodes a slot, unless it holds nonsense.
fn decode(slot: &[u8], user: Option<u32>) -> Option<Mark> {
    let begins = match slot[offset_of!(Slot, kind)] {
        BEGIN => true,
        END => false,
        _ => return None,
    };
    let length = usize::from(slot[offset_of!(Slot, length)]);
    let name = slot[offset_of!(Slot, name)..].get(..length)?;
    Some(Mark {
        time: word(slot, offset_of!(Slot, time)).min(now()),
        begins,
        name: text::from_bytes(name),
        user,
    })
}

/// A mark that was not whole yet when it was read.
struct Unfinished {
    number: u64,
    /// How many readings have waited for it.
    waits: u8,
}

struct MarkFile {
    file: File,
    /// Its owner, unless that is our user.
    user: Option<u32>,
    /// The directory no longer has it.
    is_removed: bool,
    /// `file` is only a handle, which must be reopened to be read.
    is_closed: bool,
    /// The number of the next mark to read.
    next: u64,
    unfinished: Vec<Unfinished>,
    /// Until when marks have been asked for.
    until: Option<u64>,
}

impl MarkFile {
    fn new(file: File, user: Option<u32>) -> Self {
        Self {
            file,
            user,
            is_removed: false,
            is_closed: false,
            next: 0,
            unfinished: Vec::new(),
            until: None,
        }
    }

    /// Returns whether a program has mapped it. A program allocates it first, and we do not.
    fn is_used(&self) -> bool {
        let found = self.file.metadata();
        found.is_ok_and(|found| found.blocks() * 512 >= SIZE)
    }

    fn begun(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.file
            .read_exact_at(&mut bytes, offset_of!(Ring, marks) as u64)
            .ok()?;
        Some(u64::from_ne_bytes(bytes))
    }

    /// Returns `count` slots from that of the mark `first` on.
    fn slots(&self, first: u64, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count * SLOT];
        let place = first as usize % SLOTS;
        let (tail, wrapped) = bytes.split_at_mut(count.min(SLOTS - place) * SLOT);
        let start = offset_of!(Ring, slots);
        self.file
            .read_exact_at(tail, (start + place * SLOT) as u64)
            .ok()?;
        self.file.read_exact_at(wrapped, start as u64).ok()?;
        Some(bytes)
    }

    /// Reads the file, and returns whether more marks can come. A removed file is closed between
    /// readings, or two recorders would each take the other for a program, and keep it for ever.
    fn visit(&mut self, marks: &mut Marks) -> bool {
        if self.is_closed {
            // This reading may be the last, so a failure cannot be left to the next.
            let Ok(file) = removed::reopen(&self.file) else {
                marks.lose(self.user, LossCause::Removed, 1);
                return false;
            };
            (self.file, self.is_closed) = (file, false);
        }
        // Asked first, so that no mark can follow the last reading.
        let is_finished = self.is_removed && removed::is_abandoned(&self.file);
        self.read(marks);
        if let Some(Ok(handle)) = self.is_removed.then(|| removed::handle_of(&self.file)) {
            (self.file, self.is_closed) = (handle, true);
        }
        !is_finished
    }

    /// Asks for further marks, and adds the new ones to `marks`.
    fn read(&mut self, marks: &mut Marks) -> Option<()> {
        // Programs have stopped marking if we were held up, and nothing says how many they left out.
        let time = now();
        let has_lapsed = self.until.is_some_and(|until| until < time);
        if has_lapsed && self.is_used() {
            marks.lose(self.user, LossCause::Lapsed, 1);
        }
        self.until = Some(time + GRACE);
        ask_until(&self.file, time + GRACE)?;
        let begun = self.begun()?;
        let first = self.next.min(begun).max(begun.saturating_sub(SLOTS as u64));
        let count = (begun - first) as usize;
        let overwritten = first.saturating_sub(self.next);
        marks.lose(self.user, LossCause::Overwritten, overwritten);
        self.next = begun;
        for Unfinished { number, waits } in std::mem::take(&mut self.unfinished) {
            self.take(number, 1, waits, marks)?;
        }
        self.take(first, count, 0, marks)
    }

    /// Adds `count` marks from `first` on to `marks`, after so many `waits` for them. One that is
    /// not whole yet holds up no other, since this reading may be the last.
    fn take(&mut self, first: u64, count: usize, waits: u8, marks: &mut Marks) -> Option<()> {
        if count == 0 {
            return Some(());
        }
        // A copy has no order, so only a slot that was whole before it began can be believed.
        let stamps = self.slots(first, count)?;
        let slots = self.slots(first, count)?;
        let intact = self.begun()?.saturating_sub(SLOTS as u64);
        let numbers = first..first + count as u64;
        for (number, (stamp, slot)) in numbers.zip(stamps.chunks(SLOT).zip(slots.chunks(SLOT))) {
            if number < intact {
                marks.lose(self.user, LossCause::Overwritten, 1);
                continue;
            }
            let is_whole = word(stamp, offset_of!(Slot, stamp)) == number + 1;
            let can_wait = waits < PATIENCE && self.unfinished.len() < MOST_UNFINISHED;
            if !is_whole && can_wait {
                self.unfinished.push(Unfinished {
                    number,
                    waits: waits + 1,
                });
                continue;
            }
            match decode(slot, self.user) {
                Some(mark) if is_whole => marks.list.push(mark),
                _ => marks.lose(self.user, LossCause::Overwritten, 1),
            }
        }
        Some(())
    }
}

/// The files of all users whose marks this process may read.
pub struct MarkFiles {
    directory: PathBuf,
    /// By their inodes.
    files: BTreeMap<u64, MarkFile>,
    /// When the directory last changed, if all that came of it has been seen.
    settled: Option<SystemTime>,
    /// Our user.
    own: u32,
    /// The losses that have no count. Each is reported once.
    noted: BTreeSet<(Option<u32>, LossCause)>,
    /// What the next reading will return.
    pending: Marks,
}

impl MarkFiles {
    /// Has programs make marks from now on, for as long as [`MarkFiles::read`] is called every few
    /// seconds. A file holds 16,384 marks between two calls.
    pub fn start() -> Self {
        Self::start_in(layout::directory())
    }

    /// Does the same for the files in `directory`.
    pub fn start_in(directory: PathBuf) -> Self {
        let mut started = Self {
            directory,
            files: BTreeMap::new(),
            settled: None,
            own: geteuid().as_raw(),
            noted: BTreeSet::new(),
            pending: Marks::default(),
        };
        started.scan();
        started.find_removed();
        for file in started.files.values_mut() {
            file.read(&mut Marks::default());
            file.next = file.begun().unwrap_or(0);
            file.unfinished.clear();
        }
        started
    }

    fn usual_path(&self, user: u32) -> PathBuf {
        self.directory.join(format!("{PREFIX}{user}"))
    }

    fn unless_own(&self, user: u32) -> Option<u32> {
        (user != self.own).then_some(user)
    }

    fn note(&mut self, user: u32, cause: LossCause) {
        let user = self.unless_own(user);
        if self.noted.insert((user, cause)) {
            self.pending.lose(user, cause, 1);
        }
    }

    /// Follows `file` if it is what its name says of `user`. Else it could be a link to any file.
    fn follow(&mut self, file: File, user: u32, is_removed: bool) {
        let Ok(found) = file.metadata() else { return };
        let is_right = found.is_file() && found.uid() == user && found.nlink() <= 1;
        if !is_right || found.len() != SIZE || self.files.contains_key(&found.ino()) {
            return;
        }
        let mut new = MarkFile::new(file, self.unless_own(user));
        new.is_removed = is_removed;
        let users = self.files.values().map(|known| known.user);
        let of_user = users.clone().filter(|&known| known == new.user).count();
        let of_others = users.flatten().count();
        if of_user >= MOST_OF_A_USER || (new.user.is_some() && of_others >= MOST_OF_OTHERS) {
            self.note(user, LossCause::TooManyFiles);
            return;
        }
        self.files.insert(found.ino(), new);
    }

    /// Follows the files that were removed before we started, and that programs still use.
    fn find_removed(&mut self) {
        let mut unopened = BTreeMap::new();
        for mapping in removed::mappings(&self.directory) {
            let Some(user) = layout::user_of(&mapping.name) else {
                continue;
            };
            if self.files.contains_key(&mapping.inode) {
                continue;
            }
            if let Some(file) = mapping.open() {
                self.follow(file, user, true);
            } else if mapping.user() == Some(user) {
                // Anyone can put any user's number into a name, so only its own process counts.
                unopened.insert(mapping.inode, user);
            }
        }
        for (inode, user) in unopened {
            if !self.files.contains_key(&inode) {
                self.note(user, LossCause::Removed);
            }
        }
    }

    /// Frees the usual name of `user`'s file from someone else's, if we may. Programs that were
    /// built with the first header know no other name.
    fn free_name(&mut self, path: &Path, user: u32) {
        self.note(user, LossCause::NameTaken);
        // A directory cannot be removed in one step.
        let aside = path.with_extension(format!("{:x}", fastrand::u64(..)));
        let _ = fs::remove_file(path).or_else(|_| fs::rename(path, aside));
    }

    /// Creates our user's file. One that a program creates could be removed before we see it.
    fn create_own(&self) -> Option<File> {
        // Passing this limit would end us with a signal.
        let (largest, _) = getrlimit(Resource::RLIMIT_FSIZE).ok()?;
        if largest < SIZE {
            return None;
        }
        let file = layout::open(&self.directory, self.own)?;
        // A program that finds a file of the full size leaves it to us to ask for marks.
        ask_until(&file, now() + GRACE)?;
        file.set_len(SIZE).ok()?;
        Some(file)
    }

    /// Finds the files that have come or gone.
    fn scan(&mut self) {
        let changed = self
            .directory
            .metadata()
            .and_then(|found| found.modified())
            .ok();
        if changed.is_some() && changed == self.settled {
            return;
        }
        // A new file gets its size a moment later, and a directory's times are coarse.
        self.settled = changed.filter(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 2));
        let mut gone: BTreeSet<u64> = self.files.keys().copied().collect();
        let entries = fs::read_dir(&self.directory).into_iter().flatten();
        for entry in entries.flatten() {
            let name = entry.file_name();
            let Some(user) = name.to_str().and_then(layout::user_of) else {
                continue;
            };
            let Ok(found) = entry.metadata() else {
                continue;
            };
            if found.uid() != user {
                let may_free = self.own == user || self.own == 0;
                if may_free && entry.path() == self.usual_path(user) {
                    self.free_name(&entry.path(), user);
                }
            } else if found.is_file() && !gone.remove(&found.ino()) {
                if let Ok(file) = options(O_NOFOLLOW).open(entry.path()) {
                    self.follow(file, user, false);
                }
            }
        }
        for (inode, file) in &mut self.files {
            file.is_removed = gone.contains(inode);
        }
        // A spare file is not enough, since programs try the usual name first.
        let usual = self.usual_path(self.own).symlink_metadata();
        if !usual.is_ok_and(|found| self.files.contains_key(&found.ino())) {
            if let Some(file) = self.create_own() {
                self.follow(file, self.own, false);
            }
        }
    }

    /// Returns the marks since the last call.
    pub fn read(&mut self) -> Marks {
        self.scan();
        let mut marks = std::mem::take(&mut self.pending);
        self.files.retain(|_, file| file.visit(&mut marks));
        marks.list.sort_by_key(|mark| mark.time);
        marks
    }
}
