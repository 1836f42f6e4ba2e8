//! Makes a file that is derived from another open to the same people, and to no others.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;

const ACL: &str = "system.posix_acl_access";
const MAX_ACL_BYTES: usize = 64 << 10;

#[derive(PartialEq, Eq)]
struct Access {
    group: u32,
    mode: u32,
    /// Empty if the permission bits say it all.
    acl: Vec<u8>,
}

impl Access {
    fn new(file: &Metadata, read_acl: impl FnOnce(&mut [u8]) -> Result<usize, Errno>) -> io::Result<Self> {
        let mut acl = vec![0; MAX_ACL_BYTES];
        match read_acl(&mut acl) {
            Err(Errno::NODATA | Errno::NOTSUP) => acl.clear(),
            length => acl.truncate(length?),
        }
        Ok(Self { group: file.gid(), mode: file.mode() & 0o777, acl })
    }

    fn of_open(file: &File) -> io::Result<Self> {
        Self::new(&file.metadata()?, |acl| fgetxattr(file, ACL, acl))
    }

    /// The bits that a file of another group may have: what this one allows both its group and everyone else.
    fn mode_elsewhere(&self) -> u32 {
        let anyone = if self.acl.is_empty() { self.mode >> 3 & self.mode & 0o7 } else { 0 };
        0o700 | anyone << 3 | anyone
    }

    fn is_within(&self, other: &Self) -> bool {
        let allowed =
            if (self.group, &self.acl) == (other.group, &other.acl) { other.mode } else { other.mode_elsewhere() };
        self.mode & !allowed & 0o077 == 0
    }

    fn give_to(&self, file: &File, before: &Self, mode: u32) -> io::Result<()> {
        let set_mode = |mode: u32| file.set_permissions(Permissions::from_mode(mode));
        if (before.group, &before.acl) != (self.group, &self.acl) {
            set_mode(mode & self.mode_elsewhere())?;
            if fchown(file, None, Some(self.group)).is_err() {
                return Ok(());
            }
            match (&self.acl[..], &before.acl[..]) {
                ([], []) => {}
                ([], _) => fremovexattr(file, ACL)?,
                (acl, _) => fsetxattr(file, ACL, acl, XattrFlags::empty())?,
            }
        }
        set_mode(mode)
    }
}

/// Gives `target` the group and the access control list of `source`, and these permission bits, which allow others no
/// more than those of `source` do. Where it cannot have all of that, it is open to fewer people. It is an error if it
/// stays open to more.
pub fn copy_access(source: &Path, target: &File, mode: u32) -> io::Result<()> {
    let wanted = Access::new(&source.metadata()?, |acl| getxattr(source, ACL, acl))?;
    let before = Access::of_open(target)?;
    if (before.group, before.mode, &before.acl) == (wanted.group, mode, &wanted.acl) {
        return Ok(());
    }
    match wanted.give_to(target, &before, mode) {
        // The file is another user's, or its file system has one mode for all.
        Err(_) if Access::of_open(target)?.is_within(&wanted) => Ok(()),
        outcome => outcome,
    }
}
