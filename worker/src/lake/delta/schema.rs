//! A Delta table's columns, and what its files call them.

use arrow::datatypes::{DataType, TimeUnit};
use pagescan_protocol::lake::LakeField;
use pagescan_protocol::names::alike;
use serde_json::Value as Json;

use super::actions::{Metadata, Protocol};
use crate::lake::fields;
use crate::{Error, Result};

pub struct Column {
    pub field: LakeField,
    /// Its name among a file's partition values and statistics.
    pub stored_name: String,
    pub is_partition: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mapping {
    None,
    Name,
    Id,
}

fn malformed(what: &str) -> Error {
    Error::damaged(format!("the Delta Lake table's schema lacks {what}"))
}

pub fn columns(metadata: &Metadata, protocol: &Protocol) -> Result<Vec<Column>> {
    if let Some(format) = metadata.format.as_ref().filter(|format| !alike(&format.provider, "parquet")) {
        return Err(Error::unsupported(format!(
            "the table's files are {}, and pagescan reads Parquet",
            format.provider
        )));
    }
    let mode = metadata.configuration.as_ref().and_then(|all| all.get("delta.columnMapping.mode")?.as_deref());
    let mapping = match mode.filter(|_| protocol.maps_columns()).map(str::to_lowercase).as_deref() {
        None | Some("none") => Mapping::None,
        Some("name") => Mapping::Name,
        Some("id") => Mapping::Id,
        Some(other) => return Err(Error::unsupported(format!("pagescan lacks the column mapping mode {other}"))),
    };
    let schema: Json = serde_json::from_str(metadata.schema_string.as_deref().unwrap_or_default())
        .map_err(|error| Error::damaged(format!("the Delta Lake table's schema cannot be parsed ({error})")))?;
    let partitions = metadata.partition_columns.as_deref().unwrap_or_default();
    let column = |json: &Json| {
        let (field, stored_name) = field(json, mapping)?;
        let is_partition = partitions.iter().any(|name| alike(name, field.field.name()));
        // The log's value counts, even if a file has the column too.
        let field = if is_partition { LakeField { id: None, names: Vec::new(), ..field } } else { field };
        Ok(Column { field: fields::column(field), stored_name, is_partition })
    };
    members(&schema)?.iter().map(column).collect()
}

fn members(structure: &Json) -> Result<&Vec<Json>> {
    structure["fields"].as_array().ok_or_else(|| malformed("a list of fields"))
}

/// With its physical name.
fn field(json: &Json, mapping: Mapping) -> Result<(LakeField, String)> {
    let name = json["name"].as_str().ok_or_else(|| malformed("a field's name"))?;
    let (mut field, about) = (typed(name, &json["type"], mapping)?, &json["metadata"]);
    let stored = if mapping == Mapping::None { Some(name) } else { about["delta.columnMapping.physicalName"].as_str() };
    let stored = stored.ok_or_else(|| malformed("a physical name").in_column(name))?.to_owned();
    if mapping == Mapping::Id {
        let id = about["delta.columnMapping.id"].as_i64().and_then(|id| id.try_into().ok());
        field.id = Some(id.ok_or_else(|| malformed("a field id").in_column(name))?);
    } else {
        field.names.push(stored.clone());
    }
    Ok((field, stored))
}

fn typed(name: &str, json: &Json, mapping: Mapping) -> Result<LakeField> {
    let within = |name: &str, key: &str| typed(name, &json[key], mapping);
    Ok(match json.as_str().or(json["type"].as_str()).ok_or_else(|| malformed("a type").in_column(name))? {
        "struct" => {
            let all = members(json)?.iter().map(|own| field(own, mapping).map(|(own, _)| own));
            fields::structure(name, all.collect::<Result<_>>()?)
        }
        "array" => fields::list(name, within("element", "elementType")?),
        "map" => fields::map(name, within("key", "keyType")?, within("value", "valueType")?),
        other => primitive(other).map_or_else(|| fields::unreadable(name, other), |own| fields::flat(name, own)),
    })
}

fn primitive(name: &str) -> Option<DataType> {
    Some(match name {
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "timestamp" => fields::timestamp(TimeUnit::Microsecond, true),
        "timestamp_ntz" => fields::timestamp(TimeUnit::Microsecond, false),
        "void" => DataType::Null,
        other => fields::primitive(other)?,
    })
}
