//! Writes results in the chosen format, to standard output or to a file that appears only once it is whole.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, make_array};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use arrow::json::writer::JsonArray;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_options;
use arrow::{csv, json};
use clap::ValueEnum;
use pagescan_shared::ipc::with_layouts;
use pagescan_shared::types::plain_schema;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::TempPath;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Format, ResultArgs};
use crate::json::NonFiniteAsText;

/// Aligning needs all rows at hand, so a longer result is printed as several tables.
const TABLE_ROWS: usize = 10_000;

/// Whoever read standard output has closed it, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct ReaderLeft;

pub fn write_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::Error::from(error).context("cannot write the result"),
    }
}

/// With `--output`, Ctrl-C or SIGTERM must end `work` by way of an error, so that the unfinished file is removed.
pub async fn until_interrupted(args: &ResultArgs, work: impl Future<Output = Result<()>>) -> Result<()> {
    if args.output.is_none() {
        return work.await;
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

pub struct Output {
    format: Format,
    sink: BufWriter<Box<dyn Write>>,
    /// The file being written, and the name that it will get.
    unfinished: Option<(TempPath, PathBuf)>,
    results: usize,
}

impl Output {
    pub fn new(args: &ResultArgs) -> Result<Self> {
        let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
        let format = args.format.or_else(by_extension).unwrap_or(Format::Table);
        let (sink, unfinished): (Box<dyn Write>, _) = match &args.output {
            None => (Box::new(io::stdout()), None),
            Some(path) => create(path)
                .map(|(file, unfinished)| (Box::new(file) as _, unfinished))
                .with_context(|| format!("cannot write {}", path.display()))?,
        };
        Ok(Self { format, sink: BufWriter::new(sink), unfinished, results: 0 })
    }

    /// Starts a result. One without columns, as DDL gives, prints nothing.
    pub fn begin(&mut self, schema: &Schema) -> Result<Writer<'_>> {
        let schema = Arc::new(plain_schema(schema));
        self.results += usize::from(!schema.fields().is_empty());
        let encoder = match self.format {
            _ if schema.fields().is_empty() => Encoder::Nothing,
            Format::Table => Encoder::Table { waiting: Vec::new(), printed: false },
            Format::Csv => Encoder::Csv { header: true },
            _ if self.results > 1 => bail!("this format holds one result, and the statements give several"),
            Format::Json => {
                let builder = json::WriterBuilder::new()
                    .with_explicit_nulls(true)
                    .with_encoder_factory(Arc::new(NonFiniteAsText));
                Encoder::Json(builder.build(Vec::new()))
            }
            Format::Arrow => Encoder::Arrow(Box::new(StreamWriter::try_new(Vec::new(), &schema)?)),
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                Encoder::Parquet(Box::new(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?))
            }
        };
        Ok(Writer { schema, encoder, sink: &mut self.sink })
    }

    pub fn commit(self) -> Result<()> {
        let Some((unfinished, path)) = self.unfinished else { return Ok(()) };
        unfinished.persist(&path).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn create(path: &Path) -> io::Result<(File, Option<(TempPath, PathBuf)>)> {
    // A device or a pipe cannot be replaced, and a link's target is what the user means.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Ok((File::create(path)?, None));
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let (file, unfinished) =
        tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(&path))?.into_parts();
    Ok((file, Some((unfinished, path))))
}

/// Encoders write to memory, which keeps a failure to encode apart from a failure to write.
enum Encoder {
    Nothing,
    Table { waiting: Vec<RecordBatch>, printed: bool },
    Csv { header: bool },
    Json(json::Writer<Vec<u8>, JsonArray>),
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

pub struct Writer<'a> {
    schema: SchemaRef,
    encoder: Encoder,
    sink: &'a mut dyn Write,
}

impl Writer<'_> {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = with_layouts(batch, &self.schema)?;
        if matches!(self.encoder, Encoder::Table { .. } | Encoder::Csv { .. } | Encoder::Json(_)) {
            for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
                let advice =
                    || format!("column {} has a value with no text form; cast it, or use --format arrow", field.name());
                check_printable(array).with_context(advice)?;
            }
        }
        let bytes = match &mut self.encoder {
            Encoder::Nothing => Vec::new(),
            Encoder::Table { waiting, printed } => {
                waiting.push(batch);
                if waiting.iter().map(RecordBatch::num_rows).sum::<usize>() < TABLE_ROWS {
                    return Ok(());
                }
                *printed = true;
                table(&std::mem::take(waiting))?
            }
            Encoder::Csv { header } => {
                let mut writer = csv::WriterBuilder::new().with_header(std::mem::take(header)).build(Vec::new());
                writer.write(&nested_as_text(&batch)?)?;
                writer.into_inner()
            }
            Encoder::Json(writer) => writer.write(&batch).map(|()| std::mem::take(writer.get_mut()))?,
            Encoder::Arrow(writer) => writer.write(&batch).map(|()| std::mem::take(writer.get_mut()))?,
            Encoder::Parquet(writer) => writer.write(&batch).map(|()| std::mem::take(writer.inner_mut()))?,
        };
        self.sink.write_all(&bytes).map_err(write_error)
    }

    pub fn finish(mut self) -> Result<()> {
        if let Encoder::Table { printed: false, .. } | Encoder::Csv { header: true } = self.encoder {
            self.write(&RecordBatch::new_empty(self.schema.clone()))?;
        }
        let bytes = match self.encoder {
            Encoder::Table { waiting, .. } if !waiting.is_empty() => table(&waiting)?,
            Encoder::Nothing | Encoder::Table { .. } | Encoder::Csv { .. } => Vec::new(),
            Encoder::Json(mut writer) => writer.finish().map(|()| [writer.into_inner(), b"\n".to_vec()].concat())?,
            Encoder::Arrow(writer) => writer.into_inner()?,
            Encoder::Parquet(writer) => writer.into_inner()?,
        };
        self.sink.write_all(&bytes).and_then(|()| self.sink.flush()).map_err(write_error)
    }
}

fn table(batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let text = pretty_format_batches_with_options(batches, &FormatOptions::new().with_null("NULL"))?;
    Ok(format!("{text}\n").into_bytes())
}

/// Arrow's text writers would put an error's text in the cell of a date that the calendar does not reach.
fn check_printable(array: &ArrayRef) -> Result<()> {
    let data = array.to_data();
    if array.data_type().is_temporal()
        && array.null_count() < array.len()
        && !matches!(array.data_type(), DataType::Interval(_))
    {
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
        for descending in [false, true] {
            let extreme = sort_to_indices(array, Some(SortOptions { descending, nulls_first: false }), Some(1))?;
            formatter.value(extreme.value(0) as usize).try_to_string()?;
        }
    }
    data.child_data().iter().try_for_each(|child| check_printable(&make_array(child.clone())))
}

/// CSV has no lists or structs.
fn nested_as_text(batch: &RecordBatch) -> Result<RecordBatch> {
    let as_text = |array: &ArrayRef| -> Result<ArrayRef> {
        if !array.data_type().is_nested() {
            return Ok(array.clone());
        }
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))?;
        let cell = |row| array.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
        Ok(Arc::new((0..array.len()).map(cell).collect::<Result<StringArray, _>>()?))
    };
    let columns = batch.columns().iter().map(as_text).collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter(batch.schema_ref().fields().iter().map(|field| field.name()).zip(columns))?)
}
