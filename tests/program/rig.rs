//! A folder with a small table, and the program run in it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use pagescan_tests::files::{pages_of, write};
use pagescan_tests::tables;
use serde_json::Value;
use tempfile::TempDir;

/// Holds `t/a.parquet` and `t/b.parquet`, each of three pages of a thousand rows.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        let (folder, batch) = (tempfile::tempdir().unwrap(), tables::nested(6000));
        write(&folder.path().join("t/a.parquet"), &batch.slice(0, 3000), pages_of(1000));
        write(&folder.path().join("t/b.parquet"), &batch.slice(3000, 3000), pages_of(1000));
        Self(folder)
    }

    /// `flags` are split at spaces, and `sql` is one argument.
    pub fn command(&self, flags: &str, sql: Option<&str>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pagescan"));
        command.current_dir(self.0.path()).env_clear().env("PAGESCAN_DEVICE", "cpu").args(flags.split(' ')).args(sql);
        command.env("XDG_STATE_HOME", self.0.path().join(".state"));
        command
    }

    pub fn bytes(&self, flags: &str, sql: Option<&str>) -> Vec<u8> {
        let done = self.command(flags, sql).output().unwrap();
        assert!(done.status.success(), "{flags}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
        done.stdout
    }

    pub fn text(&self, flags: &str, sql: Option<&str>) -> String {
        String::from_utf8(self.bytes(flags, sql)).unwrap()
    }

    pub fn fails(&self, flags: &str, sql: Option<&str>, mentions: &[&str]) {
        let done =
            self.command(flags, sql).env("RUST_BACKTRACE", "1").env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        let message = String::from_utf8_lossy(&done.stderr);
        let is_refusal = done.status.code().is_some_and(|code| code != 0) && !message.contains("backtrace");
        assert!(is_refusal, "{flags}: {}: {message}", done.status);
        assert!(mentions.iter().all(|part| message.contains(part)), "{message:?} should mention {mentions:?}");
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.0.path().join(name)).unwrap()).unwrap()
    }

    pub fn serve(&self, flags: &str) -> Server {
        let mut process =
            self.command(&format!("serve --listen 127.0.0.1:0 {flags}"), None).stderr(Stdio::piped()).spawn().unwrap();
        let mut urls = Vec::new();
        for line in BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap) {
            urls.extend(line.split_once(" on ").map(|(_, url)| url.to_owned()));
            if line.starts_with("serving") {
                break;
            }
        }
        Server { process, url: urls.pop().unwrap(), workers: urls }
    }
}

pub struct Server {
    process: Child,
    pub url: String,
    pub workers: Vec<String>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

pub fn from_ipc(bytes: &[u8]) -> RecordBatch {
    let reader = StreamReader::try_new(bytes, None).unwrap();
    concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}
