//! The list of columns in `CREATE EXTERNAL TABLE`, which takes the place of the types that the files add up to.

use std::collections::HashMap;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::CreateExternalTable;
use pagescan_cluster::registry::{DeclaredColumn, Definition};
use pagescan_error::{Error, Result};
use pagescan_format::footer::FileColumn;
use pagescan_format::types::{as_uuid, is_uuid, list_item, plain_type, table_type};
use pagescan_protocol::names::{alike, counterpart, folded};

use super::file::TableFile;
use super::schema::{self, Column, Stored};
use super::spellings::Gathered;
use super::unify::map_pair;

/// How etcd keeps this type, which to Arrow is only a mark on sixteen bytes.
const UUID: &str = "uuid";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Declared {
    pub fields: Fields,
    /// Whether the table has no other columns. It has where only partitions are listed.
    pub is_whole: bool,
}

/// The names after `PARTITIONED BY`, which the engine leaves in their quotes.
pub fn partition_names(command: &CreateExternalTable) -> impl Iterator<Item = &str> {
    command.table_partition_cols.iter().map(|name| name.trim_matches(['"', '`']))
}

fn uuid_field(name: &str) -> Field {
    as_uuid(Field::new(name, DataType::FixedSizeBinary(16), true))
}

impl Declared {
    pub fn of(command: &CreateExternalTable) -> Result<Self> {
        let fields = command.schema.fields();
        if !command.order_exprs.is_empty() || !command.options.is_empty() || command.unbounded {
            return Err(Error::unsupported(
                "a table's files say how to read them; leave out WITH ORDER, OPTIONS and UNBOUNDED",
            ));
        }
        if !command.constraints.is_empty()
            || !command.column_defaults.is_empty()
            || fields.iter().any(|field| !field.is_nullable())
        {
            return Err(Error::unsupported(
                "nothing holds the files to a constraint; leave out NOT NULL, DEFAULT and keys",
            ));
        }
        let is_partition = |field: &Field| partition_names(command).any(|name| alike(name, field.name()));
        let typed = fields.iter().map(|field| match is_uuid(field) {
            true => uuid_field(field.name()),
            false => Field::new(field.name(), table_type(field.data_type()), true),
        });
        Ok(Self { fields: typed.collect(), is_whole: !fields.iter().all(|field| is_partition(field)) })
    }

    pub fn from_stored(columns: &[DeclaredColumn], is_whole: bool) -> Result<Self> {
        let field =
            |column: &DeclaredColumn| match column.data_type.parse() {
                _ if column.data_type == UUID => Ok(uuid_field(&column.name)),
                Ok(data_type) => Ok(Field::new(&column.name, data_type, true)),
                Err(_) => Err(Error::unsupported(format!("etcd cannot keep the type {}", column.data_type))
                    .in_column(&column.name)),
            };
        Ok(Self { fields: columns.iter().map(field).collect::<Result<_>>()?, is_whole })
    }

    /// It is known to open again.
    pub fn to_stored(&self, location: &str) -> Result<Definition> {
        if self.fields.is_empty() {
            return Ok(Definition::Parquet { location: location.to_owned() });
        }
        let column = |field: &Field| DeclaredColumn {
            name: field.name().clone(),
            data_type: if is_uuid(field) { UUID.to_owned() } else { field.data_type().to_string() },
        };
        let columns = Vec::from_iter(self.fields.iter().map(|field| column(field)));
        Self::from_stored(&columns, self.is_whole)?;
        Ok(Definition::TypedParquet { location: location.to_owned(), columns, whole: self.is_whole })
    }

    /// The table's columns, but for those that only folders give and that are not listed.
    pub fn columns<'a>(&self, files: &'a [TableFile]) -> Vec<Column<'a>> {
        let mut listed = HashMap::<String, (usize, Vec<Gathered<'a, &FileColumn>>)>::new();
        for field in &self.fields {
            listed.entry(folded(field.name()).collect()).or_default().0 += 1;
        }
        let mut columns = Vec::new();
        for gathered in schema::by_name(files) {
            match listed.get_mut(&String::from_iter(folded(gathered.name))) {
                Some((_, alike)) => alike.push(gathered),
                None if self.is_whole => {}
                None => columns.push(schema::infer(files, gathered)),
            }
        }
        for field in &self.fields {
            let (spellings, alike) = &listed[&String::from_iter(folded(field.name()))];
            let is_sole = *spellings == 1 && alike.len() == 1;
            let members = alike.iter().flat_map(|gathered| gathered.members.iter().copied());
            let stored = Vec::from_iter(members.filter(|(_, own)| is_sole || own.field.name() == field.name()));
            let fault = match alike.as_slice() {
                [one, other, ..] if stored.is_empty() => {
                    let message =
                        format!("the files have both {} and {}; list one in double quotes", one.name, other.name);
                    Some(Error::invalid(message).in_column(field.name()))
                }
                _ => check(files, field, &stored).err(),
            };
            let are_uuids = *field.data_type() == DataType::FixedSizeBinary(16)
                && stored.iter().any(|(_, own)| is_uuid(&own.field));
            let field = field.as_ref().clone();
            columns.push(Column { field: if are_uuids { as_uuid(field) } else { field }, stored, fault });
        }
        columns
    }
}

fn check(files: &[TableFile], field: &Field, stored: &[Stored<'_>]) -> Result<()> {
    schema::check_readable(files, stored)?;
    let is_unfit = |(at, own): &&Stored<'_>| {
        !converts(own.field.data_type(), field.data_type())
            && !converts(schema::without_guesses(&files[*at].footer, own).data_type(), field.data_type())
    };
    let Some((at, own)) = stored.iter().find(is_unfit) else { return Ok(()) };
    let [from, to] = [&own.field, field].map(|field| plain_type(field.data_type()));
    let message = format!("it is {from} here, which cannot become the table's {to}");
    Err(Error::invalid(message).in_file(files[*at].path()).in_column(field.name()))
}

/// Whether a worker can try. It refuses a value that does not fit.
pub(super) fn converts(from: &DataType, to: &DataType) -> bool {
    let fields = |from: &Field, to: &Field| converts(from.data_type(), to.data_type());
    if let Some((from, to)) = list_item(from).zip(list_item(to)) {
        return fields(from, to);
    }
    if let Some((from, to)) = map_pair(from).zip(map_pair(to)) {
        return fields(from[0], to[0]) && fields(from[1], to[1]);
    }
    match (from, to) {
        (DataType::Null, _) => true,
        (DataType::FixedSizeBinary(16), text) | (text, DataType::FixedSizeBinary(16)) if text.is_string() => true,
        (DataType::Struct(stored), DataType::Struct(wanted)) => {
            wanted.iter().all(|own| counterpart(own.name(), wanted, stored).is_none_or(|at| fields(&stored[at], own)))
        }
        // A number has no unit of time, and files may differ in theirs.
        _ if (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric()) => false,
        (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => false,
        _ => !from.is_nested() && !to.is_nested() && can_cast_types(from, to),
    }
}
