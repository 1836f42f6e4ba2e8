//! Keeps what the compilers made on disk, so that a test process compiles only the kernels that have changed.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// A folder of files, each named by a hash of what it was made from. It is safe to delete between runs.
pub struct DiskCache(PathBuf);

impl DiskCache {
    /// Test programs lie in Cargo's target folder, so all of them share this cache and `cargo clean` removes it.
    pub fn beside_the_program() -> Result<Self> {
        let program = std::env::current_exe().map_err(|error| Error::Compile(error.to_string()))?;
        Ok(Self(program.with_file_name("emulated-kernels")))
    }

    /// The path of the file for `inputs`, which must be everything that decides its contents.
    ///
    /// If there is none yet, `make` writes it at the path that it is given. The file gets its name only once it is
    /// whole, so threads and processes that race merely repeat the work. A failure is not kept.
    pub fn get_or_make(&self, inputs: impl Hash, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        inputs.hash(&mut hasher);
        let path = self.0.join(format!("{:016x}", hasher.finish()));
        if !path.exists() {
            let failed = |error: std::io::Error| Error::Compile(format!("{}: {error}", self.0.display()));
            fs::create_dir_all(&self.0).map_err(failed)?;
            let draft = NamedTempFile::new_in(&self.0).map_err(failed)?.into_temp_path();
            make(&draft)?;
            File::open(&draft).and_then(|file| file.sync_all()).map_err(failed)?;
            draft.persist(&path).map_err(|refusal| failed(refusal.error))?;
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the cache has for `inputs`, where making it would write `text`.
    fn get(cache: &DiskCache, inputs: [&str; 2], text: &str) -> String {
        let make = |draft: &Path| fs::write(draft, text).map_err(|error| Error::Compile(error.to_string()));
        fs::read_to_string(cache.get_or_make(inputs, make).unwrap()).unwrap()
    }

    #[test]
    fn a_file_is_made_again_only_for_other_inputs() {
        let folder = tempfile::tempdir().unwrap();
        let cache = || DiskCache(folder.path().join("cache"));
        assert_eq!(get(&cache(), ["ab", "c"], "first"), "first");
        assert_eq!(get(&cache(), ["ab", "c"], "second"), "first");
        assert_eq!(get(&cache(), ["a", "bc"], "third"), "third");
    }

    #[test]
    fn a_half_made_file_is_neither_seen_nor_kept() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache(folder.path().to_owned());
        let outcome = cache.get_or_make(["a", "b"], |draft| {
            fs::write(draft, "half").unwrap();
            assert_eq!(get(&cache, ["a", "b"], "whole"), "whole");
            Err(Error::Compile("interrupted".to_owned()))
        });
        assert!(outcome.is_err());
        assert_eq!(get(&cache, ["a", "b"], "again"), "whole");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
