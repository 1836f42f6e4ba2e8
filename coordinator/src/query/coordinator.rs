//! From SQL or a job to a plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::Schema;
use datafusion::catalog::CatalogProviderList;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use pagescan_cluster::registry::Registry;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::stats::Stats;

use super::admission::Admission;
use super::source::{Form, Namespace, Source};
use super::{Planned, Queries, Query, WorkerReport};
use crate::catalog::statement;
use crate::cluster::{Away, Cluster, Holders, Roster};
use crate::datafusion::arrange::ArrangeExec;
use crate::datafusion::limits::threads;
use crate::datafusion::{limits, session};
use crate::flight::admin;
use crate::job::{self, JobPlan};
use crate::runtime::Runtime;
use crate::runtime::errors::from_engine;
use crate::settings::Settings;
use crate::sql::ddl::{in_memory, stored};
use crate::sql::parameters;
use crate::{query, sql, stages};

pub const NO_TRANSACTIONS: &str = "there are no transactions; each statement takes effect at once, so use autocommit";

type Runnable = (Arc<dyn ExecutionPlan>, Arc<TaskContext>);

/// A plan that is ready to run within the limits.
fn physical<'a>(state: &'a SessionState, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
    Box::pin(async {
        let guarded = state.create_physical_plan(plan).await.and_then(limits::memory::guard);
        limits::checkpoint();
        guarded.map_err(from_engine)
    })
}

#[derive(Clone)]
pub struct Coordinator {
    cluster: Arc<Cluster>,
    session: Arc<dyn Fn() -> SessionContext + Send + Sync>,
    /// Holds the plans of `PREPARE`.
    prepared: Arc<dyn Fn() -> SessionContext + Send + Sync>,
    runtime: Runtime,
    /// A planned query holds no turn, since its client may never fetch it.
    planning: Admission,
    pub(crate) admission: Admission,
    queries: Arc<Queries>,
}

impl Coordinator {
    /// Over these workers, with its tables in memory.
    pub fn new(holders: Vec<Arc<dyn WorkerApi>>, settings: Settings) -> Result<Self> {
        Self::with_pipelines(holders.into_iter().map(|worker| (worker, 1)).collect(), settings)
    }

    /// The same, with each worker's number of pipelines. A scan keeps all of them busy.
    pub fn with_pipelines(workers: Vec<(Arc<dyn WorkerApi>, usize)>, settings: Settings) -> Result<Self> {
        Self::over(Roster::fixed(workers), settings)
    }

    /// Over the workers and tables of a cluster. Needs a Tokio runtime.
    pub fn of_cluster(registry: Registry, settings: Settings) -> Result<Self> {
        Self::over(Roster::registered(Arc::new(registry)), settings)
    }

