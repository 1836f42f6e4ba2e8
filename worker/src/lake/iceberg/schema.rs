//! An Iceberg table's columns. Files are matched with them by field ids or, if they have none, by the name mapping.

use std::collections::HashMap;

use arrow::datatypes::{DataType, TimeUnit};
use pagescan_protocol::lake::LakeField;
use serde_json::Value as Json;

use super::values;
use crate::lake::fields;
use crate::{Error, Result};

/// For each field id, the names that files without ids may have for it.
pub type NameMapping = HashMap<i64, Vec<String>>;

fn malformed(what: &str) -> Error {
    Error::damaged(format!("the Iceberg table's schema lacks {what}"))
}

pub fn name_mapping(json: &str) -> Result<NameMapping> {
    let mut open: Vec<Json> = serde_json::from_str(json)
        .map_err(|error| Error::damaged(format!("the Iceberg table's name mapping cannot be parsed ({error})")))?;
    let mut mapping = NameMapping::new();
    while let Some(field) = open.pop() {
        let names = field["names"].as_array().into_iter().flatten().filter_map(Json::as_str).map(str::to_owned);
        mapping.extend(field["field-id"].as_i64().map(|id| (id, names.collect())));
        open.extend(field["fields"].as_array().into_iter().flatten().cloned());
    }
    Ok(mapping)
}

pub fn columns(schema: &Json, mapping: &NameMapping) -> Result<Vec<LakeField>> {
    Ok(members(schema, mapping)?.into_iter().map(fields::column).collect())
}

fn members(structure: &Json, mapping: &NameMapping) -> Result<Vec<LakeField>> {
    let all = structure["fields"].as_array().ok_or_else(|| malformed("a list of fields"))?;
    all.iter().map(|own| field(own, mapping)).collect()
}

fn field(json: &Json, mapping: &NameMapping) -> Result<LakeField> {
    let name = json["name"].as_str().ok_or_else(|| malformed("a field's name"))?;
    let id = json["id"].as_i64().and_then(|id| i32::try_from(id).ok());
    let id = id.ok_or_else(|| malformed("a field id").in_column(name))?;
    let (mut field, stated) = (typed(name, &json["type"], mapping)?, &json["initial-default"]);
    if !stated.is_null() && field.unreadable.is_none() {
        field = match values::default(stated, field.field.data_type()) {
            Some(default) => LakeField { default: Some(default), ..field },
            None => fields::unreadable(name, &format!("{} with the default {stated}", field.field.data_type())),
        };
    }
    Ok(LakeField { id: Some(id), names: mapping.get(&id.into()).cloned().unwrap_or_default(), ..field })
}

fn typed(name: &str, json: &Json, mapping: &NameMapping) -> Result<LakeField> {
    let within = |key: &str| typed(key, &json[key], mapping);
    Ok(match json.as_str().or(json["type"].as_str()).ok_or_else(|| malformed("a type").in_column(name))? {
        "struct" => fields::structure(name, members(json, mapping)?),
        "list" => fields::list(name, within("element")?),
        "map" => fields::map(name, within("key")?, within("value")?),
        "uuid" => values::uuid_field(name),
        other => primitive(other).map_or_else(|| fields::unreadable(name, other), |own| fields::flat(name, own)),
    })
}

fn primitive(name: &str) -> Option<DataType> {
    Some(match name {
        "int" => DataType::Int32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" | "timestamptz" => fields::timestamp(TimeUnit::Microsecond, name == "timestamptz"),
        "timestamp_ns" | "timestamptz_ns" => fields::timestamp(TimeUnit::Nanosecond, name == "timestamptz_ns"),
        "unknown" => DataType::Null,
        _ => match name.strip_prefix("fixed[") {
            Some(length) => DataType::FixedSizeBinary(length.strip_suffix(']')?.parse().ok().filter(|&own| own > 0)?),
            None => fields::primitive(name)?,
        },
    })
}
