//! A first walk over a footer. The `parquet` crate allocates by the counts that it reads, and recurses as deep as
//! the schema goes, so it is given only footers whose counts are true.

use crate::thrift::{Fault, Parsed, Reader, Wire};
use crate::{Error, Result, limits};

const SCHEMA: i64 = 2;
const ENCRYPTION_ALGORITHM: i64 = 8;
const CHILD_COUNT: i64 = 5;

pub fn check(footer: &[u8]) -> Result<()> {
    let (mut depth, mut encrypted) = (0, false);
    let walked = Reader::new(footer).fields(|reader, id, wire| {
        encrypted |= id == ENCRYPTION_ALGORITHM && wire == Wire::Struct;
        match (id, wire) {
            (SCHEMA, Wire::List) => depth = depth.max(schema_depth(reader)?),
            _ => reader.skip(wire)?,
        }
        Ok(())
    });
    walked.map_err(|fault| match fault {
        Fault::Truncated => Error::damaged("the footer cannot be parsed (it is cut short)"),
        Fault::Malformed(why) => Error::damaged(format!("the footer cannot be parsed (it has {why})")),
    })?;
    if encrypted {
        return Err(encryption_refusal());
    }
    limits::check("the schema's depth", depth, limits::SCHEMA_DEPTH)
}

pub fn encryption_refusal() -> Error {
    Error::unsupported("the file is encrypted, and pagescan reads only plain files")
}

/// The schema is a tree in depth-first order.
fn schema_depth(reader: &mut Reader<'_>) -> Parsed<u64> {
    let (mut children_left, mut deepest) = (Vec::<u32>::new(), 0);
    reader.list(|reader| {
        let mut children = 0;
        reader.fields(|reader, id, wire| match (id, wire) {
            (CHILD_COUNT, Wire::Int) => reader.count().map(|count| children = count),
            _ => reader.skip(wire),
        })?;
        deepest = deepest.max(children_left.len() as u64);
        if let Some(left) = children_left.last_mut() {
            *left -= 1;
        }
        children_left.push(children);
        while children_left.pop_if(|left| *left == 0).is_some() {}
        Ok(())
    })?;
    if children_left.is_empty() { Ok(deepest) } else { Err(Fault::Malformed("a group with too few fields")) }
}
