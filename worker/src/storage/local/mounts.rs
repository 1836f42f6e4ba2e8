//! The drives that are mounted within the data folder. One that is unmounted leaves an empty folder behind, which
//! must not look like one whose files were deleted. Nor must an empty folder that has taken the place of a table's.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pagescan_cluster::registry::may_lie_under;
use parking_lot::Mutex;

use super::pattern::WILDCARDS;
use crate::{Error, ErrorKind, Result};

/// A folder's device, inode and time of birth. A new folder may get the inode of one that was removed.
type Identity = (u64, u64, Option<SystemTime>);

#[derive(Default)]
pub struct Mounts {
    /// The device of each mount point that files were seen under, by its path within the data folder.
    drives: Mutex<BTreeMap<String, u64>>,
    /// The folders of the locations that were listed, unless they have always been empty.
    folders: Mutex<BTreeMap<PathBuf, Identity>>,
}

fn device(path: &Path) -> Option<u64> {
    Some(path.metadata().ok()?.dev())
}

/// That of the drive which a folder is on, if it lies below `root`.
fn mount_point(root: &Path, folder: &Path) -> Option<(String, u64)> {
    let (folder, drive) = (folder.canonicalize().ok()?, device(folder)?);
    let top = folder.ancestors().take_while(|above| device(above) == Some(drive)).last()?;
    Some((top.strip_prefix(root).ok()?.to_str().filter(|path| !path.is_empty())?.to_owned(), drive))
}

impl Mounts {
    pub fn note(&self, root: &Path, files: &[(String, Metadata)]) {
        let own = device(root);
        // A folder tells more than its files, which on a layered file system have the devices of their layers.
        let foreign = files.iter().filter(|(_, file)| Some(file.dev()) != own);
        let mut folders: Vec<&Path> = foreign.filter_map(|(path, _)| Path::new(path).parent()).collect();
        folders.dedup();
        for folder in folders.into_iter().map(|folder| root.join(folder)) {
            let drive = device(&folder);
            let is_known =
                |(path, known): (&String, &u64)| Some(*known) == drive && folder.starts_with(root.join(path));
            if drive != own && !self.drives.lock().iter().any(is_known) {
                let found = mount_point(root, &folder);
                found.into_iter().for_each(|(path, drive)| _ = self.drives.lock().entry(path).or_insert(drive));
            }
        }
    }

    /// Fails for as long as the location's folder is a new and empty one. With files, it is the next version.
    fn check_folder(&self, root: &Path, location: &str) -> Result<()> {
        let is_fixed = |path: &&Path| !path.to_string_lossy().contains(WILDCARDS) || root.join(path).is_dir();
        let Some(path) = Path::new(location).ancestors().find(is_fixed) else { return Ok(()) };
        let place = root.join(path);
        let Some(folder) = place.metadata().ok().filter(Metadata::is_dir) else {
            self.folders.lock().remove(&place);
            return Ok(());
        };
        let (now, before) =
            ((folder.dev(), folder.ino(), folder.created().ok()), self.folders.lock().get(&place).copied());
        if before == Some(now) {
            return Ok(());
        }
        if !place.read_dir().is_ok_and(|mut within| within.next().is_none()) {
            self.folders.lock().insert(place, now);
        } else if before.is_some() {
            let message = "an empty folder has taken the place of this one; restore its files or, if they were \
                           deleted on purpose, remove the empty folder";
            return Err(Error::new(ErrorKind::WorkerLost, message).in_file(&path.to_string_lossy()));
        }
        Ok(())
    }

    /// Fails if a drive that may hold files of this location, or its folder, is no longer where it was.
    pub fn check(&self, root: &Path, location: &str) -> Result<()> {
        let mounts = self.drives.lock().clone();
        let is_gone = |(path, drive): &(String, u64)| device(&root.join(path)) != Some(*drive);
        match mounts.into_iter().filter(|(path, _)| may_lie_under(path, location)).find(is_gone) {
            None => self.check_folder(root, location),
            Some((path, _)) => {
                let message = "the drive that was mounted here is gone; mount it again, or restart the worker";
                Err(Error::new(ErrorKind::WorkerLost, message).in_file(&path))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_that_is_gone_fails_only_the_locations_that_it_concerns() {
        // `/proc` is a mount point on any Linux, and a folder without it stands for `/` after an unmount.
        let (mounts, file, bare) = (Mounts::default(), "proc/sys/kernel/ostype", tempfile::tempdir().unwrap());
        mounts.note(Path::new("/"), &[(file.to_owned(), Path::new("/").join(file).metadata().unwrap())]);
        mounts.check(Path::new("/"), "").unwrap();
        std::fs::create_dir(bare.path().join("proc")).unwrap();
        for location in ["", "proc/", "./proc/sys/*.parquet", "*/sys"] {
            assert!(mounts.check(bare.path(), location).unwrap_err().file().unwrap().starts_with("proc"));
        }
        mounts.check(bare.path(), "process/").unwrap();
    }
}
