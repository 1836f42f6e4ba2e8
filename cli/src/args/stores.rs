//! The flags that say which stores a server reads.

use clap::Args;
use pagescan_worker::Settings;

#[derive(Debug, Args)]
#[command(next_help_heading = "Object stores")]
pub struct StoreArgs {
    /// A URL below which statements may read, such as s3://lake/events/. May be repeated [default: none]
    #[arg(long, value_name = "URL", value_delimiter = ',', env = "PAGESCAN_STORE", hide_env_values = true)]
    pub store: Vec<String>,
}

impl StoreArgs {
    pub fn allow(self, mut settings: Settings) -> Settings {
        settings.stores = self.store.into_iter().filter(|url| !url.is_empty()).collect();
        settings
    }
}
