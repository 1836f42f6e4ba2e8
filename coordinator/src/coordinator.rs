//! From SQL to a plan.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::Schema;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, TableProviderFactory};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::BoxFuture;
use pagescan_shared::holder::Holder;
use pagescan_shared::registry::Registry;
use pagescan_shared::stats::Stats;
use pagescan_shared::{Error, Result};

use crate::admission::Admission;
use crate::cluster::{Away, Cluster, Roster};
use crate::errors::from_engine;
use crate::query::{Planned, Queries, Query, WorkerReport, actions};
use crate::runtime::Runtime;
use crate::scan::{PushDownAggregates, PushDownFields};
use crate::settings::Settings;
use crate::table::{Catalog, ParquetFactory, stored};
use crate::yielding::YieldAboveJoins;
use crate::{extremes, limits, stages, statement, wildcard};

#[derive(Clone)]
pub struct Coordinator {
    cluster: Arc<Cluster>,
    session: Arc<dyn Fn() -> SessionContext + Send + Sync>,
    runtime: Runtime,
    /// A planned query holds no turn, since its client may never fetch it.
    planning: Admission,
    pub(crate) admission: Admission,
    queries: Arc<Queries>,
}

impl Coordinator {
    /// Over these workers, with its tables in memory.
    pub fn new(holders: Vec<Arc<dyn Holder>>, settings: Settings) -> Result<Self> {
        Self::over(Roster::fixed(holders), settings)
    }

    /// Over the workers and tables of a cluster. Needs a Tokio runtime.
    pub fn of_cluster(registry: Registry, settings: Settings) -> Result<Self> {
        Self::over(Roster::registered(Arc::new(registry)), settings)
    }

    fn over(roster: Roster, settings: Settings) -> Result<Self> {
        let runtime = Runtime::new(&settings)?;
        let [planning, admission] = [(); 2].map(|()| Admission::new(settings.max_queries, settings.max_queued));
        let cluster = Cluster::new(roster, settings);
        let session = session(&cluster, &runtime).map_err(from_engine)?;
        Ok(Self {
            session: Arc::new(move || session.clone()),
            cluster,
            runtime,
            planning,
            admission,
            queries: Arc::default(),
        })
    }

    /// For workers in the same process to share.
    pub fn runtime(&self) -> Runtime {
        self.runtime.clone()
    }

    pub fn queries(&self) -> &Arc<Queries> {
        &self.queries
    }

    /// Asks each how it is doing.
    pub async fn workers(&self) -> Result<Vec<WorkerReport>> {
        actions::workers(&self.cluster).await
    }

    pub(crate) fn retries(&self) -> bool {
        self.cluster.settings.retries
    }

    pub async fn plan(&self, sql: &str) -> Result<Query> {
        let planning = async {
            let _turn = self.planning.enter().await?;
            limits::check(sql)?;
            self.plan_once(sql).await
        };
        Query::plan(self, sql, self.cluster.settings.query_timeout, planning).await
    }

    pub(crate) fn plan_once<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<Planned>> {
        Box::pin(async move {
            let started = Instant::now();
            let (planned, mut stats) = statement::scope(self.plan_in_scope(sql)).await;
            let spent = started.elapsed().as_micros() as u64;
            stats.planning_microseconds = spent.saturating_sub(stats.listing_microseconds);
            planned.map(|(plan, context)| Planned { plan, context: Arc::new(context), stats })
        })
    }

    async fn plan_in_scope(&self, sql: &str) -> Result<(Arc<dyn ExecutionPlan>, TaskContext)> {
        let (view, state) = (statement::view(&self.cluster).await?, (self.session)().state());
        statement::with(|statement| statement.resolving = true);
        let plan = wildcard::plan(&state, sql).await.map_err(statement::explain)?;
        statement::with(|statement| statement.resolving = false);
        check_allowed(&plan)?;

        let plan = match plan {
            LogicalPlan::Statement(Statement::Execute(_)) => {
                (self.session)().execute_logical_plan(plan).await.map_err(from_engine)?.into_unoptimized_plan()
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                self.define(&state, plan, sql).await?;
                return Ok((Arc::new(EmptyExec::new(Arc::new(Schema::empty()))), TaskContext::from(&state)));
            }
            plan => plan,
        };
        let state = match view.holders.len() > 1 && stages::is_worth_stages(&plan).await.map_err(from_engine)? {
            true => {
                let away = statement::with(|statement| statement.away.clone());
                stages::staged_session(state, &view.holders, &away, &self.cluster.settings.dialer)
                    .map_err(from_engine)?
            }
            false => state,
        };
        let context = TaskContext::from(&state).with_runtime(self.runtime.for_query());
        Ok((state.create_physical_plan(&plan).await.map_err(from_engine)?, context))
    }

    async fn define(&self, state: &SessionState, plan: LogicalPlan, sql: &str) -> Result<()> {
        match (plan, self.cluster.registry()) {
            (LogicalPlan::Ddl(ddl), Some(registry)) => stored::execute(&self.cluster, registry, state, ddl, sql).await,
            (plan, _) => {
                let done = async { (self.session)().execute_logical_plan(plan).await?.collect().await };
                done.await.map(drop).map_err(from_engine)
            }
        }
    }

    /// A worker to pass on a request about one file to.
    pub(crate) async fn holder_of(&self, file: &str) -> Result<Arc<dyn Holder>> {
        let view = self.cluster.view().await?;
        let (_, files) = self.cluster.list(file, &view, &mut Away::new(), &mut Stats::default()).await?;
        Ok(view.holders[files[0].replicas[0].holder].holder.clone())
    }
}

fn session(cluster: &Arc<Cluster>, runtime: &Runtime) -> datafusion::common::Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true).with_create_default_catalog_and_schema(false);
    // The filter that `min` and `max` offer a scan leaves out some of the aggregates, whose rows it would lose.
    config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    let names = config.options().catalog.clone();
    let mut rules = PhysicalOptimizer::new().rules;
    let after = rules.iter().position(|rule| rule.name() == "aggregate_statistics").map_or(0, |at| at + 1);
    rules.insert(after, Arc::new(PushDownAggregates));
    rules.insert(after, Arc::new(PushDownFields));
    let before = rules.iter().position(|rule| rule.name() == "EnsureCooperative").unwrap_or(rules.len());
    rules.insert(before, Arc::new(YieldAboveJoins));
    let factory: Arc<dyn TableProviderFactory> = Arc::new(ParquetFactory(cluster.clone()));
    let mut builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.shared.clone()).with_default_features();
    *builder.table_factories() = Some(HashMap::from([("PARQUET".to_owned(), factory)]));
    let context =
        SessionContext::new_with_state(extremes::register(builder.with_physical_optimizer_rules(rules).build())?);
    let catalog = MemoryCatalogProvider::new();
    catalog
        .register_schema(&names.default_schema, Arc::new(Catalog::new(cluster.clone(), context.state_weak_ref())))?;
    context.register_catalog(names.default_catalog, Arc::new(catalog));
    Ok(context)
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
