//! Arrow's C device data interface, which the `arrow` crate does not declare.

use std::ffi::c_void;
use std::sync::Arc;

use arrow::datatypes::DataType;
use pagescan_protocol::device::Array;

use super::Held;

const DEVICE_CUDA: i32 = 2;

/// `ArrowArray`. Dropping it releases it, unless a consumer has moved it away.
#[repr(C)]
struct Exported {
    length: i64,
    null_count: i64,
    offset: i64,
    buffer_count: i64,
    child_count: i64,
    buffers: *const u64,
    children: *const *mut Exported,
    dictionary: *const Exported,
    release: Option<unsafe extern "C" fn(*mut Exported)>,
    private_data: *mut Private,
}

/// A consumer may move a child out and release the rest, so each level holds the memory for itself.
struct Private {
    buffers: Vec<u64>,
    children: Vec<*mut Exported>,
    _held: Arc<Held>,
}

/// `ArrowDeviceArray`.
#[repr(C)]
pub struct DeviceArray {
    array: Exported,
    device_id: i64,
    device_type: i32,
    /// Null, since all work on the buffers has ended.
    sync_event: *const c_void,
    reserved: [i64; 3],
}

// SAFETY: it owns all that it points to on the host, and nothing there belongs to a thread.
unsafe impl Send for DeviceArray {}

impl DeviceArray {
    pub(super) fn new(array: &Array, held: &Arc<Held>) -> Self {
        Self {
            array: Exported::new(array, held),
            device_id: held.gpu as i64,
            device_type: DEVICE_CUDA,
            sync_event: std::ptr::null(),
            reserved: [0; 3],
        }
    }
}

impl Exported {
    fn new(array: &Array, held: &Arc<Held>) -> Self {
        let validity = array.validity.filter(|_| array.nulls > 0).map_or(0, |(address, _)| address);
        let validity = (array.data_type != DataType::Null).then_some(validity);
        let private = Box::new(Private {
            buffers: validity.into_iter().chain(array.buffers.iter().map(|(address, _)| *address)).collect(),
            children: array.children.iter().map(|child| Box::into_raw(Box::new(Self::new(child, held)))).collect(),
            _held: held.clone(),
        });
        Self {
            length: array.rows as i64,
            null_count: array.nulls as i64,
            offset: 0,
            buffer_count: private.buffers.len() as i64,
            child_count: private.children.len() as i64,
            buffers: private.buffers.as_ptr(),
            children: private.children.as_ptr(),
            dictionary: std::ptr::null(),
            release: Some(release),
            private_data: Box::into_raw(private),
        }
    }
}

unsafe extern "C" fn release(array: *mut Exported) {
    // SAFETY: the interface calls this once, for a live array of `Exported::new`, whose boxes are its own.
    unsafe {
        (*array).release = None;
        Box::from_raw((*array).private_data).children.iter().for_each(|&child| drop(Box::from_raw(child)));
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: it has been neither moved nor released.
            unsafe { release(self) }
        }
    }
}
