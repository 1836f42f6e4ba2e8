//! What both sides know of the paths of files.

/// The ends of names, in lower case, by which a file is taken for Parquet.
pub const PARQUET_EXTENSIONS: [&str; 3] = ["parquet", "parq", "pq"];

/// With its closing slash.
pub fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}
