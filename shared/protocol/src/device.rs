//! Results that stay in a GPU's memory, for a client in the worker's own process.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use pagescan_error::Error;
use pagescan_format::types::{list_item, plain_type, table_type};

/// An address on a GPU, and the bytes that lie there.
pub type Region = (u64, usize);

/// An array in Arrow's layout. It starts at the start of its buffers, and so do its offsets.
#[derive(Debug, Clone)]
pub struct Array {
    /// As [`device_type`] gives it.
    pub data_type: DataType,
    pub rows: usize,
    pub nulls: usize,
    /// For lists that all have one length, that length.
    pub list_length: Option<usize>,
    pub validity: Option<Region>,
    /// The others, in Arrow's order.
    pub buffers: Vec<Region>,
    pub children: Vec<Array>,
}

/// Rows in a GPU's memory, on which all work has ended.
#[derive(Debug, Clone)]
pub struct DeviceBatch {
    pub rows: usize,
    pub columns: Vec<Array>,
    /// The CUDA ordinal.
    pub gpu: usize,
    /// Whether the rows were copied from the host's memory.
    pub from_host: bool,
    /// The buffers are valid while this lives, whatever has become of their worker.
    pub memory: Arc<dyn Any + Send + Sync>,
}

/// Some of a result's rows, wherever they were made.
#[derive(Debug, Clone)]
pub enum Placed {
    Host(RecordBatch),
    Device(DeviceBatch),
}

impl Placed {
    pub fn rows(&self) -> usize {
        match self {
            Placed::Host(batch) => batch.num_rows(),
            Placed::Device(batch) => batch.rows,
        }
    }
}

/// For rows on a GPU that reach a client which did not ask for that.
pub fn unasked() -> Error {
    Error::internal("a result has stayed on the GPU unasked")
}

/// The type that values have on a GPU. Every library there reads plain lists and text, and cuDF reads no other kind.
pub fn device_type(data_type: &DataType) -> DataType {
    match plain_type(&table_type(data_type)) {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(device_field).collect()),
        DataType::Map(entries, sorted) => DataType::Map(device_field(&entries), sorted),
        other => list_item(&other).map(device_field).map_or(other, DataType::List),
    }
}

/// An extension type, such as that of tensors, holds only for the layout that it came with.
fn device_field(field: &FieldRef) -> FieldRef {
    let mut own = Field::clone(field).with_data_type(device_type(field.data_type()));
    if *own.data_type() != plain_type(field.data_type()) {
        own.metadata_mut().retain(|key, _| ![EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY].contains(&&**key));
    }
    Arc::new(own)
}

pub fn device_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(device_field);
    Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()))
}

impl Array {
    /// Itself and all that it holds, outside first.
    pub fn all(&self) -> Vec<&Array> {
        std::iter::once(self).chain(self.children.iter().flat_map(Array::all)).collect()
    }

    /// In the same order.
    pub fn change_all(&mut self, change: &mut dyn FnMut(&mut Array)) {
        change(self);
        self.children.iter_mut().for_each(|child| child.change_all(change));
    }

    /// Its own, without its children's.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        self.validity.iter().chain(&self.buffers).copied()
    }
}

impl DeviceBatch {
    pub fn bytes(&self) -> usize {
        self.columns.iter().flat_map(Array::all).flat_map(Array::regions).map(|(_, bytes)| bytes).sum()
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        let columns = columns.iter().map(|&at| self.columns[at].clone()).collect();
        Self { columns, memory: self.memory.clone(), ..*self }
    }
}
