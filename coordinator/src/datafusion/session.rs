//! The engine's session: its settings, rules, functions and catalog.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use super::rules::Rules;
use super::rules::physical::yield_above_joins::YieldAboveJoins;
use super::{coercion, limits, workarounds};
use crate::cluster::Cluster;
use crate::runtime::Runtime;
use crate::scan::{PushDownAggregates, PushDownFields};
use crate::table::{Catalog, ParquetFactory};

pub fn new(cluster: &Arc<Cluster>, runtime: &Runtime) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true).with_create_default_catalog_and_schema(false);
    workarounds::configure(config.options_mut());
    let names = config.options().catalog.clone();
    let rules = rules();
    let factory: Arc<dyn TableProviderFactory> = Arc::new(ParquetFactory(cluster.clone()));
    let mut builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.shared.clone()).with_default_features();
    *builder.table_factories() = Some(HashMap::from([("PARQUET".to_owned(), factory)]));
    limits::watch_sql_planner(&mut builder);
    let state = coercion::add_planners(builder)
        .with_analyzer_rules(rules.analyzer)
        .with_optimizer_rules(rules.optimizer)
        .with_physical_optimizer_rules(rules.physical)
        .build();
    let context = SessionContext::new_with_state(coercion::register_stand_ins(with_functions(state)?)?);
    let catalog = MemoryCatalogProvider::new();
    catalog
        .register_schema(&names.default_schema, Arc::new(Catalog::new(cluster.clone(), context.state_weak_ref())))?;
    context.register_catalog(names.default_catalog, Arc::new(catalog));
    Ok(context)
}

/// It has no optimizer, which the engine would run on a plan of `PREPARE` before any analyzer had seen it.
pub fn for_prepared() -> SessionContext {
    SessionContext::new_with_state(SessionStateBuilder::new().with_optimizer_rules(Vec::new()).build())
}

/// A stage's plan names its functions, so workers need the same ones as the coordinator.
pub fn with_functions(state: SessionState) -> Result<SessionState> {
    limits::memory::register(workarounds::register(coercion::register(state)?)?)
}

fn rules() -> Rules {
    let mut rules = Rules::of_engine();
    let after = rules.physical_at("aggregate_statistics") + 1;
    rules.physical.insert(after, Arc::new(PushDownAggregates));
    rules.physical.insert(after, Arc::new(PushDownFields));
    rules.physical.insert(rules.physical_at("EnsureCooperative"), Arc::new(YieldAboveJoins));
    coercion::add_rules(&mut rules);
    workarounds::add_rules(&mut rules);
    limits::memory::add_rules(&mut rules);
    limits::watch_rules(rules)
}
