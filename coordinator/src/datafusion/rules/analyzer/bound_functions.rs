//! Brings under the memory limit the calls that do not come from the session's list of functions, such as `[a, b]`,
//! `a || b` and the aggregates that collect a window's values.
//!
//! ```text
//! Projection: a || b || c
//! Projection: ||(a, b, c)
//! ```

use crate::datafusion::limits::memory::{bind, is_unbounded};
use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "bound_functions", wanted: is_unbounded, change: bind };
