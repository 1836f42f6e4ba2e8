//! The memory of results that their clients own.
//!
//! A client may let go of a block while its kernels are still reading it, on any stream. So a thread waits for all the
//! process's work on the GPU before it lets the block be used again. The client's own thread never calls the driver.

use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Duration;

use pagescan_kernels::Device;
use pagescan_kernels::abi::Ptr;

use crate::gpu::heap::{Block, Heap};
use crate::gpu::stop::Stop;
use crate::{Error, ErrorKind};

/// The driver's own unit for small allocations.
const MIN_BLOCK_BYTES: usize = 512;
const RETRY: Duration = Duration::from_millis(100);
/// A scan's unread batches may take one part in so many of the memory that it finds.
const AHEAD_PARTS: usize = 4;

pub struct ResultMemory {
    heap: Arc<Heap>,
    /// Returned blocks are kept for reuse up to this many bytes.
    spare_bytes: usize,
    returns: OnceLock<mpsc::Sender<Return>>,
}

enum Return {
    Block(#[expect(dead_code, reason = "dropping it frees it")] Block),
    /// It is dropped once the blocks before it are free.
    Marker(#[expect(dead_code, reason = "its receiver waits for the drop")] mpsc::Sender<()>),
}

/// A block that a client holds.
pub struct Lent {
    pub address: Ptr,
    block: Option<Block>,
    returns: mpsc::Sender<Return>,
}

impl ResultMemory {
    pub fn new(spare_bytes: usize, is_exact: bool) -> Arc<Self> {
        let heap = Heap::with_blocks_from(MIN_BLOCK_BYTES, usize::MAX, is_exact);
        Arc::new(Self { heap, spare_bytes, returns: OnceLock::new() })
    }

    pub fn lend(self: &Arc<Self>, device: &Arc<Device>, bytes: usize) -> Result<Lent, Stop> {
        let returns = self.returns.get_or_init(|| {
            device.take_back_from(Arc::<Heap>::downgrade(&self.heap));
            let ((returns, returned), owner) = (mpsc::channel(), Arc::downgrade(self));
            let (device, heap) = (device.clone(), self.heap.clone());
            std::thread::spawn(move || take_back(&returned, &device, &heap, &owner));
            returns
        });
        let block = self.heap.allocate(device, bytes).or_else(|_| {
            self.wait_for_returns();
            self.heap.allocate(device, bytes)
        });
        let block = block.map_err(|stop| match stop {
            Stop::NeedsCpu(_) => Stop::Failed(Error::new(
                ErrorKind::Device,
                "the GPU has no room for more of the result; let go of earlier batches, or select fewer rows",
            )),
            other => other,
        })?;
        Ok(Lent { address: block.address(), block: Some(block), returns: returns.clone() })
    }

    /// How far a scan that starts now may run ahead of its client, in bytes.
    pub fn room_ahead(&self, device: &Device) -> usize {
        let free = device.free_and_total().map_or(0, |(free, _)| free);
        self.spare_bytes.min((free + self.heap.idle_bytes()) / AHEAD_PARTS)
    }

    fn wait_for_returns(&self) {
        let (marker, passed) = mpsc::channel();
        if self.returns.get().is_some_and(|returns| returns.send(Return::Marker(marker)).is_ok()) {
            _ = passed.recv();
        }
    }

    /// Frees every block that its client has let go of by now.
    pub fn free_returned(&self) {
        self.wait_for_returns();
        self.heap.trim_to(0);
    }
}

/// It ends when the owner and every lent block have gone.
fn take_back(returned: &mpsc::Receiver<Return>, device: &Device, heap: &Heap, owner: &Weak<ResultMemory>) {
    while let Ok(first) = returned.recv() {
        let all = [first].into_iter().chain(returned.try_iter());
        let (blocks, markers): (Vec<_>, Vec<_>) = all.partition(|one| matches!(one, Return::Block(_)));
        // The wait fails while another thread captures a graph. On a GPU that has failed, nothing reads any more.
        while !blocks.is_empty() && device.wait_for_all().is_err() && device.is_sound() {
            std::thread::sleep(RETRY);
        }
        drop(blocks);
        heap.trim_to(owner.upgrade().map_or(0, |owner| owner.spare_bytes));
        drop(markers);
    }
}

impl Drop for ResultMemory {
    fn drop(&mut self) {
        self.heap.trim_to(0);
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        _ = self.block.take().map(|block| self.returns.send(Return::Block(block)));
    }
}
