//! `pagescan read-pages`.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use futures::TryStreamExt;
use pagescan_shared::holder::Holder;
use pagescan_shared::work::ScanEvent;
use pagescan_worker::internal::DataFolder;
use pagescan_worker::{PageRequest, Stats};

use crate::args::ReadPagesArgs;
use crate::output::{Output, until_interrupted};
use crate::{report, workers};

/// A page header takes more bytes than this, which bounds a file's page ids.
const LEAST_PAGE_BYTES: u64 = 8;

pub async fn run(args: ReadPagesArgs) -> Result<()> {
    let folder = DataFolder::unconfined(Path::new("."))?;
    let worker = workers::start(&folder, &args.decoding.settings(), vec![None])?.remove(0);
    // A range such as 0-4000000000 is cut short. It still ends past the last page, and is refused for that.
    let most = Path::new(&args.file).metadata().map_or(0, |file| file.len() / LEAST_PAGE_BYTES).min(1 << 24) as usize;
    let page_ids = args.pages.iter().flat_map(|range| range.clone().take(most + 1)).collect();
    let request = PageRequest { file: args.file, column: args.column, row_group: args.row_group, page_ids };

    let (started, mut output, mut stats) = (Instant::now(), Output::new(&args.result)?, Stats::default());
    let all = async {
        let (schema, mut events) = worker.read_pages(request).await?;
        let mut writer = output.begin(&schema)?;
        while let Some(event) = events.try_next().await? {
            match event {
                ScanEvent::Batch(batch) => writer.write(&batch)?,
                ScanEvent::Commit(commit) => stats.add(&commit.stats),
            }
        }
        writer.finish()
    };
    until_interrupted(&args.result, all).await?;
    report::write(&args.result, &stats, started.elapsed())?;
    output.commit()
}
