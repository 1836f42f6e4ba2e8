//! `pagescan query`.

use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_flight::FlightDescriptor;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use futures::{FutureExt, TryFutureExt};
use pagescan_coordinator::{Coordinator, split_script};
use pagescan_protocol::api::WorkerApi;
use pagescan_worker::internal::{DataFolder, start_timeline, timeline_json, timeline_span};
use prost::Message;

use crate::answer::{self, Answer, Request};
use crate::args::{EngineArgs, QueryArgs, ResultArgs};
use crate::output::{Destination, check_distinct};
use crate::remote::Remote;
use crate::{interrupt, prompt, workers};

pub enum Engine {
    Embedded(Arc<Coordinator>),
    Remote(Remote),
}

pub async fn run(args: QueryArgs) -> Result<()> {
    interrupt::listen(args.sql.is_none() && stdin().is_terminal())?;
    check_distinct(&[&args.result.files()[..], &[("--timeline", args.timeline.as_deref())]].concat())?;
    let timeline = args.timeline.as_deref().map(|path| Destination::new(path, false)).transpose()?;
    let engine = Engine::new(&args.engine)?;
    if timeline.is_some() {
        start_timeline();
    }
    match &args.sql {
        Some(script) => engine.script(script, &args.result).await,
        None if stdin().is_terminal() => prompt::run(&engine, args.result).await,
        None => engine.script(&std::io::read_to_string(stdin())?, &args.result).await,
    }?;
    timeline.map_or(Ok(()), |file| file.write(&timeline_json().to_string()))
}

/// By its first word after any comments.
fn may_change_rows(mut sql: &str) -> bool {
    let ends = [("--", "\n"), ("/*", "*/")];
    while let Some((_, rest)) =
        ends.iter().find_map(|(start, end)| sql.trim_start().strip_prefix(start)?.split_once(end))
    {
        sql = rest;
    }
    let first = sql.trim_start().split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default();
    ["insert", "update", "delete", "truncate", "execute"].iter().any(|word| first.eq_ignore_ascii_case(word))
}

impl Engine {
    pub fn new(args: &EngineArgs) -> Result<Self> {
        Ok(match &args.connect {
            Some(url) => Engine::Remote(Remote::new(url, &args.credentials.dialer()?)?),
            None => {
                let (folder, settings) = (DataFolder::unconfined(&args.data_dir)?, args.decoding.settings());
                let workers = workers::start(&folder, &settings, vec![None; workers::gpu_count(&settings)])?;
                let holders = workers.into_iter().map(|worker| worker as Arc<dyn WorkerApi>).collect();
                let mut planning = args.pruning.settings(settings.metadata_cache);
                if let Some(bytes) = args.engine_memory {
                    (planning.engine_memory, planning.query_memory) = (bytes as usize, bytes as usize);
                }
                pagescan_worker::internal::limit_read_ahead(pagescan_coordinator::read_ahead_share(
                    planning.engine_memory,
                ));
                Engine::Embedded(Arc::new(Coordinator::new(holders, planning)?))
            }
        })
    }

    pub async fn script(&self, script: &str, result: &ResultArgs) -> Result<()> {
        let (mut statements, last) = split_script(script);
        statements.extend(last);
        ensure!(!statements.is_empty(), "there is no SQL statement to run");
        let request = |sql: &str| match self.statement(sql.to_owned()) {
            request if result.output.is_some() && may_change_rows(sql) => request.map_ok(Answer::without_count).boxed(),
            request => request,
        };
        answer::deliver(result, statements.into_iter().map(request)).await
    }

    fn statement(&self, sql: String) -> Request {
        match self {
            Engine::Remote(remote) => {
                let command = CommandStatementQuery { query: sql, transaction_id: None };
                remote.request(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()))
            }
            Engine::Embedded(coordinator) => {
                let coordinator = coordinator.clone();
                async move {
                    let _span = timeline_span("plan");
                    Ok(Answer::of(&coordinator, coordinator.plan(&sql).await?))
                }
                .boxed()
            }
        }
    }
}
