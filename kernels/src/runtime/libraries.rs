//! NVIDIA's libraries, which may lie in folders that the system's loader does not search.

use std::fs::read_dir;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

/// Where NVIDIA's wheels put NVRTC and cuFile.
const IN_WHEELS: &str = "nvidia/cu13/lib";

static SITES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Within Python, the program is the interpreter, which knows best where its wheels are. Only the first call counts.
pub fn find_wheels_in(sites: Vec<PathBuf>) {
    _ = SITES.set(sites);
}

/// The folders of wheels that are installed under the same prefix as `PREFIX/bin/pagescan`, or straight into it.
fn beside(program: &Path) -> Vec<PathBuf> {
    // Anyone could put a library into a prefix such as /tmp.
    let is_private = |prefix: &&Path| prefix.metadata().is_ok_and(|folder| folder.mode() & 0o002 == 0);
    let Some(prefix) = program.ancestors().nth(2).filter(is_private) else { return Vec::new() };
    let below = ["lib", "lib64"].into_iter().flat_map(|name| read_dir(prefix.join(name))).flatten().flatten();
    let pythons = below.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)));
    sites.chain([prefix.to_owned()]).map(|site| site.join(IN_WHEELS)).collect()
}

/// Loads for good the files whose names start like this, from the folders in `PAGESCAN_CUDA_LIBS` or else from wheels
/// beside the program. Later requests by name find them.
pub fn preload(prefixes: &[&str]) {
    let folders = match (std::env::var_os("PAGESCAN_CUDA_LIBS"), SITES.get()) {
        (Some(named), _) => std::env::split_paths(&named).collect(),
        (None, Some(sites)) => sites.iter().map(|site| site.join(IN_WHEELS)).collect(),
        (None, None) => std::env::current_exe().map(|program| beside(&program)).unwrap_or_default(),
    };
    for entry in folders.into_iter().flat_map(read_dir).flatten().flatten() {
        if prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
            // SAFETY: the user named or installed these as NVIDIA's libraries, whose initialisers are sound.
            std::mem::forget(unsafe { Library::new(entry.path()) });
        }
    }
}
