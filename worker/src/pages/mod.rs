//! From page ids to checked bytes in host or device memory, and what the host can do with one page's bytes.
//!
//! Decoders do no I/O. They name the pages that they want to the [`PageSource`] that they are handed, so that is where a
//! cache of pages belongs. A new codec for the host goes in `codec`.

mod check;
mod chunk;
pub mod codec;
pub mod decompress;
mod load;
mod loaded;
pub mod numbering;
mod source;
mod validate;

pub use check::PageCheck;
pub use chunk::{Chunk, value_bytes};
pub use load::PageLoader;
pub use loaded::{Destination, Host, LoadedChunk, LoadedPage, Pulled};
pub use source::PageSource;
pub use validate::levels::{RowStarts, run_header};
