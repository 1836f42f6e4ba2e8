//! `pagescan read-pages`.

use std::path::Path;

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::work::ScanEvent;
use pagescan_worker::PageRequest;
use pagescan_worker::internal::DataFolder;

use crate::answer::{self, Answer, Part};
use crate::args::ReadPagesArgs;
use crate::{interrupt, workers};

/// A page header takes more bytes than this, which bounds a file's page ids.
const MIN_PAGE_BYTES: u64 = 8;

pub async fn run(args: ReadPagesArgs) -> Result<()> {
    interrupt::listen(false)?;
    let folder = DataFolder::unconfined(Path::new("."))?;
    let worker = workers::start(&folder, &args.decoding.settings(), vec![None])?.remove(0);
    // A range such as 0-4000000000 is cut short. It still ends past the last page, and is refused for that.
    let most = Path::new(&args.file).metadata().map_or(0, |file| file.len() / MIN_PAGE_BYTES).min(1 << 24) as usize;
    let page_ids = args.pages.iter().flat_map(|range| range.clone().take(most + 1)).collect();
    let request = PageRequest { file: args.file, column: args.column, row_group: args.row_group, page_ids };

    let answer = async move {
        let (schema, events) = worker.read_pages(request).await?;
        let parts = events.map_ok(|event| match event {
            ScanEvent::Batch(batch) => Part::Rows(batch),
            ScanEvent::Commit(commit) => Part::Cost(Box::new(commit.stats)),
        });
        Ok(Answer { schema, parts: parts.err_into().boxed(), follower: None })
    };
    answer::deliver(&args.result, [answer.boxed()]).await
}
