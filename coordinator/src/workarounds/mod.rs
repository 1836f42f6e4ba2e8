//! Mends the engine's operators and functions where they answer wrongly.

mod extremes;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionState;

pub fn configure(options: &mut ConfigOptions) {
    // The filter that `min` and `max` offer a scan leaves out some of the aggregates, whose rows it would lose.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}

pub fn register(state: SessionState) -> Result<SessionState> {
    extremes::register(state)
}
