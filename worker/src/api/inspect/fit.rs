//! How well a file suits page-level reads, and what would help. It does no I/O.

use pagescan_format::value::Value;
use serde::Serialize;

use super::report::{ChunkReport, RowGroupReport};

/// Writers' pages are at most this large by default, with a little to spare.
const LARGE_PAGE: u64 = 5 << 18;
/// A column is in order if a value lies within the bounds of at most one in this many pages, or of two.
const SELECTIVE: usize = 10;
/// Fewer pages show no order, and leave little to prune.
const FEW_PAGES: usize = 4;
const MAX_NAMES: usize = 5;

#[derive(Debug, Serialize)]
pub struct Fit {
    /// `absent`, `current`, or why it is ignored.
    pub sidecar: String,
    /// The columns with membership filters in it.
    pub lookups: Vec<String>,
    /// The columns whose bounds lead to few pages or, without a page index, to few row groups.
    pub ordered_by: Vec<String>,
    /// The pages and dictionaries that hold one row, on average.
    pub row_bytes: u64,
    pub row_group_bytes: u64,
    pub advice: Vec<String>,
}

/// The column at one position of every row group.
fn chunks(groups: &[RowGroupReport], at: usize) -> impl Iterator<Item = &ChunkReport> {
    groups.iter().map(move |group| &group.columns[at])
}

/// The page and the dictionary that one of the chunk's values needs, on average.
fn bytes_for_a_value(chunk: &ChunkReport) -> f64 {
    let dictionary = chunk.dictionary.as_ref().map_or(0, |dictionary| dictionary.bytes.length);
    let values: f64 = chunk.pages.iter().map(|page| f64::from(page.values)).sum();
    let needed = chunk.pages.iter().map(|page| {
        f64::from(page.values) * (page.bytes.length + if page.uses_dictionary { dictionary } else { 0 }) as f64
    });
    needed.sum::<f64>() / values.max(1.0)
}

fn is_ordered(zones: Vec<&(Value, Value)>) -> bool {
    let (mut mins, mut maxes): (Vec<&Value>, Vec<&Value>) = zones.iter().map(|(min, max)| (min, max)).unzip();
    mins.sort_unstable();
    maxes.sort_unstable();
    let holding = |value: &Value| {
        mins.partition_point(|&min| min <= value).saturating_sub(maxes.partition_point(|&max| max < value))
    };
    // The bounds are all the values that are known. In random order, each lies within about half of the others.
    let mean = mins.iter().map(|value| holding(value)).sum::<usize>() as f64 / zones.len().max(1) as f64;
    zones.len() >= FEW_PAGES && mean <= (zones.len() / SELECTIVE).max(2) as f64
}

fn listed(names: &[&str]) -> String {
    let more = names.len().saturating_sub(MAX_NAMES);
    names[..names.len() - more].join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// An encrypted file cannot have a sidecar.
pub fn assess(groups: &[RowGroupReport], sidecar: String, lookups: Vec<String>, is_encrypted: bool) -> Fit {
    let columns = groups.first().map_or(&[][..], |group| &group.columns);
    let named_if = |test: &dyn Fn(usize) -> bool| -> Vec<&str> {
        (0..columns.len()).filter(|&at| test(at)).map(|at| columns[at].name.as_str()).collect()
    };
    let has_pages = |chunk: &ChunkReport| chunk.pages.len() > 1;
    let unindexed = named_if(&|at| chunks(groups, at).any(|chunk| has_pages(chunk) && !chunk.is_indexed));
    let coarse =
        named_if(&|at| chunks(groups, at).flat_map(|chunk| &chunk.pages).any(|page| page.bytes.length > LARGE_PAGE));
    let ordered = named_if(&|at| is_ordered(chunks(groups, at).flat_map(|chunk| &chunk.zones).collect()));
    let can_tell =
        !named_if(&|at| chunks(groups, at).map(|chunk| chunk.zones.len()).sum::<usize>() >= FEW_PAGES).is_empty();

    let mut advice = Vec::new();
    if !unindexed.is_empty() {
        let names = listed(&unindexed);
        let remedy = if is_encrypted { "Write a page index" } else { "Run `pagescan index`" };
        advice.push(format!("{remedy}: without an index, a filter on {names} reads whole column chunks."));
    }
    if !coarse.is_empty() {
        let names = listed(&coarse);
        advice.push(format!(
            "Write smaller pages: those of {names} are over 1 MiB, and a page is the least that is read."
        ));
    }
    if can_tell && ordered.is_empty() {
        advice.push("Sort the rows by the column that is filtered most: no column's bounds rule out much.".to_owned());
    }
    if lookups.is_empty()
        && !is_encrypted
        && ordered.len() < columns.len()
        && groups.iter().flat_map(|group| &group.columns).any(has_pages)
    {
        advice.push("To find values of an unsorted column, run `pagescan index --lookup COLUMN`.".to_owned());
    }
    let rows = groups.iter().map(|group| group.rows as f64).sum::<f64>().max(1.0);
    let mean = |bytes: &dyn Fn(&ChunkReport) -> f64| {
        let weighted = groups.iter().map(|group| group.rows as f64 * group.columns.iter().map(bytes).sum::<f64>());
        (weighted.sum::<f64>() / rows).round() as u64
    };
    Fit {
        sidecar,
        lookups,
        ordered_by: ordered.into_iter().map(str::to_owned).collect(),
        row_bytes: mean(&bytes_for_a_value),
        row_group_bytes: mean(&|chunk| chunk.bytes.length as f64),
        advice,
    }
}
