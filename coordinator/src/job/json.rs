//! A job as users write it.

use std::collections::HashMap;

use pagescan_shared::work::PageRequest;
use pagescan_shared::{Error, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::filter::Filter;
use crate::limits::REQUEST_BYTES;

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
        let job: Self = serde_json::from_str(&quote_inexact_numbers(json)).map_err(|error| bad(&error))?;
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

/// The JSON parser would round these to a double, and not always to the nearest. As text, they keep their digits
/// until their column's type is known.
fn quote_inexact_numbers(json: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find(|next: char| matches!(next, '"' | '-' | '0'..='9')) {
        let (before, from) = rest.split_at(start);
        let length = if let Some(text) = from.strip_prefix('"') {
            let mut escaped = false;
            let closes = |next: char| {
                let was_escaped = escaped;
                escaped = next == '\\' && !was_escaped;
                next == '"' && !was_escaped
            };
            text.find(closes).map(|end| end + 2)
        } else {
            from.find(|next: char| !matches!(next, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'))
        };
        let (token, after) = from.split_at(length.unwrap_or(from.len()));
        let is_exact = token.starts_with('"') || token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok();
        let quote = if is_exact { "" } else { "\"" };
        quoted.extend([before, quote, token, quote]);
        rest = after;
    }
    quoted + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_a_double_could_change_are_quoted() {
        let json = r#"["1.5\"2.5\\", 1.5, -2e-3, -7, 18446744073709551615, 18446744073709551616, true]"#;
        let quoted = r#"["1.5\"2.5\\", "1.5", "-2e-3", -7, 18446744073709551615, "18446744073709551616", true]"#;
        assert_eq!(quote_inexact_numbers(json), quoted);
    }
}
