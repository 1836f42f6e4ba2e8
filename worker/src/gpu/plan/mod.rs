//! Which columns the GPU can decode, and into what. It is decided from footers alone, before a page is read.

pub mod layout;
pub mod route;
pub mod shape;
