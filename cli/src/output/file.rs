//! Where a path leads, and files that take its place only once they are whole.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pagescan_worker::internal::copy_access;
use tempfile::TempPath;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

enum Target {
    /// One of the process's own, such as `/dev/stdout`. Opened by name, it would lose what `>>` keeps.
    Descriptor(RawFd),
    /// A device or a pipe, which cannot be replaced.
    Stream(PathBuf),
    /// At the end of any links. It need not exist.
    File(PathBuf),
}

pub struct Destination {
    /// As the user gave it.
    name: PathBuf,
    target: Target,
}

/// Dropping it removes the file.
pub struct PendingFile {
    file: File,
    draft: TempPath,
    place: PathBuf,
}

fn follow(path: &Path) -> Result<Target> {
    let (mut path, descriptors) = (std::path::absolute(path)?, Path::new("/proc/self/fd").canonicalize().ok());
    for _ in 0..MAX_LINKS {
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), is_folder) else {
            bail!("it is a folder; name a file")
        };
        let folder = folder.canonicalize()?;
        let place = folder.join(name);
        match place.symlink_metadata() {
            Ok(_) if descriptors.as_ref() == Some(&folder) => {
                return Ok(Target::Descriptor(name.to_string_lossy().parse()?));
            }
            Ok(found) if found.is_symlink() => path = folder.join(place.read_link()?),
            Ok(found) if !found.is_file() => return Ok(Target::Stream(place)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => return Ok(Target::File(place)),
        }
    }
    bail!("its links go round in a circle")
}

/// Renaming over a file takes no right to write it, and would not show what is lost.
fn check_replaceable(place: &Path, by_parquet: bool) -> Result<()> {
    let (file, mut magic) = (File::options().read(true).write(true).open(place)?, [0; 4]);
    ensure!(!file.metadata()?.permissions().readonly(), "it is read-only");
    let is_parquet = (&file).read_exact(&mut magic).is_ok() && matches!(&magic, b"PAR1" | b"PARE");
    ensure!(by_parquet || !is_parquet, "it is a Parquet file, which only Parquet replaces; choose another name");
    Ok(())
}

/// Refuses two paths, each with its flag, that lead to one file. One of them would replace the other.
pub fn check_distinct(paths: &[(&str, Option<&Path>)]) -> Result<()> {
    let mut seen = Vec::new();
    for (flag, path) in paths {
        let Some(Ok(Target::File(place))) = path.map(follow) else { continue };
        if let Some((earlier, _)) = seen.iter().find(|(_, other)| *other == place) {
            bail!("{earlier} and {flag} are both {}; give each a file of its own", place.display());
        }
        seen.push((flag, place));
    }
    Ok(())
}

impl Destination {
    /// Finds out what can be known before any work is done, and changes nothing.
    pub fn new(path: &Path, is_parquet: bool) -> Result<Self> {
        let checked = follow(path).and_then(|target| match &target {
            Target::File(place) if place.exists() => check_replaceable(place, is_parquet).map(|()| target),
            _ => Ok(target),
        });
        Ok(Self { target: checked.with_context(|| cannot_write(path))?, name: path.to_owned() })
    }

    pub fn standard_output() -> Self {
        Self { name: "the result".into(), target: Target::Descriptor(libc::STDOUT_FILENO) }
    }

    pub fn open(&self) -> Result<(File, Option<PendingFile>)> {
        let open = || match &self.target {
            Target::Descriptor(number) => {
                // SAFETY: it is standard output, or has been seen to be open, and only a copy of it is closed.
                let own = unsafe { BorrowedFd::borrow_raw(*number) };
                Ok((own.try_clone_to_owned()?.into(), None))
            }
            Target::Stream(place) => Ok((File::options().write(true).open(place)?, None)),
            Target::File(place) => {
                let pending = PendingFile::new(place)?;
                io::Result::Ok((pending.file.try_clone()?, Some(pending)))
            }
        };
        open().with_context(|| cannot_write(&self.name))
    }

    pub fn write(&self, content: &str) -> Result<()> {
        let (mut file, pending) = self.open()?;
        io::Write::write_all(&mut file, content.as_bytes()).with_context(|| cannot_write(&self.name))?;
        pending.map_or(Ok(()), PendingFile::publish)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl PendingFile {
    /// It is for the same people as the file that it replaces.
    fn new(place: &Path) -> io::Result<Self> {
        let replaced = place.metadata().ok();
        let permissions = Permissions::from_mode(if replaced.is_some() { 0o600 } else { 0o666 });
        let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(place.parent().unwrap_or(place))?;
        let (file, draft) = draft.into_parts();
        if let Some(replaced) = replaced {
            copy_access(place, &file, replaced.mode() & 0o777)?;
            // Only root may give a file away.
            _ = fchown(&file, Some(replaced.uid()), None);
        }
        Ok(Self { file, draft, place: place.to_owned() })
    }

    pub fn place(&self) -> &Path {
        &self.place
    }

    /// After a crash, the place has either the old file or all of the new one.
    pub fn publish(self) -> Result<()> {
        let Self { file, draft, place } = self;
        file.sync_all().and_then(|()| Ok(draft.persist(&place)?)).with_context(|| cannot_write(&place))
    }
}
