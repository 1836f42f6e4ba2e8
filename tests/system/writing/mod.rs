//! `COPY ... TO` a worker's drive. `stores/writes.rs` has the same for object stores.

mod contents;
mod safety;

use std::path::Path;

use crate::rig::{Client, Rig};

/// Below `out/`, a server over it may write.
fn writable() -> Rig {
    let mut rig = Rig::new();
    rig.settings.writable = vec!["out/".into()];
    rig
}

/// The paths of all files below a folder, hidden ones too, in order.
pub fn files_below(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.file_type().unwrap().is_dir() {
            true => files.extend(files_below(&entry.path()).iter().map(|below| format!("{name}/{below}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}

/// The only value of a statement's result.
#[track_caller]
pub fn value(client: &Client, sql: &str) -> String {
    client.query(sql).0.concat().join(" ")
}

/// It fails when many row groups have been written, if those are small.
pub const FAILS_LATE: &str = "select value % 3 as k, 1000 / (399999 - value) as v from range(400000)";

/// With so little memory that row groups are small, and rows cannot wait long for others of their folder.
pub fn tight() -> pagescan_coordinator::Settings {
    pagescan_coordinator::Settings { query_memory: 8 << 20, ..Default::default() }
}
