//! Arrow data to and from Python, through the capsules of Arrow's C interface. No buffer is copied on the way.

use arrow::array::{Array, RecordBatch, RecordBatchReader, StructArray};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use pagescan_coordinator::{Frame, check_names};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::failure::guarded;

/// A frame, or the values of a statement's parameters.
#[pyclass(frozen, module = "pagescan._native")]
pub struct Rows(pub Frame);

#[pymethods]
impl Rows {
    /// Takes the stream out of what `__arrow_c_stream__` gives, and reads it to its end.
    #[new]
    fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of that name holds a stream, which a consumer may move out of it.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
        guarded(capsule.py(), move || {
            let reader = ArrowArrayStreamReader::try_new(stream)?;
            let schema = reader.schema();
            check_names(schema.fields())?;
            Ok(Self(Frame::new(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?))
        })
    }
}

#[pyclass(frozen, module = "pagescan._native")]
pub struct Batch(pub RecordBatch);

#[pymethods]
impl Batch {
    /// The protocol lets a producer pass over the schema that is asked for.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        python: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let (schema, array) = guarded(python, || {
            let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).to_data());
            Ok((FFI_ArrowSchema::try_from(&**self.0.schema_ref())?, array))
        })?;
        Ok((
            PyCapsule::new_with_value(python, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(python, array, c"arrow_array")?,
        ))
    }
}
