//! The variables that give the stores' endpoints and credentials.

use std::fmt;

/// Parts of the names of those whose values are never shown.
const SECRET_NAMES: [&str; 5] = ["KEY", "SECRET", "TOKEN", "SAS", "PASSWORD"];
/// A shorter value is found in any text.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Clone)]
pub struct Variables(pub Vec<(String, String)>);

impl fmt::Debug for Variables {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

impl Variables {
    pub fn of_process() -> Self {
        let text =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self(text.filter(|(name, _)| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|own| name.starts_with(own))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// By the library's words for it.
    pub fn is_true(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| ["1", "true", "on", "yes", "y"].iter().any(|own| value.eq_ignore_ascii_case(own)))
    }

    /// Those with this prefix that the library knows, by its own keys for them.
    pub fn options<Key: std::str::FromStr>(&self, prefix: &str) -> impl Iterator<Item = (Key, &str)> {
        let own = self.0.iter().filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty());
        own.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.as_str())))
    }

    pub fn without_secrets(&self, text: String) -> String {
        let is_secret = |name: &str| SECRET_NAMES.iter().any(|part| name.contains(part));
        let secrets = self.0.iter().filter(|(name, value)| is_secret(name) && value.len() >= MIN_SECRET_BYTES);
        secrets.fold(text, |text, (name, value)| text.replace(value, &format!("${name}")))
    }
}
