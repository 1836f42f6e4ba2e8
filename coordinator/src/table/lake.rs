//! A Delta Lake or Iceberg table. Its log gives the columns, and each file is matched with them by ids or by names.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use pagescan_error::{Error, Result};
use pagescan_format::footer::Footer;
use pagescan_format::rows::RowRanges;
use pagescan_format::types::{list_item, plain_type};
use pagescan_protocol::lake::{Lake, LakeField, LakeFile, field_id};
use pagescan_protocol::names::{Spellings, alike};

use super::declared::converts;
use super::file::TableFile;
use super::unify::map_pair;
use crate::cluster::ListedFile;

#[derive(Debug)]
pub struct LakeTable {
    pub lake: Lake,
    pub schema: SchemaRef,
    /// The columns that no query can use, and why.
    pub faults: HashMap<String, Error>,
    /// The state of the workers' logs when it was read.
    pub(super) log_stamps: Vec<u64>,
}

impl LakeTable {
    pub(super) fn new(lake: Lake, log_stamps: Vec<u64>) -> Self {
        let fault = |column: &LakeField| {
            let message =
                format!("pagescan cannot read the type {}; leave the column out", column.unreadable.as_ref()?);
            Some((column.field.name().clone(), Error::unsupported(message).in_column(column.field.name())))
        };
        let schema = Arc::new(Schema::new(Fields::from_iter(lake.columns.iter().map(|column| column.field.clone()))));
        Self { faults: lake.columns.iter().filter_map(fault).collect(), schema, lake, log_stamps }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.lake.files.iter().map(LakeFile::memory_bytes).sum()
    }

    /// A column that the file holds in a way that cannot be read joins the `faults`.
    pub(super) fn file(
        &self,
        logged: &LakeFile,
        listed: ListedFile,
        footer: Arc<Footer>,
        faults: &mut HashMap<String, Error>,
    ) -> Result<TableFile> {
        let rows = footer.row_groups().map(|id| footer.rows(id)).fold(0, u64::saturating_add);
        if let Some(stated) = logged.rows.filter(|&stated| stated != rows) {
            return Err(Error::damaged(format!("the file has {rows} rows, and the table's log says {stated}")));
        }
        let (stored, columns) = (footer.fields_with_ids()?, &self.lake.columns);
        let needs_ids = columns.iter().any(|own| own.id.is_some()) && columns.iter().all(|own| own.names.is_empty());
        if needs_ids && stored.iter().all(|own| field_id(own).is_none()) {
            return Err(Error::unsupported("the file's columns have no field ids, and the table has no name mapping"));
        }
        let (mut spellings, mut partition) = (Spellings::default(), Vec::new());
        for (at, column) in columns.iter().enumerate().filter(|(_, column)| column.unreadable.is_none()) {
            let name = column.field.name();
            match note_field(column, &stored, &mut Vec::new(), &footer, &mut spellings) {
                Ok(true) => {}
                Ok(false) => partition.extend(logged.constant(at, column).map(|value| (name.clone(), value.clone()))),
                Err(fault) => _ = faults.entry(name.clone()).or_insert(fault.in_file(&logged.path).in_column(name)),
            }
        }
        let live = live_rows(&footer, &logged.deleted)?;
        Ok(TableFile { listed, footer, first_ordinal: 0, partition, spellings, live })
    }
}

/// Notes what the file calls a field and those within it. Returns whether it has the field.
fn note_field(
    wanted: &LakeField,
    stored: &Fields,
    path: &mut Vec<String>,
    footer: &Footer,
    spellings: &mut Spellings,
) -> Result<bool> {
    let (name, found) = (wanted.field.name(), wanted.find_in(stored).map(|at| &stored[at]));
    path.push(name.clone());
    // A dropped field may have had the name of one that the file lacks, so that one gets a name which finds nothing.
    let mut spelt = found.map_or(name, |own| own.name()).clone();
    while found.is_none() && stored.iter().any(|own| alike(own.name(), &spelt)) {
        spelt.push('_');
    }
    spellings.set(path, &spelt);
    match found {
        Some(own) => {
            footer.column(own.name()).filter(|_| path.len() == 1).map_or(Ok(()), |own| own.check_readable())?;
            note_within(wanted, own, path, footer, spellings)?;
        }
        None if wanted.default.is_some() && path.len() > 1 => {
            return Err(Error::unsupported(format!("pagescan cannot fill in the default of the nested field {name}")));
        }
        None => {}
    }
    path.pop();
    Ok(found.is_some())
}

fn note_within(
    wanted: &LakeField,
    stored: &Field,
    path: &mut Vec<String>,
    footer: &Footer,
    spellings: &mut Spellings,
) -> Result<()> {
    let (from, to) = (stored.data_type(), wanted.field.data_type());
    match (from, to, wanted.children.as_slice(), list_item(from), map_pair(from)) {
        (DataType::Struct(stored), DataType::Struct(_), fields, ..) => {
            fields.iter().try_for_each(|field| note_field(field, stored, path, footer, spellings).map(drop))
        }
        (_, DataType::List(_), [item], Some(own), _) => note_within(item, own, path, footer, spellings),
        (_, DataType::Map(..), sides, _, Some(pair)) => sides.iter().zip(pair).try_for_each(|(side, own)| {
            path.push(side.field.name().clone());
            note_within(side, own, path, footer, spellings).map(|()| _ = path.pop())
        }),
        _ if converts(from, to) => Ok(()),
        _ => {
            let [from, to] = [from, to].map(plain_type);
            Err(Error::invalid(format!("it is {from} here, which cannot become the table's {to}")))
        }
    }
}

/// For each row group, the rows that are not deleted. Empty if none is deleted.
fn live_rows(footer: &Footer, deleted: &RowRanges) -> Result<Vec<RowRanges>> {
    let (mut groups, mut first) = (Vec::new(), 0_u64);
    for rows in footer.row_groups().filter(|_| !deleted.is_empty()).map(|id| footer.rows(id)) {
        let (mut live, mut next, end) = (RowRanges::default(), 0, first.saturating_add(rows));
        for gone in deleted.within(first..end).ranges() {
            live.push(next..gone.start - first);
            next = gone.end - first;
        }
        live.push(next..rows);
        groups.push(live);
        first = end;
    }
    match deleted.span().end {
        end if end > first => Err(Error::damaged(format!("the table deletes row {} of this file's {first}", end - 1))),
        _ => Ok(groups),
    }
}
