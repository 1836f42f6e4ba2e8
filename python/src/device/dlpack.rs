//! A column of numbers as a DLPack tensor, in version 1 or in the form before versions.

use std::ffi::CStr;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::datatypes::DataType;
use pagescan_protocol::device::Array;
use pyo3::ffi;
use pyo3::prelude::*;

use super::Held;

const DEVICE_CUDA: i32 = 2;
const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

struct Private {
    shape: Vec<i64>,
    strides: Vec<i64>,
    _held: Arc<Held>,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    private: Box<Private>,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    private: Box<Private>,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed {
    /// A consumer renames the capsule when it takes the tensor over.
    const CAPSULE: &CStr;
}

impl Managed for Unversioned {
    const CAPSULE: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const CAPSULE: &CStr = c"dltensor_versioned";
}

unsafe extern "C" fn delete<T>(managed: *mut T) {
    // SAFETY: DLPack calls this once, with the box that `capsule` has leaked.
    drop(unsafe { Box::from_raw(managed) });
}

unsafe extern "C" fn delete_unless_taken<T: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this for a live capsule, which under its first name still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, T::CAPSULE.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, T::CAPSULE.as_ptr()).cast::<T>());
        }
    }
}

fn capsule<T: Managed>(python: Python<'_>, managed: T) -> PyResult<Bound<'_, PyAny>> {
    let pointer = Box::into_raw(Box::new(managed)).cast();
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        let capsule = ffi::PyCapsule_New(pointer, T::CAPSULE.as_ptr(), Some(delete_unless_taken::<T>));
        Bound::from_owned_ptr_or_err(python, capsule)
    }
}

/// The values within any lists, and their shape, in which each list adds a dimension.
pub fn values_of<'a>(name: &str, mut array: &'a Array) -> Result<(&'a Array, Vec<i64>)> {
    let mut shape = vec![array.rows as i64];
    loop {
        ensure!(array.nulls == 0, "the column {name} has nulls, which no tensor holds");
        match (&array.data_type, array.list_length) {
            (DataType::List(_), Some(length)) => shape.push(length as i64),
            (DataType::List(_), None) => {
                bail!("the lists of the column {name} differ in length, so they make no tensor")
            }
            _ => return Ok((array, shape)),
        }
        array = &array.children[0];
    }
}

pub struct Layout {
    address: u64,
    shape: Vec<i64>,
    code: u8,
    bits: u8,
}

impl Layout {
    pub fn of(name: &str, column: &Array, as_bytes: bool) -> Result<Self> {
        let (values, shape) = values_of(name, column)?;
        let (code, shape) = match &values.data_type {
            own if own.is_signed_integer() => (SIGNED, shape),
            own if own.is_unsigned_integer() => (UNSIGNED, shape),
            own if own.is_floating() => (FLOAT, shape),
            DataType::Boolean if as_bytes => (UNSIGNED, vec![(shape.iter().product::<i64>() + 7) / 8]),
            other => bail!("the column {name} has values of type {other}, which no tensor holds; cast it to a number"),
        };
        let bits = 8 * values.data_type.primitive_width().unwrap_or(1) as u8;
        Ok(Self { address: values.buffers[0].0, shape, code, bits })
    }

    pub(super) fn into_capsule(
        self,
        python: Python<'_>,
        held: Arc<Held>,
        is_versioned: bool,
    ) -> PyResult<Bound<'_, PyAny>> {
        let Self { address, shape, code, bits } = self;
        let (strides, gpu) = ((1..=shape.len()).map(|at| shape[at..].iter().product()).collect(), held.gpu as i32);
        let private = Box::new(Private { shape, strides, _held: held });
        let tensor = Tensor {
            data: address,
            device: [DEVICE_CUDA, gpu],
            dimensions: private.shape.len() as i32,
            code,
            bits,
            lanes: 1,
            shape: private.shape.as_ptr(),
            strides: private.strides.as_ptr(),
            byte_offset: 0,
        };
        match is_versioned {
            true => capsule(python, Versioned { version: [1, 0], private, deleter: delete, flags: 0, tensor }),
            false => capsule(python, Unversioned { tensor, private, deleter: delete }),
        }
    }
}
