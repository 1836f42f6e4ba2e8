//! What belongs to one process. A child of `fork` has its parent's memory and none of its threads, so it would wait for
//! those for ever.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;

/// It can be used, and is dropped, only in the process that made it.
pub struct Own<T> {
    process: u32,
    value: ManuallyDrop<T>,
}

impl<T> Own<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: ManuallyDrop::new(value) }
    }

    pub fn get(&self) -> Result<&T> {
        ensure!(
            self.process == std::process::id(),
            "this connection was made before a fork; connect again in the child"
        );
        Ok(&self.value)
    }
}

impl<T> Drop for Own<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// It starts on first use in each process, and never ends. It takes no lock, which a fork could leave held.
pub fn runtime() -> Result<&'static Runtime> {
    static CURRENT: AtomicPtr<Own<Runtime>> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: what it points to has been leaked.
    if let Some(Ok(runtime)) = unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.map(Own::get) {
        return Ok(runtime);
    }
    let own: &'static Own<Runtime> = Box::leak(Box::new(Own::new(pagescan_server::local::process::runtime()?)));
    CURRENT.store(std::ptr::from_ref(own).cast_mut(), Ordering::Release);
    own.get()
}

/// The engine has pools of threads that start only once, and CUDA does not outlive a fork either.
pub fn claim_engine() -> Result<()> {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    let owner = OWNER.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(process);
    ensure!(
        owner == process,
        "the engine cannot run in a fork of a process that has run it; start processes with `spawn`, or connect to a server"
    );
    Ok(())
}
