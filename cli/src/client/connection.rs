//! Runs SQL and scan jobs alike, whether the coordinator is in this process or on a server.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow_flight::FlightDescriptor;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use clap::{Args, FromArgMatches};
use futures::{FutureExt, TryFutureExt};
use pagescan_coordinator::{Coordinator, Given, split_script};
use pagescan_protocol::work::PageRequest;
use pagescan_server::local::embedded;
use pagescan_worker::Settings;
use pagescan_worker::internal::timeline_span;
use prost::Message;

use super::remote::Remote;
use super::response::{self, Request, Response};
use crate::args::{ConnectionArgs, ResultArgs};

pub enum Connection {
    Embedded(Arc<Coordinator>),
    Remote(Remote),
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
    ["insert", "update", "delete", "truncate", "copy", "execute"].iter().any(|word| first.eq_ignore_ascii_case(word))
}

impl Connection {
    /// For a single request, after which nothing could use what it had left on the GPU.
    pub(crate) fn for_one(args: &ConnectionArgs) -> Result<Self> {
        Self::new(args, |worker| worker.gpu_cache = worker.gpu_cache.or(Some(0)))
    }

    pub(crate) fn for_several(args: &ConnectionArgs) -> Result<Self> {
        Self::new(args, |_| {})
    }

    /// By the flags of `pagescan query`, and their variables. A `token` comes before the file's. Needs a Tokio runtime.
    pub fn from_flags(flags: &[OsString], token: Option<String>) -> Result<Self> {
        let parser = ConnectionArgs::augment_args(clap::Command::new("").no_binary_name(true));
        let args = parser.try_get_matches_from(flags).and_then(|matches| ConnectionArgs::from_arg_matches(&matches));
        let args = args.map_err(|error| {
            let text = error.to_string();
            anyhow!("{}", text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
        })?;
        match args.connect.as_ref().zip(token) {
            Some((url, token)) => {
                Remote::through(url, &args.credentials.settings().dialer_with(Some(&token))?).map(Connection::Remote)
            }
            None => Self::new(&args, |worker| worker.shares_gpu = true),
        }
    }

    fn new(args: &ConnectionArgs, adjust: fn(&mut Settings)) -> Result<Self> {
        Ok(match &args.connect {
            Some(url) => Connection::Remote(Remote::new(url, &args.credentials.settings())?),
            None => {
                let mut settings = args.embedded();
                adjust(&mut settings.worker);
                Connection::Embedded(Arc::new(embedded::coordinator(settings)?))
            }
        })
    }

    /// A scan job, as JSON.
    pub fn job(&self, job: String) -> Request {
        match self {
            Connection::Remote(remote) => remote.request(FlightDescriptor::new_cmd(job)),
            Connection::Embedded(coordinator) => {
                let coordinator = coordinator.clone();
                async move { Ok(Response::of(&coordinator, coordinator.plan_job(&job).await?)) }.boxed()
            }
        }
    }

    /// SQL with its parameters' values, and tables that only it sees.
    pub fn given(&self, sql: String, given: Given) -> Request {
        match self {
            Connection::Remote(remote) => remote.clone().exchange(sql, given).boxed(),
            Connection::Embedded(coordinator) => {
                let coordinator = coordinator.clone();
                async move { Ok(Response::of(&coordinator, coordinator.plan_given(sql, given).await?)) }.boxed()
            }
        }
    }

    pub fn pages(&self, request: PageRequest) -> Request {
        match self {
            Connection::Remote(remote) => remote.clone().pages(request).boxed(),
            Connection::Embedded(coordinator) => {
                let coordinator = coordinator.clone();
                async move { Ok(Response::of_pages(coordinator.read_pages(request.clone()).await?, request)) }.boxed()
            }
        }
    }

    pub(crate) async fn script(&self, script: &str, result: &ResultArgs) -> Result<()> {
        let (mut statements, last) = split_script(script);
        statements.extend(last);
        ensure!(!statements.is_empty(), "there is no SQL statement to run");
        let request = |sql: &str| match self.statement(sql.to_owned()) {
            request if result.output.is_some() && may_change_rows(sql) => {
                request.map_ok(Response::without_count).boxed()
            }
            request => request,
        };
        response::deliver(result, statements.into_iter().map(request)).await
    }

    fn statement(&self, sql: String) -> Request {
        match self {
            Connection::Remote(remote) => {
                let command = CommandStatementQuery { query: sql, transaction_id: None };
                remote.request(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()))
            }
            Connection::Embedded(coordinator) => {
                let coordinator = coordinator.clone();
                async move {
                    let _span = timeline_span("plan");
                    Ok(Response::of(&coordinator, coordinator.plan(&sql).await?))
                }
                .boxed()
            }
        }
    }
}
