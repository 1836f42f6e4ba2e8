//! Thrift's compact protocol, as far as page headers, page indexes and the walks over a footer need it.

use pagescan_error::Error;

/// Deeper than any Parquet structure, and shallow enough for the stack.
const MAX_DEPTH: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The bytes ended first. More of them might parse.
    Truncated,
    Malformed(&'static str),
}

impl Fault {
    pub fn in_structure(self, name: &str) -> Error {
        match self {
            Fault::Truncated => Error::damaged(format!("the {name} is cut short")),
            Fault::Malformed(why) => Error::damaged(format!("the {name} has {why}")),
        }
    }
}

pub type Parsed<T> = Result<T, Fault>;

/// A value's type on the wire. A boolean field carries its value in its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Bool(bool),
    Byte,
    Int,
    Double,
    Binary,
    List,
    Map,
    Struct,
    Uuid,
}

impl Wire {
    pub fn from_nibble(nibble: u8) -> Parsed<Self> {
        Ok(match nibble {
            1 => Wire::Bool(true),
            2 => Wire::Bool(false),
            3 => Wire::Byte,
            4..=6 => Wire::Int,
            7 => Wire::Double,
            8 => Wire::Binary,
            9 | 10 => Wire::List,
            11 => Wire::Map,
            12 => Wire::Struct,
            13 => Wire::Uuid,
            _ => return Err(Fault::Malformed("a field of unknown type")),
        })
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    depth: u32,
    skips_boolean_lists: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0, skips_boolean_lists: true }
    }

    /// The `parquet` crate skips such a list wrongly, and would read on from another place.
    pub fn without_boolean_lists(bytes: &'a [u8]) -> Self {
        Self { skips_boolean_lists: false, ..Self::new(bytes) }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn take(&mut self, count: u64) -> Parsed<&'a [u8]> {
        self.rest.split_off(..count as usize).ok_or(Fault::Truncated)
    }

    pub fn byte(&mut self) -> Parsed<u8> {
        Ok(self.take(1)?[0])
    }

    fn varint(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Fault::Malformed("an overlong number"))
    }

    pub fn int(&mut self) -> Parsed<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An `i32` that counts something.
    pub fn count(&mut self) -> Parsed<u32> {
        match self.int()? {
            count @ 0..=0x7fff_ffff => Ok(count as u32),
            _ => Err(Fault::Malformed("a negative or oversized count")),
        }
    }

    pub fn binary(&mut self) -> Parsed<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }

    /// A boolean within a list. Writers use 0 or 2 for false.
    pub fn list_bool(&mut self) -> Parsed<bool> {
        Ok(self.byte()? == 1)
    }

    /// The length, and the nibble of the elements' type.
    pub fn list_header(&mut self) -> Parsed<(u64, u8)> {
        let header = self.byte()?;
        let length = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
        Ok((length, header & 15))
    }

    /// Every element takes a byte or more, so a false length fails before it can allocate much.
    pub fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (length, _) = self.list_header()?;
        (0..length).map(|_| element(self)).collect()
    }

    /// Calls `field` for each field of a struct. It must read the value, or [`Self::skip`] it.
    pub fn fields(&mut self, mut field: impl FnMut(&mut Self, i64, Wire) -> Parsed<()>) -> Parsed<()> {
        let mut id = 0_i64;
        loop {
            let header = self.byte()?;
            if header == 0 {
                return Ok(());
            }
            id = if header >> 4 == 0 { self.int()? } else { id.wrapping_add(i64::from(header >> 4)) };
            field(self, id, Wire::from_nibble(header & 15)?)?;
        }
    }

    pub fn skip(&mut self, wire: Wire) -> Parsed<()> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::Malformed("fields nested too deeply"));
        }
        self.depth += 1;
        match wire {
            Wire::Bool(_) => {}
            Wire::Byte => _ = self.take(1)?,
            Wire::Int => _ = self.varint()?,
            Wire::Double => _ = self.take(8)?,
            Wire::Uuid => _ = self.take(16)?,
            Wire::Binary => _ = self.binary()?,
            Wire::Struct => self.fields(|reader, _, wire| reader.skip(wire))?,
            Wire::List => {
                let (length, element) = self.list_header()?;
                (0..length).try_for_each(|_| self.skip_element(element))?;
            }
            Wire::Map => {
                let length = self.varint()?;
                let types = if length == 0 { 0 } else { self.byte()? };
                (0..length).try_for_each(|_| {
                    self.skip_element(types >> 4)?;
                    self.skip_element(types & 15)
                })?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn skip_element(&mut self, nibble: u8) -> Parsed<()> {
        match Wire::from_nibble(nibble)? {
            Wire::Bool(_) if self.skips_boolean_lists => self.skip(Wire::Byte),
            Wire::Bool(_) => Err(Fault::Malformed("an unknown list of booleans")),
            wire => self.skip(wire),
        }
    }
}
