//! Thrift structures as lists of fields with unparsed values, so that some can be changed and the rest kept.

use crate::thrift::{Fault, Parsed, Reader, Wire};

const LIST: u8 = 9;
const STRUCT: u8 = 12;

struct Field<'a> {
    id: i64,
    /// Its type, as stored.
    nibble: u8,
    value: &'a [u8],
}

pub struct RawStruct<'a>(Vec<Field<'a>>);

impl<'a> RawStruct<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        let (mut fields, mut from_header) = (Vec::new(), reader.rest());
        reader.fields(|reader, id, wire| {
            let value = reader.rest();
            reader.skip(wire)?;
            fields.push(Field { id, nibble: from_header[0] & 15, value: &value[..value.len() - reader.remaining()] });
            from_header = reader.rest();
            Ok(())
        })?;
        Ok(Self(fields))
    }

    /// A reader at the field's value, if it is there with this type.
    pub fn get(&self, id: i64, wire: Wire) -> Option<Reader<'a>> {
        let field = self.0.iter().find(|field| field.id == id && Wire::from_nibble(field.nibble) == Ok(wire))?;
        Some(Reader::new(field.value))
    }

    pub fn binary(&self, id: i64) -> Parsed<Option<&'a [u8]>> {
        self.get(id, Wire::Binary).map(|mut reader| reader.binary()).transpose()
    }

    pub fn inner(&self, id: i64) -> Parsed<Option<Self>> {
        self.get(id, Wire::Struct).map(|mut reader| Self::read(&mut reader)).transpose()
    }

    pub fn remove(&mut self, ids: &[i64]) {
        self.0.retain(|field| !ids.contains(&field.id));
    }

    /// `value` is one whole struct.
    pub fn set_struct(&mut self, id: i64, value: &'a [u8]) {
        self.remove(&[id]);
        self.0.push(Field { id, nibble: STRUCT, value });
    }

    /// Each id is spelt out, so the fields may come in any order.
    pub fn write(&self, out: &mut Vec<u8>) {
        for field in &self.0 {
            write_header(field.id, field.nibble, out);
            out.extend_from_slice(field.value);
        }
        out.push(0);
    }

    /// The same, where `element` writes each struct of the list in field `id`, and is told its position.
    pub fn write_with_list(
        mut self,
        id: i64,
        out: &mut Vec<u8>,
        mut element: impl FnMut(u32, Self, &mut Vec<u8>) -> Parsed<()>,
    ) -> Parsed<()> {
        let mut list = self.get(id, Wire::List).ok_or(Fault::Malformed("a required field missing"))?;
        let length = list.list_header()?.0;
        write_header(id, LIST, out);
        out.push(0xf0 | STRUCT);
        write_varint(length, out);
        (0..length).try_for_each(|at| element(at as u32, Self::read(&mut list)?, out))?;
        self.remove(&[id]);
        self.write(out);
        Ok(())
    }
}

fn write_header(id: i64, nibble: u8, out: &mut Vec<u8>) {
    out.push(nibble);
    write_varint(((id << 1) ^ (id >> 63)) as u64, out);
}

fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
