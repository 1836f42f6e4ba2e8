//! What a query or a page read cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const REASON_PREFIX: &str = "cpu_because: ";

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What was read and where it was decoded. `--stats` writes this as JSON.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
            /// `pages_decoded_cpu`, split by why the GPU did not decode them.
            pub cpu_reasons: BTreeMap<String, u64>,
        }

        #[doc(hidden)]
        impl Stats {
            pub fn add(&mut self, other: &Stats) {
                $(self.$name += other.$name;)*
                for (reason, pages) in &other.cpu_reasons {
                    *self.cpu_reasons.entry(reason.clone()).or_default() += pages;
                }
            }

            /// Everything as named counters, which is all that the engine's metrics carry between nodes.
            pub fn counters(&self) -> Vec<(String, u64)> {
                let fixed = [$((stringify!($name).to_owned(), self.$name)),*];
                let reasons = self.cpu_reasons.iter().map(|(why, pages)| (format!("{REASON_PREFIX}{why}"), *pages));
                fixed.into_iter().chain(reasons).collect()
            }

            /// The reverse of [`Self::counters`]. Other names are ignored.
            pub fn add_counter(&mut self, name: &str, value: u64) {
                match name {
                    $(stringify!($name) => self.$name += value,)*
                    _ => {
                        if let Some(reason) = name.strip_prefix(REASON_PREFIX) {
                            *self.cpu_reasons.entry(reason.to_owned()).or_default() += value;
                        }
                    }
                }
            }
        }
    };
}

counters! {
    /// The size of the files that were scanned or pruned.
    bytes_total,
    /// Bytes asked of the operating system, metadata and the gaps in merged reads included.
    bytes_read,
    /// The part of `bytes_read` spent on footers, indexes and walks over page headers.
    metadata_bytes_read,
    /// Read calls made.
    read_requests,
    /// Row groups in those files.
    row_groups_total,
    /// Row groups left after pruning.
    row_groups_read,
    /// Data pages read. A page that two slices of a row group share is read, and counted, for each.
    pages_read,
    /// Dictionary pages read.
    dictionaries_read,
    /// Data pages decoded on a GPU.
    pages_decoded_gpu,
    /// Data pages decoded on the CPU.
    pages_decoded_cpu,
    /// Rows that workers returned. A partial aggregate is one row.
    rows_returned,
    /// Work units that were sent to a worker over Flight.
    units_sent,
    /// Work units that were asked for again after a stream broke.
    units_retried,
}

#[doc(hidden)]
impl Stats {
    pub fn decoded_on_cpu(&mut self, pages: u64, reason: &str) {
        if pages > 0 {
            self.pages_decoded_cpu += pages;
            *self.cpu_reasons.entry(reason.to_owned()).or_default() += pages;
        }
    }
}
