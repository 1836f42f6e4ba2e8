//! Reads pages from a drive straight into a lane, with GPUDirect Storage. The host then fetches their headers, and a
//! kernel computes their checksums.

use std::ops::Range;
use std::sync::Once;

use pagescan_format::page::header::PageHeader;
use pagescan_kernels::abi::{Ptr, View};
use pagescan_kernels::{DirectFile, Lane};

use crate::gpu::stop::Stop;
use crate::pages::{PageCheck, Pulled};
use crate::runtime::timeline;
use crate::storage::coalesce::Group;
use crate::storage::{OpenFile, file_changed};
use crate::{Result, Stats};

/// Few headers are longer. For those, sixteen times as much is fetched until they are whole.
const HEADER_BYTES: usize = 256;

/// As [`crate::pages::Destination::pull`].
pub fn pull(
    lane: &mut Lane,
    open: &OpenFile,
    group: &Group,
    pages: &[Range<usize>],
    stats: &mut Stats,
) -> Result<Option<Pulled<Ptr>>, Stop> {
    let file = match open.for_gpu(lane.device()) {
        None => return Ok(None),
        Some(Ok(file)) => file,
        // It refuses some file systems even in its compatibility mode, and every drive in a container without udev's data.
        Some(Err(error)) => {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("files that cuFile refuses are read as with --io direct: {error}"));
            return Ok(None);
        }
    };
    let alignment = open.limits.alignment;
    let data = Ptr(lane.allocate(group.bytes + alignment)?.0.next_multiple_of(alignment as u64));
    // SAFETY: the memory has just been allocated, on the lane's thread.
    if let Err(error) = unsafe { read(file, open.stat.size, group, data, stats) } {
        return Ok(Some(Err(error)));
    }
    let headers = headers(lane, data, pages)?;
    let body = |header: &Result<Option<PageHeader>>, page: &Range<usize>| {
        let header = header.as_ref().ok()?.as_ref()?;
        let data = data.plus(page.start + header.header_bytes as usize);
        (header.crc.is_some() && header.stored_bytes() <= page.len() as u64)
            .then_some(View { data, length: header.compressed_bytes.into() })
    };
    let bodies = Vec::from_iter(headers.iter().zip(pages).map(|(header, page)| body(header, page)));
    // SAFETY: each body lies within its page, whose size the loader has limited.
    let mut checksums = unsafe { lane.checksums(&Vec::from_iter(bodies.iter().flatten().copied())) }?.into_iter();
    let checks = headers.into_iter().zip(pages).zip(bodies).map(|((header, page), body)| {
        let checksum = body.and_then(|_| checksums.next()).unwrap_or_default();
        Ok(PageCheck::elsewhere(header?, page.len(), checksum))
    });
    Ok(Some(Ok((data, checks.collect()))))
}

/// # Safety
/// As [`DirectFile::read`], with room for the group.
unsafe fn read(file: &dyn DirectFile, size: u64, group: &Group, data: Ptr, stats: &mut Stats) -> Result<()> {
    let _span = timeline::span("read");
    for (start, read) in &group.reads {
        let (wanted, mut got) = ((read.bytes.end().min(size) - read.bytes.offset) as usize, 0);
        while got < wanted {
            // SAFETY: the caller's promise.
            match unsafe { file.read(data.plus(start + got), read.bytes.offset + got as u64, wanted - got) }? {
                0 => return Err(file_changed()),
                more => got += more,
            }
            stats.read_requests += 1;
        }
        stats.bytes_read += got as u64;
        stats.cufile_bytes_read += got as u64;
    }
    Ok(())
}

/// `None` for one that does not end within its page.
fn headers(lane: &mut Lane, data: Ptr, pages: &[Range<usize>]) -> Result<Vec<Result<Option<PageHeader>>>, Stop> {
    let mut headers = Vec::from_iter(pages.iter().map(|_| Ok(None)));
    let (mut open, mut bytes) = (Vec::from_iter(0..pages.len()), HEADER_BYTES);
    while !open.is_empty() {
        let starts = Vec::from_iter(open.iter().map(|&at| (data.plus(pages[at].start), pages[at].len().min(bytes))));
        // SAFETY: each page lies within the group's memory.
        for (&at, start) in open.iter().zip(unsafe { lane.download(&starts) }?) {
            headers[at] = PageHeader::parse(start.typed());
        }
        open.retain(|&at| matches!(headers[at], Ok(None)) && pages[at].len() > bytes);
        bytes *= 16;
    }
    Ok(headers)
}
