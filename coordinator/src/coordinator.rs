//! From SQL to a running query.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, TableProviderFactory};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_distributed::{DistributedMetricsFormat, rewrite_distributed_plan_with_metrics};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pagescan_shared::holder::Holder;
use pagescan_shared::stats::Stats;

use pagescan_shared::{Error, Result};

use crate::cluster::Cluster;
use crate::errors::from_engine;
use crate::scan::{PushDownAggregates, PushDownFields};
use crate::settings::Settings;
use crate::table::{Catalog, ParquetFactory};
use crate::{extremes, limits, stages, statement, wildcard};

pub struct Coordinator {
    cluster: Arc<Cluster>,
    local: SessionContext,
    /// Shares the catalog, and plans stages.
    staged: Option<SessionContext>,
}

/// A planned statement. DDL has already taken effect, and has no columns.
pub struct Query {
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    planning: Stats,
}

impl Coordinator {
    pub fn new(holders: Vec<Arc<dyn Holder>>, settings: Settings) -> Result<Self> {
        let cluster = Arc::new(Cluster::new(holders.into(), settings));
        let local = session(&cluster).map_err(from_engine)?;
        let staged = stages::staged_session(local.state(), &cluster.holders).map_err(from_engine)?;
        Ok(Self { cluster, local, staged: staged.map(SessionContext::new_with_state) })
    }

    pub async fn plan(&self, sql: &str) -> Result<Query> {
        let started = Instant::now();
        limits::check(sql)?;
        let (planned, mut planning) = statement::scope(Box::pin(self.plan_in_scope(sql))).await;
        planning.planning_microseconds =
            (started.elapsed().as_micros() as u64).saturating_sub(planning.listing_microseconds);
        planned.map(|(plan, context)| Query { plan, context, planning })
    }

    async fn plan_in_scope(&self, sql: &str) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let state = self.local.state();
        statement::with(|statement| statement.resolving = true);
        let plan = wildcard::plan(&state, sql).await.map_err(explain_missing_table)?;
        statement::with(|statement| statement.resolving = false);
        check_allowed(&plan)?;

        let plan = match plan {
            LogicalPlan::Statement(Statement::Execute(_)) => {
                self.local.execute_logical_plan(plan).await.map_err(from_engine)?.into_unoptimized_plan()
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                let done = async { self.local.execute_logical_plan(plan).await?.collect().await };
                done.await.map_err(from_engine)?;
                return Ok((Arc::new(EmptyExec::new(Arc::new(Schema::empty()))), self.local.task_ctx()));
            }
            plan => plan,
        };
        let state = match &self.staged {
            Some(staged) if stages::is_worth_stages(&plan).await.map_err(from_engine)? => staged.state(),
            _ => state,
        };
        Ok((state.create_physical_plan(&plan).await.map_err(from_engine)?, state.task_ctx()))
    }

    /// A worker to pass on a request about one file to.
    pub(crate) async fn holder_of(&self, file: &str) -> Result<&dyn Holder> {
        let (_, files) = self.cluster.list(file, &mut Stats::default()).await?;
        Ok(&*self.cluster.holders[files[0].replicas[0].holder])
    }
}

fn session(cluster: &Arc<Cluster>) -> datafusion::common::Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true).with_create_default_catalog_and_schema(false);
    // The filter that `min` and `max` offer a scan leaves out some of the aggregates, whose rows it would lose.
    config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    let names = config.options().catalog.clone();
    let mut rules = PhysicalOptimizer::new().rules;
    let after = rules.iter().position(|rule| rule.name() == "aggregate_statistics").map_or(0, |at| at + 1);
    rules.insert(after, Arc::new(PushDownAggregates));
    rules.insert(after, Arc::new(PushDownFields));
    let factory: Arc<dyn TableProviderFactory> = Arc::new(ParquetFactory(cluster.clone()));
    let mut builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(stages::runtime()?).with_default_features();
    *builder.table_factories() = Some(HashMap::from([("PARQUET".to_owned(), factory)]));
    let context =
        SessionContext::new_with_state(extremes::register(builder.with_physical_optimizer_rules(rules).build())?);
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(&names.default_schema, Arc::new(Catalog::new(cluster.clone())))?;
    context.register_catalog(names.default_catalog, Arc::new(catalog));
    Ok(context)
}

/// The engine only says that a table was not found. The catalog knows why.
fn explain_missing_table(error: DataFusionError) -> Error {
    let message = error.find_root().to_string();
    let is_named = |(name, _): &&(String, Error)| message.ends_with(&format!(".{name}' not found"));
    let cause = statement::with(|statement| statement.misses.iter().find(is_named).map(|(_, cause)| cause.clone()));
    match cause {
        Some(cause) => cause,
        None if message.ends_with(".parquet' not found") => {
            Error::invalid(format!("{message}; a path goes in single quotes"))
        }
        None => from_engine(error),
    }
}

fn check_allowed(plan: &LogicalPlan) -> Result<()> {
    let mut refusal = None;
    let visited = plan.apply(|node| {
        refusal = refusal.or(match node {
            LogicalPlan::Copy(_) => Some("COPY is not supported; `pagescan query --output FILE` writes a result"),
            LogicalPlan::Statement(Statement::SetVariable(_) | Statement::ResetVariable(_)) => {
                Some("SET is not supported, since it would change the settings of every client")
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table))
                if !table.file_type.eq_ignore_ascii_case("parquet") =>
            {
                Some("only tables STORED AS PARQUET are supported")
            }
            _ => None,
        });
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map_err(from_engine)?;
    refusal.map_or(Ok(()), |refusal| Err(Error::unsupported(refusal)))
}

impl Query {
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Call it once. Dropping the stream stops the scan.
    pub fn run(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let batches = execute_stream(self.plan.clone(), self.context.clone()).map_err(from_engine)?;
        Ok(batches.map_err(from_engine).boxed())
    }

    /// What the query cost. Call it after the stream from [`Self::run`] has been dropped.
    pub async fn stats(&self) -> Result<Stats> {
        let plan = rewrite_distributed_plan_with_metrics(self.plan.clone(), DistributedMetricsFormat::Aggregated);
        let mut stats = self.planning.clone();
        let visited = plan.await.map_err(from_engine)?.apply(|node| {
            for metric in node.metrics().unwrap_or_default().iter() {
                if let MetricValue::Count { name, count } = metric.value() {
                    stats.add_counter(name, count.value() as u64);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
        visited.map_err(from_engine)?;
        Ok(stats)
    }
}
