//! The files directly in one folder, whatever their names.

use std::io::ErrorKind::NotFound;

use super::file;
use super::folder::DataFolder;
use crate::storage::FileStat;
use crate::{ErrorKind, Result};

/// A link counts as the file that it leads to. Where that lies is checked when it is opened.
pub fn files(data: &DataFolder, folder: &str) -> Result<Vec<(String, FileStat)>> {
    let place = match data.resolve(folder) {
        Ok(place) if place.is_dir() => place,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => return Ok(Vec::new()),
    };
    let mut files = Vec::new();
    for entry in place.read_dir()? {
        let entry = entry?;
        let is_link = entry.file_type()?.is_symlink();
        let metadata = match if is_link { entry.path().metadata() } else { entry.metadata() } {
            // A writer has just renamed its draft. A link that leads nowhere may stand for a commit, unless it is hidden.
            Err(error)
                if error.kind() == NotFound && (!is_link || entry.file_name().as_encoded_bytes().starts_with(b".")) =>
            {
                continue;
            }
            metadata => metadata?,
        };
        if let (true, Ok(name)) = (metadata.is_file(), entry.file_name().into_string()) {
            files.push((name, file::stat(&metadata)));
        }
    }
    Ok(files)
}
