//! A job as users write it.

use std::collections::HashMap;

use pagescan_error::{Error, Result};
use pagescan_protocol::work::PageRequest;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::filter::Filter;
use super::numbers;
use crate::datafusion::limits::REQUEST_BYTES;

pub const EXAMPLE: &str = r#"{"location": "events/", "columns": ["id"], "rows": [7, 0]}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Job {
    pub table: Option<String>,
    pub location: Option<String>,
    pub columns: Option<Vec<String>>,
    pub filter: Option<Filter>,
    pub limit: Option<usize>,
    /// Positions in the whole table, whose files count in the order of their paths.
    pub rows: Option<Vec<u64>>,
    pub files: Option<Vec<FileRows>>,
    pub pages: Option<Vec<PageRequest>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{"file": ..., "rows": [...]}"#)]
pub struct FileRows {
    pub file: String,
    pub rows: Vec<u64>,
}

impl Job {
    pub fn parse(json: &str) -> Result<Self> {
        if json.len() > REQUEST_BYTES {
            return Err(Error::invalid(format!("the job is over {} MiB long; split it", REQUEST_BYTES >> 20)));
        }
        let bad = |why: &dyn std::fmt::Display| Error::invalid(format!("bad job ({why}); a job looks like {EXAMPLE}"));
        let json = numbers::exact(json.trim_start_matches('\u{feff}'));
        let job: Self = serde_json::from_str(&json).map_err(|error| bad(&explain(&error, &json)))?;
        let scans = job.filter.is_some() || job.limit.is_some();
        let ways = [scans, job.rows.is_some(), job.files.is_some(), job.pages.is_some()];
        if ways.into_iter().filter(|&given| given).count() > 1 {
            return Err(bad(&"it picks its rows in one way: by `filter` and `limit`, `rows`, `files` or `pages`"));
        }
        match (&job.table, &job.location) {
            (Some(_), Some(_)) => Err(bad(&"it has both `table` and `location`")),
            (None, None) if job.named_files().next().is_none() => Err(bad(&"it names no table, location or file")),
            _ => Ok(job),
        }
    }

    pub fn is_by_position(&self) -> bool {
        self.rows.is_some() || self.files.is_some() || self.pages.is_some()
    }

    pub fn named_files(&self) -> impl Iterator<Item = &str> {
        let of_rows = self.files.iter().flatten().map(|entry| entry.file.as_str());
        of_rows.chain(self.pages.iter().flatten().map(|entry| entry.file.as_str()))
    }
}

/// Whether a ticket is meant as a job. The page ticket has none of a job's keys.
pub fn is_job(ticket: &[u8]) -> bool {
    const KEYS: [&str; 8] = ["table", "location", "columns", "filter", "limit", "rows", "files", "pages"];
    let keys = serde_json::from_slice::<HashMap<String, IgnoredAny>>(ticket).unwrap_or_default();
    !keys.contains_key("file") && KEYS.iter().any(|key| keys.contains_key(*key))
}

/// The parser gives the place of a value of the wrong kind, and not its key.
fn explain(error: &serde_json::Error, json: &str) -> String {
    let message = error.to_string();
    let Some((what, _)) =
        message.rsplit_once(" at line ").filter(|_| error.is_data() && message.starts_with("invalid"))
    else {
        return message;
    };
    let line_start: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let whole = "expected a whole number, 0 or more";
    let what = ["usize", "u64", "u32"]
        .iter()
        .fold(what.to_owned(), |what, own| what.replace(&format!("expected {own}"), whole));
    match numbers::key_at(json, line_start + error.column()) {
        Some(key) => format!("`{key}` has an {what}"),
        None => what,
    }
}
