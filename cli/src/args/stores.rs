//! The flags that say which stores a server reads, and where it writes.

use clap::Args;
use pagescan_worker::Settings;

#[derive(Debug, Args)]
#[command(next_help_heading = "Object stores and writing")]
pub struct StoreArgs {
    /// A URL below which statements may read, such as s3://lake/events/. May be repeated [default: none]
    #[arg(long, value_name = "URL", value_delimiter = ',', env = "PAGESCAN_STORE", hide_env_values = true)]
    pub store: Vec<String>,
    /// A path in the data folder, or a URL, below which COPY may write. May be repeated [default: none]
    #[arg(long, value_name = "PREFIX", value_delimiter = ',', env = "PAGESCAN_WRITABLE", hide_env_values = true)]
    pub writable: Vec<String>,
}

impl StoreArgs {
    pub fn allow(self, mut settings: Settings) -> Settings {
        settings.stores = self.store.into_iter().filter(|url| !url.is_empty()).collect();
        settings.writable = self.writable.into_iter().filter(|prefix| !prefix.is_empty()).collect();
        settings
    }
}
