//! Which rows the pages of a list column hold, counted on the GPU from their levels.

use pagescan_kernels::Lane;

use super::upload::{Request, Uploads};
use crate::gpu::stop::Stop;
use crate::pages::{RowStarts, numbering};
use crate::task::CpuReason;

/// Counts the rows in list pages that have just been loaded. It numbers a map that lacks them, and checks any other.
pub fn number_lists(lane: &mut Lane, uploads: &mut Uploads, requests: &[Request]) -> Result<(), Stop> {
    let key = |request: &Request| (request.slice, request.leaf);
    let is_list =
        |request: &&Request| uploads.chunks[&key(request)].pages.iter().any(|page| page.task.max_repetition > 0);
    let lists: Vec<&Request> = requests.iter().filter(is_list).collect();
    let pages = lists.iter().flat_map(|request| &uploads.chunks[&key(request)].pages);
    // SAFETY: the loader has placed each page's data and levels.
    let counted = unsafe { lane.count_rows(&Vec::from_iter(pages.map(|page| page.task))) }?;
    let mut counted = counted.into_iter().map(|page| RowStarts { count: page.count, continues: page.continues != 0 });

    // The CPU reads such a chunk whole, or names its fault.
    let disagreement = || Stop::NeedsCpu(CpuReason::ListPagesDisagree);
    for request in lists {
        let Some(chunk) = uploads.chunks.get_mut(&key(request)) else { continue };
        let starts: Vec<RowStarts> = counted.by_ref().take(chunk.pages.len()).collect();
        if !chunk.map.numbered {
            chunk.map = numbering::record(&request.chunk, &starts).ok_or_else(disagreement)?;
        }
        for ((&id, page), own) in request.pages.iter().zip(&chunk.pages).zip(starts) {
            let stated = chunk.map.pages[id.index()];
            let rows_agree = stated.first_row + u64::from(own.count) == chunk.map.rows_of(id).end;
            if !rows_agree || (page.task.level_count > 0 && own.continues != stated.continues) {
                return Err(disagreement());
            }
        }
    }
    Ok(())
}
