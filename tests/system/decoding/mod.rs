//! Valid files give the same values on the CPU and on a GPU, whatever their encoding, nesting or writer.

mod corpus;
mod encodings;
mod encrypted;
mod large_pages;
mod nested;
mod page_locations;
mod page_reads;
mod selections;
mod strings;
mod writers;
