//! `pagescan query`.

use std::io::{IsTerminal, stdin};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use pagescan_coordinator::{Coordinator, split_script};
use pagescan_shared::holder::Holder;
use pagescan_shared::stats::Stats;
use pagescan_worker::internal::{DataFolder, start_timeline, timeline_json, timeline_span};

use crate::args::{QueryArgs, ResultArgs};
use crate::output::{Output, until_interrupted};
use crate::remote::Remote;
use crate::{report, workers};

enum Engine {
    Embedded(Coordinator),
    Remote(Remote),
}

pub async fn run(args: QueryArgs) -> Result<()> {
    let engine = match &args.connect {
        Some(url) => Engine::Remote(Remote::new(url, &args.credentials.dialer()?)?),
        None => {
            let (folder, settings) = (DataFolder::unconfined(&args.data_dir)?, args.decoding.settings());
            let workers = workers::start(&folder, &settings, vec![None; workers::gpu_count(&settings)])?;
            let holders = workers.into_iter().map(|worker| worker as Arc<dyn Holder>).collect();
            Engine::Embedded(Coordinator::new(holders, args.pruning.settings(settings.metadata_cache))?)
        }
    };
    if args.timeline.is_some() {
        start_timeline();
    }
    match &args.sql {
        Some(script) => engine.script(script, &args.result).await,
        None if stdin().is_terminal() => engine.prompt(&args.result).await,
        None => engine.script(&std::io::read_to_string(stdin())?, &args.result).await,
    }?;
    let Some(path) = &args.timeline else { return Ok(()) };
    std::fs::write(path, timeline_json().to_string()).with_context(|| format!("cannot write {}", path.display()))
}

impl Engine {
    async fn prompt(&self, result: &ResultArgs) -> Result<()> {
        eprintln!("End a statement with a semicolon. Ctrl-D leaves.");
        let mut script = String::new();
        loop {
            eprint!("{}", if script.is_empty() { "pagescan> " } else { "       .. " });
            if stdin().read_line(&mut script)? == 0 {
                eprintln!();
                return Ok(());
            }
            let (statements, unfinished) = split_script(&script);
            if unfinished.is_some() {
                continue;
            }
            if !statements.is_empty()
                && let Err(error) = self.script(&script, result).await
            {
                eprintln!("error: {error:#}");
            }
            script.clear();
        }
    }

    async fn script(&self, script: &str, result: &ResultArgs) -> Result<()> {
        let (mut statements, last) = split_script(script);
        statements.extend(last);
        if statements.is_empty() {
            bail!("there is no SQL statement to run");
        }
        let (started, mut output, mut stats) = (Instant::now(), Output::new(result)?, Stats::default());
        let all = async {
            for sql in statements {
                stats.add(&self.statement(sql, &mut output, result.stats.is_some() || result.summary).await?);
            }
            Ok(())
        };
        until_interrupted(result, all).await?;
        report::write(result, &stats, started.elapsed())?;
        output.commit()
    }

    async fn statement(&self, sql: &str, output: &mut Output, with_stats: bool) -> Result<Stats> {
        let coordinator = match self {
            Engine::Embedded(coordinator) => coordinator,
            Engine::Remote(remote) => return remote.statement(sql, output, with_stats).await,
        };
        let (_statement, planning) = (timeline_span("statement"), timeline_span("plan"));
        let query = coordinator.plan(sql).await?;
        drop(planning);
        let (mut batches, mut writer) = (query.run(), output.begin(&query.schema())?);
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
        }
        drop(batches);
        writer.finish()?;
        Ok(query.stats().await?)
    }
}
