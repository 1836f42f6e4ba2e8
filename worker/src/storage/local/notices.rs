//! The kernel's word that files and folders have not changed, through inotify.
//!
//! The kernel queues a notice before the call that made a change returns, so no thread has to follow them: an empty queue
//! means no change, and one that has overflowed is not empty. Each thing is watched before it is looked at. Files have
//! watches of their own, since a folder hears nothing of a write through a hard link in another.

use std::collections::HashSet;
use std::fs::{DirEntry, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::folder::DataFolder;

/// By the numbers of `statfs`, the file systems that change only through this kernel: ext4, XFS, Btrfs, tmpfs, F2FS
/// and bcachefs. Others, such as NFS, FUSE, overlays, and ZFS with its rollbacks, can change with no notice.
const LOCAL: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0xca45_1a4e];
const TOO_MANY: &str = "there are too many to watch; raise the sysctl fs.inotify.max_user_watches";

/// A write through a mapping has no notice of its own, and shows when its file is closed.
const CHANGES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF);

/// The watches of this process.
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// One for each inotify instance that it may still take. A user usually has 128.
static INSTANCES: Semaphore = Semaphore::const_new(32);

/// The folder where a search began.
pub struct Top {
    /// As the location spells it.
    prefix: String,
    /// Without links.
    pub place: PathBuf,
    identity: Option<[u64; 2]>,
}

fn identity(place: &Path) -> Option<[u64; 2]> {
    place.metadata().ok().map(|folder| [folder.dev(), folder.ino()])
}

impl Top {
    /// Whether its name still leads to it, by the same folders.
    pub fn is_in_place(&self, data: &DataFolder) -> bool {
        let place = data.resolve(&self.prefix).ok().and_then(|place| place.canonicalize().ok());
        place.as_ref() == Some(&self.place) && identity(&self.place).is_some_and(|now| Some(now) == self.identity)
    }
}

pub struct Notices {
    queue: OwnedFd,
    _instance: SemaphorePermit<'static>,
    /// Polling it tells whether anything has been mounted or unmounted since the last poll.
    mounts: File,
    /// Those of this listing, and those of the last that it has not come to yet.
    watches: HashSet<i32>,
    earlier: HashSet<i32>,
    /// For the whole process. The user's other programs keep a quarter of what the system allows.
    max_watches: usize,
    /// Of the folders, each known to be local.
    devices: Vec<u64>,
    pub top: Option<Top>,
    pub blind_spot: Option<String>,
}

impl Notices {
    pub fn new() -> io::Result<Self> {
        let allowed = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?;
        Ok(Self {
            _instance: INSTANCES
                .try_acquire()
                .map_err(|_| io::Error::other("this process watches too many locations"))?,
            queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            mounts: File::open("/proc/self/mountinfo")?,
            watches: HashSet::new(),
            earlier: HashSet::new(),
            max_watches: allowed.trim().parse::<usize>().map_err(io::Error::other)? / 4 * 3,
            devices: Vec::new(),
            top: None,
            blind_spot: None,
        })
    }

    /// Forgets what has happened. Watching a thing again is cheap.
    pub fn begin(&mut self) {
        let mut notices = [0_u8; 16 << 10];
        // What is left of a flood only costs another listing.
        _ = (0..256).find(|_| rustix::io::read(&self.queue, &mut notices[..]).is_err());
        self.is_quiet();
        self.earlier.extend(self.watches.drain());
        (self.top, self.blind_spot, self.devices) = (None, None, Vec::new());
    }

    /// Stops watching what the listing has not come to.
    pub fn end(&mut self) {
        IN_USE.fetch_sub(self.earlier.len(), Relaxed);
        self.earlier.drain().for_each(|watch| _ = inotify::remove_watch(&self.queue, watch));
    }

    pub fn give_up(&mut self, why: &str) {
        self.blind_spot.get_or_insert_with(|| why.to_owned());
    }

    fn watch(&mut self, place: &Path, flags: WatchFlags) {
        if self.blind_spot.is_some() {
            return;
        }
        match inotify::add_watch(&self.queue, place, CHANGES | flags) {
            Ok(watch) => {
                let is_new = self.watches.insert(watch) && !self.earlier.remove(&watch);
                if is_new && IN_USE.fetch_add(1, Relaxed) >= self.max_watches + self.earlier.len() {
                    self.give_up(TOO_MANY);
                }
            }
            // It has just gone, and its folder has a notice of that.
            Err(Errno::NOENT) => {}
            Err(Errno::NOSPC) => self.give_up(TOO_MANY),
            Err(error) => self.give_up(&format!("{} cannot be watched: {error}", place.display())),
        }
    }

    pub fn start_at(&mut self, prefix: &str, place: &Path) {
        self.top = Some(Top { prefix: prefix.to_owned(), place: place.to_owned(), identity: identity(place) });
    }

    /// It hears of its own entries, and not of theirs.
    pub fn watch_folder(&mut self, place: &Path) {
        self.watch(place, WatchFlags::empty());
        let Some(device) = place.metadata().ok().map(|own| own.dev()).filter(|own| !self.devices.contains(own)) else {
            return;
        };
        match rustix::fs::statfs(place).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32))) {
            true => self.devices.push(device),
            false => self.give_up(&format!("the file system of {} can change without notice", place.display())),
        }
    }

    pub fn watch_file(&mut self, entry: &DirEntry) -> io::Result<Metadata> {
        self.watch(&entry.path(), WatchFlags::DONT_FOLLOW);
        let metadata = entry.metadata()?;
        if !self.devices.contains(&metadata.dev()) {
            self.give_up("a file is mounted from elsewhere");
        }
        Ok(metadata)
    }

    /// A mount shows only once.
    pub fn is_quiet(&mut self) -> bool {
        let asked = [(self.queue.as_raw_fd(), libc::POLLIN), (self.mounts.as_raw_fd(), libc::POLLPRI)];
        let mut polled = asked.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
        // SAFETY: it writes only within the array, whose length it is given.
        unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, 0) == 0 }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.watches.len() + self.earlier.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_up_where_it_could_miss_a_change() {
        let mut notices = Notices::new().unwrap();
        notices.watch_folder(Path::new("/proc/sys"));
        assert!(notices.blind_spot.as_ref().unwrap().contains("/proc/sys can change without notice"));
        notices.begin();
        notices.end();
        notices.max_watches = 0;
        notices.watch_folder(Path::new("/dev/shm"));
        assert_eq!(notices.blind_spot.as_deref(), Some(TOO_MANY));
    }
}
