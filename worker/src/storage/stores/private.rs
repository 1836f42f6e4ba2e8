//! Folders for what is derived from objects. Nothing says which local users may read those, so no other user may.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

pub fn make_folder(place: &Path) -> io::Result<()> {
    place.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    let folder = place.symlink_metadata()?;
    if !folder.is_dir() || folder.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} is a link, or another user's", place.display())));
    }
    if folder.mode() & 0o077 == 0 { Ok(()) } else { fs::set_permissions(place, Permissions::from_mode(0o700)) }
}
