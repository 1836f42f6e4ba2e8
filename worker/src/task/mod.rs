//! What a decoder is given and what it gives back.

pub mod columns;
pub mod partial;
pub mod slice;
pub mod unit;
