//! What one statement has seen while it is planned. DataFusion's catalog calls carry no context, so this
//! travels with the task.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use pagescan_shared::stats::Stats;
use pagescan_shared::{Error, Result};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::table::Snapshot;

tokio::task_local! {
    static CURRENT: Mutex<Statement>;
}

#[derive(Default)]
pub struct Statement {
    /// The cost of planning, and the sizes of what was planned over.
    pub stats: Stats,
    /// Whether names are being looked up for the SQL's tables, rather than for DDL or a catalog listing.
    pub resolving: bool,
    /// Why each of these names is not a table. The engine also looks up names that it is about to create.
    pub misses: Vec<(String, Error)>,
    /// Filters that the engine was told to apply itself.
    pub kept_filters: HashSet<Expr>,
    snapshots: HashMap<String, Arc<Snapshot>>,
}

/// Runs the planning of one statement, and returns its statistics too.
pub async fn scope<T>(planning: impl Future<Output = T>) -> (T, Stats) {
    CURRENT.scope(Mutex::default(), async { (planning.await, with(|statement| statement.stats.clone())) }).await
}

/// Outside any statement, `access` sees an empty one.
pub fn with<T>(access: impl FnOnce(&mut Statement) -> T) -> T {
    if CURRENT.try_with(|_| ()).is_ok() {
        CURRENT.with(|statement| access(&mut statement.lock()))
    } else {
        access(&mut Statement::default())
    }
}

/// The files at a location, which are listed once however often the statement names it.
pub async fn snapshot(cluster: &Cluster, location: &str) -> Result<Arc<Snapshot>> {
    if let Some(seen) = with(|statement| statement.snapshots.get(location).cloned()) {
        return Ok(seen);
    }
    let mut stats = Stats::default();
    let snapshot = cluster.snapshot(location, &mut stats).await?;
    with(|statement| {
        statement.stats.add(&stats);
        Ok(statement.snapshots.entry(location.to_owned()).or_insert(snapshot).clone())
    })
}
