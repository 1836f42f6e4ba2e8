//! How a page's bounds are gathered from parts of it, and cut to the length that a sidecar stores.

use crate::page::chunk::PageSummary;
use crate::value::Value;

/// Longer bounds are cut to this.
const BOUND_BYTES: usize = 64;
/// Until then they keep one more, which tells that they are longer.
pub const KEPT_BYTES: usize = BOUND_BYTES + 1;

/// Adds more of a page's rows. Until [`finish`], a missing bound means that there has been no value.
pub fn merge(page: &mut PageSummary, more: PageSummary) {
    page.min = page.min.take().into_iter().chain(more.min).min();
    page.max = page.max.take().max(more.max);
    page.nulls += more.nulls;
    page.nans += more.nans;
}

pub fn finish(page: PageSummary) -> PageSummary {
    let stored = |bound: Option<Value>, cut: fn(&[u8]) -> Option<Vec<u8>>| match bound? {
        Value::Bytes(bytes) if bytes.len() > BOUND_BYTES => Some(Value::Bytes(cut(&bytes[..BOUND_BYTES])?.into())),
        Value::Float(value) => Some(Value::Float(if value == 0.0 { 0.0 } else { value })),
        other => Some(other),
    };
    let beyond = |prefix: &[u8]| {
        let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
        Some([&prefix[..last], &[prefix[last] + 1]].concat())
    };
    PageSummary { min: stored(page.min, |prefix| Some(prefix.to_vec())), max: stored(page.max, beyond), ..page }
}
