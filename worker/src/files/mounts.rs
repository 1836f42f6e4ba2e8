//! The drives that are mounted within the data folder. One that is unmounted leaves an empty folder behind, which
//! must not look like one whose files were deleted.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use pagescan_shared::registry::may_lie_under;
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

/// The device of each mount point that files were seen under, by its path within the data folder.
#[derive(Default)]
pub struct Mounts(Mutex<BTreeMap<String, u64>>);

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
            if drive != own && !self.0.lock().iter().any(is_known) {
                let found = mount_point(root, &folder);
                found.into_iter().for_each(|(path, drive)| _ = self.0.lock().entry(path).or_insert(drive));
            }
        }
    }

    /// Fails if a drive that may hold files of this location is no longer where it was.
    pub fn check(&self, root: &Path, location: &str) -> Result<()> {
        let mounts = self.0.lock().clone();
        let is_gone = |(path, drive): &(String, u64)| device(&root.join(path)) != Some(*drive);
        match mounts.into_iter().filter(|(path, _)| may_lie_under(path, location)).find(is_gone) {
            None => Ok(()),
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
