//! Reservations, and arrays that carry their own.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool};

use crate::runtime::stop;

/// Less than this for one batch is not worth counting.
pub const SLIGHT_BYTES: usize = 256 << 10;

/// Any estimate can be asked for. The engine's pool would overflow.
pub fn resize(reservation: &MemoryReservation, bytes: usize) -> Result<()> {
    reservation.try_resize(bytes.min(usize::MAX >> 8))
}

/// From the memory of the query whose task this is.
pub fn reserve(what: &str, bytes: usize) -> Result<MemoryReservation> {
    let pool: Arc<dyn MemoryPool> = stop::pool().unwrap_or_else(|| Arc::new(UnboundedMemoryPool::default()));
    let reservation = MemoryConsumer::new(what).register(&pool);
    resize(&reservation, bytes).map(|()| reservation)
}

/// The same array. The reservation lasts until it, and every slice of it, has been dropped.
pub fn with_reservation(array: &ArrayRef, reservation: MemoryReservation) -> ArrayRef {
    make_array(attach(array.to_data(), reservation))
}

fn attach(data: ArrayData, reservation: MemoryReservation) -> ArrayData {
    let (mut buffers, mut children) = (data.buffers().to_vec(), data.child_data().to_vec());
    if let Some(child) = children.pop() {
        children.push(attach(child, reservation));
    } else if let Some(buffer) = buffers.pop() {
        let (start, length) = (NonNull::from(buffer.as_slice()).cast(), buffer.len());
        let owner = Arc::new(AssertUnwindSafe((buffer, reservation)));
        // SAFETY: the owner holds the buffer, which keeps these bytes in place and unchanged.
        buffers.push(unsafe { Buffer::from_custom_allocation(start, length, owner) });
    }
    // SAFETY: each buffer has the same bytes as before.
    unsafe { data.into_builder().buffers(buffers).child_data(children).build_unchecked() }
}
