//! A first walk over a footer. The `parquet` crate takes a field's type on trust, allocates by the counts that it
//! reads, and recurses as deep as the schema goes. So it is given only footers whose types and counts are true.

use Type::*;
use pagescan_error::{Error, Result};

use crate::limits;
use crate::thrift::{Fault, Parsed, Reader, Wire};

/// A type of `parquet.thrift`. A struct lists its fields by id, from 1.
#[derive(Clone, Copy)]
enum Type {
    Bool,
    Byte,
    Int,
    Double,
    Text,
    List(&'static Type),
    Struct(&'static [Type]),
    SchemaElement,
    Encryption,
}

const EMPTY: Type = Struct(&[]);
const PAIRS: Type = List(&Struct(&[Text, Text]));
const TIME: Type = Struct(&[Bool, Struct(&[EMPTY; 3])]);
#[rustfmt::skip]
const LOGICAL_TYPE: Type = Struct(&[
    EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Int, Int]), EMPTY, TIME, TIME, EMPTY, Struct(&[Byte, Bool]),
    EMPTY, EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Byte]), Struct(&[Text]), Struct(&[Text, Int]),
]);
const SCHEMA_ELEMENT: &[Type] = &[Int, Int, Int, Text, Int, Int, Int, Int, Int, LOGICAL_TYPE];
const NAME: i64 = 4;
const CHILD_COUNT: i64 = 5;
const STATISTICS: Type = Struct(&[Text, Text, Int, Int, Text, Text, Bool, Bool, Int]);
#[rustfmt::skip]
const CHUNK_METADATA: Type = Struct(&[
    Int, List(&Int), List(&Text), Int, Int, Int, Int, PAIRS, Int, Int, Int, STATISTICS, List(&Struct(&[Int; 3])),
    Int, Int, Struct(&[Int, List(&Int), List(&Int)]), Struct(&[Struct(&[Double; 8]), List(&Int)]),
]);
const CHUNK: Type = Struct(&[Text, Int, CHUNK_METADATA, Int, Int, Int, Int, Encryption, Text]);
const ROW_GROUP: Type = Struct(&[List(&CHUNK), Int, Int, List(&Struct(&[Int, Bool, Bool])), Int, Int, Int]);
const FILE: Type =
    Struct(&[Int, List(&SchemaElement), Int, List(&ROW_GROUP), PAIRS, Text, List(&Struct(&[EMPTY])), Encryption, Text]);

#[derive(Default)]
struct Outline {
    /// The schema is a tree in depth-first order. For each open group, its fields to come and its path's size.
    groups: Vec<(u32, u64)>,
    depth: u64,
    path_bytes: u64,
    longest_list: u64,
    encrypted: bool,
}

/// Returns whether the footer speaks of encryption. The crate may see such a one only once it is
/// [rewritten](super::encrypted::rewrite).
pub fn check(footer: &[u8]) -> Result<bool> {
    let mut outline = Outline::default();
    outline.walk(&mut Reader::without_boolean_lists(footer), Wire::Struct, FILE).map_err(|fault| match fault {
        Fault::Truncated => Error::damaged("the footer cannot be parsed (it is cut short)"),
        Fault::Malformed(why) => Error::damaged(format!("the footer cannot be parsed (it has {why})")),
    })?;
    limits::check("the longest list in the footer", outline.longest_list, limits::FOOTER_LIST)?;
    limits::check("the schema's depth", outline.depth, limits::SCHEMA_DEPTH)?;
    limits::check("the size of the columns' paths", outline.path_bytes, limits::FOOTER_BYTES)?;
    Ok(outline.encrypted)
}

impl Outline {
    fn walk(&mut self, reader: &mut Reader<'_>, wire: Wire, expected: Type) -> Parsed<()> {
        match (expected, wire) {
            (Bool, Wire::Bool(_)) | (Byte, Wire::Byte) | (Int, Wire::Int) => reader.skip(wire),
            (Double, Wire::Double) | (Text, Wire::Binary) => reader.skip(wire),
            (Struct(fields), Wire::Struct) => reader.fields(|reader, id, wire| self.field(reader, id, wire, fields)),
            (List(element), Wire::List) => {
                let (length, wire) = reader.list_header()?;
                self.longest_list = self.longest_list.max(length);
                (0..length).try_for_each(|_| self.walk(reader, Wire::from_nibble(wire)?, *element))?;
                if self.groups.is_empty() { Ok(()) } else { Err(Fault::Malformed("a group with too few fields")) }
            }
            (SchemaElement, Wire::Struct) => self.schema_element(reader),
            (Encryption, Wire::Struct) => {
                self.encrypted = true;
                reader.skip(wire)
            }
            _ => Err(Fault::Malformed("a field of the wrong type")),
        }
    }

    fn field(&mut self, reader: &mut Reader<'_>, id: i64, wire: Wire, fields: &[Type]) -> Parsed<()> {
        let id = i16::try_from(id).map_err(|_| Fault::Malformed("an oversized field id"))?;
        match fields.get((id as usize).wrapping_sub(1)) {
            Some(&expected) => self.walk(reader, wire, expected),
            None => reader.skip(wire),
        }
    }

    fn schema_element(&mut self, reader: &mut Reader<'_>) -> Parsed<()> {
        let (mut children, mut path) = (0, size_of::<String>() as u64);
        reader.fields(|reader, id, wire| match (id, wire) {
            (NAME, Wire::Binary) => reader.binary().map(|name| path += name.len() as u64),
            (CHILD_COUNT, Wire::Int) => reader.count().map(|count| children = count),
            _ => self.field(reader, id, wire, SCHEMA_ELEMENT),
        })?;
        if let Some((left, outer)) = self.groups.last_mut() {
            *left -= 1;
            path += *outer;
        }
        self.depth = self.depth.max(self.groups.len() as u64);
        self.path_bytes = self.path_bytes.saturating_add(path);
        self.groups.push((children, path));
        while self.groups.pop_if(|(left, _)| *left == 0).is_some() {}
        Ok(())
    }
}
