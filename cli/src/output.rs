//! Writes results in the chosen format, to standard output or to a file that appears only once it is whole.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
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
use arrow::{csv, json};
use clap::ValueEnum;
use pagescan_shared::ipc::with_layouts;
use pagescan_shared::types::plain_schema;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::TempPath;

use crate::args::{Format, ResultArgs};
use crate::json::NonFiniteAsText;
use crate::progress::Progress;
use crate::table::{Room, Table};
use crate::terminal::escaped_lines;

const ROWS_ON_A_TERMINAL: usize = 40;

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

/// Writes a whole list to standard output.
pub fn print(batch: &RecordBatch, format: Format) -> Result<()> {
    let mut output = Output::new(&ResultArgs { format: Some(format), max_rows: Some(0), ..ResultArgs::default() })?;
    let progress = Progress::start(true);
    let mut writer = output.begin(&batch.schema(), &progress)?;
    writer.write(batch)?;
    writer.finish()
}

struct Sink {
    file: BufWriter<File>,
    is_terminal: bool,
    /// If not, what it gets may well appear where the progress bar is.
    is_file: bool,
}

impl Sink {
    fn write(&mut self, bytes: &[u8], progress: &Progress) -> Result<()> {
        if !self.is_file && !bytes.is_empty() {
            progress.end();
        }
        let written = match self.is_terminal {
            true => self.file.write_all(escaped_lines(&String::from_utf8_lossy(bytes), "\n").as_bytes()),
            false => self.file.write_all(bytes),
        };
        written.map_err(write_error)
    }
}

pub struct Output {
    format: Format,
    room: Room,
    sink: Sink,
    /// The file being written, and the name that it will get.
    unfinished: Option<(TempPath, PathBuf)>,
    results: usize,
}

impl Output {
    pub fn new(args: &ResultArgs) -> Result<Self> {
        let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
        let format = args.format.or_else(by_extension).unwrap_or(Format::Table);
        // Opened by name, it would lose what `>>` keeps.
        let (file, unfinished) = match args.output.as_ref().filter(|path| *path != Path::new("/dev/stdout")) {
            None => (File::from(io::stdout().as_fd().try_clone_to_owned().map_err(write_error)?), None),
            Some(path) => create(path).with_context(|| format!("cannot write {}", path.display()))?,
        };
        let (is_terminal, is_file) = (file.is_terminal(), file.metadata().is_ok_and(|file| file.is_file()));
        if is_terminal && matches!(format, Format::Arrow | Format::Parquet) {
            bail!("a terminal cannot show this format; give --output FILE, or a pipe");
        }
        let room = Room {
            width: is_terminal.then(|| console::Term::stdout().size().1.into()),
            rows: args.max_rows.or(is_terminal.then_some(ROWS_ON_A_TERMINAL)).filter(|&rows| rows > 0),
        };
        Ok(Self {
            format,
            room,
            sink: Sink { file: BufWriter::new(file), is_terminal, is_file },
            unfinished,
            results: 0,
        })
    }

    /// Starts a result. One without columns, as DDL gives, prints nothing.
    pub fn begin<'a>(&'a mut self, schema: &Schema, progress: &'a Progress) -> Result<Writer<'a>> {
        let schema = Arc::new(plain_schema(schema));
        self.results += usize::from(!schema.fields().is_empty());
        let encoder = match self.format {
            _ if schema.fields().is_empty() => Encoder::Nothing,
            Format::Table => Encoder::Table(Table::new(schema.clone(), self.room)),
            Format::Csv => Encoder::Csv { header: true },
            _ if self.results > 1 => bail!("this format holds one result, and the statements give several"),
            Format::Json => {
                let mut names = HashSet::new();
                if let Some(field) = schema.fields().iter().find(|field| !names.insert(field.name())) {
                    bail!("two columns are named {}, and JSON would keep one; rename the other with AS", field.name());
                }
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
        Ok(Writer { schema, encoder, sink: &mut self.sink, progress })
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
    Table(Table),
    Csv { header: bool },
    Json(json::Writer<Vec<u8>, JsonArray>),
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

pub struct Writer<'a> {
    schema: SchemaRef,
    encoder: Encoder,
    sink: &'a mut Sink,
    progress: &'a Progress,
}

impl Writer<'_> {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = with_layouts(batch, &self.schema)?;
        if matches!(self.encoder, Encoder::Table(_) | Encoder::Csv { .. } | Encoder::Json(_)) {
            for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
                let advice =
                    || format!("column {} has a value with no text form; cast it, or use --format arrow", field.name());
                check_printable(array).with_context(advice)?;
            }
        }
        let bytes = match &mut self.encoder {
            Encoder::Nothing => Vec::new(),
            Encoder::Table(table) => table.push(&batch)?.into_bytes(),
            Encoder::Csv { header } => {
                let mut writer = csv::WriterBuilder::new().with_header(std::mem::take(header)).build(Vec::new());
                writer.write(&nested_as_text(&batch)?)?;
                writer.into_inner()
            }
            Encoder::Json(writer) => writer.write(&batch).map(|()| std::mem::take(writer.get_mut()))?,
            Encoder::Arrow(writer) => writer.write(&batch).map(|()| std::mem::take(writer.get_mut()))?,
            Encoder::Parquet(writer) => writer.write(&batch).map(|()| std::mem::take(writer.inner_mut()))?,
        };
        self.sink.write(&bytes, self.progress)
    }

    pub fn finish(mut self) -> Result<()> {
        if let Encoder::Csv { header: true } = self.encoder {
            self.write(&RecordBatch::new_empty(self.schema.clone()))?;
        }
        let bytes = match self.encoder {
            Encoder::Table(table) => table.finish().into_bytes(),
            Encoder::Nothing | Encoder::Csv { .. } => Vec::new(),
            Encoder::Json(mut writer) => writer.finish().map(|()| [writer.into_inner(), b"\n".to_vec()].concat())?,
            Encoder::Arrow(writer) => writer.into_inner()?,
            Encoder::Parquet(writer) => writer.into_inner()?,
        };
        self.sink.write(&bytes, self.progress)?;
        self.sink.file.flush().map_err(write_error)
    }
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