    fn over(roster: Roster, settings: Settings) -> Result<Self> {
        let runtime = Runtime::new(&settings)?;
        let [planning, admission] = [(); 2].map(|()| Admission::new(settings.max_queries, settings.max_queued));
        let cluster = Cluster::new(roster, settings);
        let session = session::new(&cluster, &runtime).map_err(from_engine)?;
        let prepared = session::for_prepared();
        Ok(Self {
            session: Arc::new(move || session.clone()),
            prepared: Arc::new(move || prepared.clone()),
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
        admin::workers(&self.cluster).await
    }

    pub(crate) fn retries(&self) -> bool {
        self.cluster.settings.retries
    }

    pub async fn plan(&self, sql: &str) -> Result<Query> {
        self.submit(Source { text: sql.to_owned(), form: Form::Sql, namespace: None }).await
    }

    pub async fn plan_job(&self, json: &str) -> Result<Query> {
        self.submit(Source { text: json.to_owned(), form: Form::Job, namespace: None }).await
    }

    pub(crate) fn submit(&self, source: Source) -> BoxFuture<'_, Result<Query>> {
        Box::pin(async move {
            let source = Arc::new(source);
            Query::plan(self, source.clone(), self.cluster.settings.query_timeout, self.plan_once(source)).await
        })
    }

    /// Runs `work`, which looks at tables and is no query, under the limits of a query's planning.
    pub(crate) fn look<T: Send + 'static>(&self, work: BoxFuture<'static, Result<T>>) -> BoxFuture<'_, Result<T>> {
        let cluster = self.cluster.clone();
        let with_workers = async move {
            statement::view(&cluster).await?;
            work.await
        };
        let looking = self.apart(Box::pin(async { statement::scope(with_workers).await.0 }));
        Box::pin(async {
            let allowed = self.cluster.settings.query_timeout.unwrap_or(Duration::MAX);
            let late = |_| Error::new(ErrorKind::TimedOut, format!("stopped after {allowed:?}, the --query-timeout"));
            tokio::time::timeout(allowed, looking).await.map_err(late)?
        })
    }

    /// Planning that was abandoned keeps its turn until it has really stopped.
    pub(crate) fn apart<T: Send + 'static>(&self, work: BoxFuture<'static, Result<T>>) -> BoxFuture<'_, Result<T>> {
        Box::pin(async {
            let turn = self.planning.enter().await?;
            let in_turn = async move {
                let _turn = turn;
                work.await
            };
            threads::plan(&self.runtime, Box::pin(query::for_same_query(in_turn))).await
        })
    }

    pub(crate) fn plan_once(&self, source: Arc<Source>) -> BoxFuture<'_, Result<Planned>> {
        let coordinator = self.clone();
        self.apart(Box::pin(async move { coordinator.plan_here(&source).await }))
    }

    /// Only for work that is apart from the threads that serve already.
    pub(crate) fn plan_here<'a>(&'a self, source: &'a Source) -> BoxFuture<'a, Result<Planned>> {
        Box::pin(async move {
            limits::allow_for_source(source);
            let started = Instant::now();
            let planning = self.plan_in_scope(source).map_err(|error| statement::with_fault(error, &source.text));
            let (planned, mut stats) = statement::scope(planning).await;
            let spent = started.elapsed().as_micros() as u64;
            stats.planning_microseconds = spent.saturating_sub(stats.listing_microseconds);
            planned.map(|(plan, context)| Planned { plan, context, stats })
        })
    }

    async fn plan_in_scope(&self, source: &Source) -> Result<Runnable> {
        let (view, state) = (statement::view(&self.cluster).await?, self.state(source.namespace.as_ref()));
        let sql = &source.text;
        let plan = match &source.form {
            Form::Sql => self.parse(&state, sql).await?,
            Form::Bound(rows) if rows.len() == 1 => parameters::bind(self.parse(&state, sql).await?, &rows[0])?,
            Form::Bound(rows) => {
                let (plan, mut plans) = (self.parse(&state, sql).await?, Vec::new());
                for row in rows {
                    plans.push(self.finish(state.clone(), parameters::bind(plan.clone(), row)?, sql, None).await?.0);
                }
                return Ok((ArrangeExec::in_turn(plans)?, self.context(&state)));
            }
            Form::Job => match job::plan(&self.cluster, &state, &source.text).await? {
                JobPlan::Scan(plan) => *plan,
                JobPlan::Fetch(plan) => return Ok((plan, self.context(&state))),
            },
        };
        self.finish(state, plan, sql, Some(&view.holders).filter(|holders| holders.len() > 1)).await
    }

    pub(crate) fn state(&self, namespace: Option<&Namespace>) -> SessionState {
        let mut state = (self.session)().state();
        if let Some(Namespace { catalog, schema }) = namespace.cloned() {
            let names = &mut state.config_mut().options_mut().catalog;
            (names.default_catalog, names.default_schema) = (catalog, schema);
        }
        state
    }

    pub(crate) fn default_namespace(&self) -> Namespace {
        let names = (self.session)().copied_config().options().catalog.clone();
        Namespace { catalog: names.default_catalog, schema: names.default_schema }
    }

    pub(crate) fn catalogs(&self) -> Arc<dyn CatalogProviderList> {
        (self.session)().state_ref().read().catalog_list().clone()
    }

    fn context(&self, state: &SessionState) -> Arc<TaskContext> {
        Arc::new(TaskContext::from(state).with_runtime(self.runtime.for_query()))
    }

    /// It changes nothing.
    pub(crate) async fn parse(&self, state: &SessionState, sql: &str) -> Result<LogicalPlan> {
        limits::admit(sql).map_err(from_engine)?;
        // The engine makes no plan of BEGIN that could be refused below.
        if sql.trim_start().get(..5).is_some_and(|word| word.eq_ignore_ascii_case("begin")) {
            return Err(Error::unsupported(NO_TRANSACTIONS));
        }
        statement::with(|statement| statement.resolving = true);
        let plan = threads::with_stack_for(sql, sql::plan(state, sql)).await.map_err(statement::explain)?;
        statement::with(|statement| statement.resolving = false);
        limits::check_plan(&plan).map_err(from_engine)?;
        sql::check_allowed(&plan).map(|()| plan)
    }

    /// For `EXECUTE`, the plan that it names.
    pub(crate) async fn unwrap_execute(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match plan {
            LogicalPlan::Statement(Statement::Execute(_)) => {
                Ok((self.prepared)().execute_logical_plan(plan).await.map_err(from_engine)?.into_unoptimized_plan())
            }
            plan => Ok(plan),
        }
    }

    /// What changes tables does so here, since drivers need not fetch a result. Stages may run on `workers`.
    async fn finish(
        &self,
        state: SessionState,
        plan: LogicalPlan,
        sql: &str,
        workers: Option<&Holders>,
    ) -> Result<Runnable> {
        let plan = self.unwrap_execute(plan).await?;
        if matches!(plan, LogicalPlan::Analyze(_)) {
            // An earlier one may have changed a table while it ran.
            self.runtime.tables.recount();
        }
        let state = match (&plan, workers) {
            (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_), _) => {
                self.define(&state, plan, sql).await?;
                self.runtime.tables.recount();
                return Ok((Arc::new(EmptyExec::new(Arc::new(Schema::empty()))), self.context(&state)));
            }
            (LogicalPlan::Dml(_), _) => {
                let (change, context) = (physical(&state, &plan).await?, self.context(&state));
                let (schema, tables) = (change.schema(), self.runtime.tables.clone());
                let pool = context.memory_pool().clone();
                let done =
                    async move { collect(change, context).await.inspect(|_| tables.recount()).map_err(from_engine) };
                let count =
                    MemorySourceConfig::try_new_exec(&[threads::run(pool, Box::pin(done)).await?], schema, None);
                return Ok((count.map_err(from_engine)?, self.context(&state)));
            }
            (_, Some(workers)) if stages::is_worth_stages(&plan).await.map_err(from_engine)? => {
                let away = statement::with(|statement| statement.away.clone());
                stages::staged_session(state, workers, &away, &self.cluster.settings.dialer).map_err(from_engine)?
            }
            _ => state,
        };
        let context = self.context(&state);
        Ok((physical(&state, &plan).await?, context))
    }

    async fn define(&self, state: &SessionState, plan: LogicalPlan, sql: &str) -> Result<()> {
        let session = match (&plan, self.cluster.registry()) {
            (LogicalPlan::Ddl(ddl), Some(registry)) => {
                return stored::execute(&self.cluster, registry, state, ddl.clone(), sql).await;
            }
            (LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)), None) => {
                return in_memory::create(state, self.context(state), &self.runtime.tables, table.clone()).await;
            }
            // It shares the catalogs, and looks names up where the client's session does.
            (LogicalPlan::Ddl(_), None) => SessionContext::new_with_state(state.clone()),
            _ => (self.prepared)(),
        };
        let done = async { session.execute_logical_plan(plan).await?.collect().await };
        done.await.map(drop).map_err(from_engine)
    }

    /// A worker to pass on a request about one file to.
    pub(crate) async fn holder_of(&self, file: &str) -> Result<Arc<dyn WorkerApi>> {
        let view = self.cluster.view().await?;
        let (_, files) = self.cluster.list(file, &view, &mut Away::new(), &mut Stats::default()).await?;
        Ok(view.holders[files[0].replicas[0].holder].holder.clone())
    }
}
