//! The id of the query that is being planned. The engine's calls to tables and rules carry no context, so it travels
//! with the task.

use pagescan_protocol::query_id::QueryId;

tokio::task_local! {
    static BEING_PLANNED: QueryId;
}

pub fn being_planned() -> QueryId {
    BEING_PLANNED.try_with(|id| *id).unwrap_or_default()
}

/// Within `planning`, [`being_planned`] is `id`.
pub fn scope<T>(id: QueryId, planning: impl Future<Output = T>) -> impl Future<Output = T> {
    BEING_PLANNED.scope(id, planning)
}
