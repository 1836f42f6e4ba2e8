//! `CREATE TABLE`. Its query runs first, as any other does, so one that fails or is too large leaves the old table be.

use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use pagescan_error::Result;

use crate::datafusion::limits::memory::Tables;
use crate::datafusion::limits::{memory, threads};
use crate::runtime::errors::from_engine;

pub fn create<'a>(
    state: &'a SessionState,
    context: Arc<TaskContext>,
    tables: &'a Tables,
    command: CreateMemoryTable,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let session = SessionContext::new_with_state(state.clone());
        let exists = session.table_exist(command.name.clone()).map_err(from_engine)?;
        if command.temporary || (exists && (command.if_not_exists || !command.or_replace)) {
            // The engine refuses these, or does nothing.
            let statement = LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(command));
            return session.execute_logical_plan(statement).await.map(drop).map_err(from_engine);
        }
        let input = state.optimize(&command.input).map_err(from_engine)?;
        input.schema().as_ref().clone().strip_qualifiers().check_names().map_err(from_engine)?;
        let plan = state.query_planner().create_physical_plan(&input, state).await;
        let (plan, pool) = (plan.and_then(memory::guard).map_err(from_engine)?, context.memory_pool().clone());
        let gathered = async { memory::gather(plan, context).await.map_err(from_engine) };
        let (rows, _reservation) = threads::run(pool, Box::pin(gathered)).await?;
        let table = MemTable::try_new(input.schema().inner().clone(), rows).map_err(from_engine)?;
        let defaults = command.column_defaults.into_iter().collect();
        let table = Arc::new(table.with_constraints(command.constraints).with_column_defaults(defaults));
        if command.or_replace {
            session.deregister_table(command.name.clone()).map_err(from_engine)?;
        }
        session.register_table(command.name, table.clone()).map_err(from_engine)?;
        tables.add(&table);
        tables.recount();
        Ok(())
    })
}
