//! The engine's session, with our settings, rules and functions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProviderFactory;
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use super::coercion::lenient;
use super::coercion::planner::ValuePlanner;
use super::rules::{Rules, checkpoints};
use super::shared::SharingPlanner;
use super::{functions, limits, workarounds};
use crate::runtime::Runtime;

/// It has no catalog yet. `parquet` serves `CREATE EXTERNAL TABLE`.
pub fn new(runtime: &Runtime, parquet: Arc<dyn TableProviderFactory>) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true).with_create_default_catalog_and_schema(false);
    // `pass_join_keys.rs` does this, with keys that workers can test.
    config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
    workarounds::configure(config.options_mut());
    runtime.configure(config.options_mut());
    let mut rules = Rules::new();
    workarounds::add_rules(&mut rules);
    let rules = checkpoints::watch_rules(rules);
    let mut builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.shared.clone()).with_default_features();
    *builder.table_factories() = Some(HashMap::from([("PARQUET".to_owned(), parquet)]));
    limits::watch_sql_planner(&mut builder);
    builder.expr_planners().get_or_insert_default().push(Arc::new(ValuePlanner));
    let state = builder
        .with_analyzer_rules(rules.analyzer)
        .with_optimizer_rules(rules.optimizer)
        .with_physical_optimizer_rules(rules.physical)
        .with_query_planner(Arc::new(SharingPlanner))
        .build();
    Ok(SessionContext::new_with_state(lenient::register(with_functions(state)?)?))
}

/// It has no optimizer, which the engine would run on a plan of `PREPARE` before any analyzer had seen it.
pub fn for_prepared() -> SessionContext {
    SessionContext::new_with_state(SessionStateBuilder::new().with_optimizer_rules(Vec::new()).build())
}

/// A stage's plan names its functions, so workers need the same ones as the coordinator.
pub fn with_functions(state: SessionState) -> Result<SessionState> {
    limits::memory::register(workarounds::register(functions::register(state)?)?)
}
