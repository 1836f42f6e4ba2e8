//! Batches in a GPU's memory, and their columns, as other libraries take them. No buffer is copied on the way.

mod arrow_array;
mod dlpack;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use arrow::ffi::FFI_ArrowSchema;
use pagescan_protocol::device::{self, Array};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use self::arrow_array::DeviceArray;
use crate::failure::guarded;
use crate::process::Own;

static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// From now on no batch's memory is given back, since the driver may be shutting down meanwhile.
#[pyfunction]
pub fn leave_gpu_memory() {
    IS_ENDING.store(true, Ordering::Relaxed);
}

/// What keeps a batch's buffers valid. Consumers may drop it on any thread, and without Python's lock.
struct Held {
    memory: Option<Own<Arc<dyn std::any::Any + Send + Sync>>>,
    gpu: usize,
}

impl Drop for Held {
    fn drop(&mut self) {
        std::mem::forget(self.memory.take_if(|_| IS_ENDING.load(Ordering::Relaxed)));
    }
}

/// A column, or a batch as a struct of its columns.
#[pyclass(frozen, module = "pagescan._native")]
pub struct OnDevice {
    field: FieldRef,
    array: Array,
    held: Arc<Held>,
    #[pyo3(get)]
    from_host: bool,
}

impl OnDevice {
    pub fn of(batch: device::DeviceBatch, schema: &SchemaRef) -> Self {
        let data_type = DataType::Struct(schema.fields().clone());
        let array = Array {
            data_type: data_type.clone(),
            rows: batch.rows,
            nulls: 0,
            list_length: None,
            validity: None,
            buffers: Vec::new(),
            children: batch.columns,
        };
        Self {
            field: Arc::new(Field::new("", data_type, false).with_metadata(schema.metadata().clone())),
            array,
            held: Arc::new(Held { memory: Some(Own::new(batch.memory)), gpu: batch.gpu }),
            from_host: batch.from_host,
        }
    }
}

#[pymethods]
impl OnDevice {
    #[getter]
    fn rows(&self) -> usize {
        self.array.rows
    }

    #[getter]
    fn nulls(&self) -> usize {
        self.array.nulls
    }

    #[getter]
    fn gpu(&self) -> usize {
        self.held.gpu
    }

    fn child(&self, python: Python<'_>, at: usize) -> PyResult<Self> {
        guarded(python, || {
            let fields = if let DataType::Struct(fields) = self.field.data_type() { &fields[..] } else { &[] };
            let (field, array) = fields.get(at).zip(self.array.children.get(at)).context("there is no such column")?;
            Ok(Self { field: field.clone(), array: array.clone(), held: self.held.clone(), from_host: self.from_host })
        })
    }

    fn __arrow_c_schema__<'py>(&self, python: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = guarded(python, || Ok(FFI_ArrowSchema::try_from(&*self.field)?))?;
        PyCapsule::new_with_value(python, schema, c"arrow_schema")
    }

    fn arrow_array<'py>(&self, python: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        PyCapsule::new_with_value(python, DeviceArray::new(&self.array, &self.held), c"arrow_device_array")
    }

    /// With `as_bytes`, booleans come as one dimension of bytes, with eight in each.
    fn tensor<'py>(&self, python: Python<'py>, is_versioned: bool, as_bytes: bool) -> PyResult<Bound<'py, PyAny>> {
        let tensor = guarded(python, || dlpack::Layout::of(self.field.name(), &self.array, as_bytes))?;
        tensor.into_capsule(python, self.held.clone(), is_versioned)
    }

    /// That of its tensor.
    fn shape(&self, python: Python<'_>) -> PyResult<Vec<i64>> {
        guarded(python, || Ok(dlpack::values_of(self.field.name(), &self.array)?.1))
    }
}
