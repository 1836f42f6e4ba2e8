//! From the paths that a log records to those of the storage, which alone decides what this worker may read.

use pagescan_cluster::stores::is_url;
use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// One spelling for those that writers use: no `file:`, and `s3://` for Hadoop's `s3a://`.
pub fn plain(recorded: &str) -> String {
    match recorded.split_once(':') {
        Some(("file", path)) if path.starts_with("///") => path[2..].to_owned(),
        Some(("file", path)) if !path.starts_with("//") => path.to_owned(),
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
        _ => recorded.to_owned(),
    }
}

pub fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || is_url(path)
}

/// `path` is [`plain`], and absolute or relative to `folder`.
pub fn resolve(folder: &str, path: &str) -> Result<String> {
    if path.split('/').any(|name| name == "..") || (is_url(folder) && path.starts_with('/')) {
        return Err(Error::invalid(format!("the table's log names {path}, which lies outside the table")));
    }
    Ok(if is_absolute(path) { path.to_owned() } else { format!("{folder}{path}") })
}

/// For a path that is percent-encoded, as Delta's are.
pub fn resolve_uri(folder: &str, recorded: &str) -> Result<String> {
    let decoded = percent_decode_str(recorded).decode_utf8();
    resolve(folder, &plain(&decoded.map_err(|_| Error::damaged(format!("the log's path {recorded} is not UTF-8")))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_spell_one_path_in_several_ways() {
        assert_eq!(["file:/t/a", "file:///t/a", "/t/a"].map(plain), ["/t/a"; 3]);
        assert_eq!(["s3a://lake/a", "k=a:b/c"].map(plain), ["s3://lake/a", "k=a:b/c"]);
    }

    #[test]
    fn a_table_in_a_store_names_no_local_file() {
        assert_eq!(resolve("s3://lake/t/", "k=1/a").unwrap(), "s3://lake/t/k=1/a");
        assert!(resolve("s3://lake/t/", "/home/a").is_err() && resolve("t/", "k/../../a").is_err());
    }
}
