//! NVIDIA's libraries, which may lie in folders that the system's loader does not search.

use libloading::Library;

/// Loads for good the files in `PAGESCAN_CUDA_LIBS` whose names start like this. Later requests by name find them.
pub fn preload(prefixes: &[&str]) {
    let folders = std::env::var_os("PAGESCAN_CUDA_LIBS").unwrap_or_default();
    for entry in std::env::split_paths(&folders).flat_map(std::fs::read_dir).flatten().flatten() {
        if prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
            // SAFETY: the user named these folders as holding NVIDIA's libraries, whose initialisers are sound.
            std::mem::forget(unsafe { Library::new(entry.path()) });
        }
    }
}
