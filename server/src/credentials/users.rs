//! The text of an `--access` file. No message quotes a token.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pagescan_cluster::user::{Prefix, User};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    users: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Entry {
    token: Option<toml::Value>,
    token_sha256: Option<String>,
    certificate_name: Option<String>,
    #[serde(default)]
    read: Vec<String>,
    #[serde(default)]
    admin: bool,
}

/// Both in lower case. The time that a search takes tells of a digest, and nothing of its token.
#[derive(PartialEq, Eq, Hash)]
enum Credential {
    Digest(String),
    CertificateName(String),
}

impl Credential {
    fn token(token: &[u8]) -> Self {
        Self::Digest(digest(&SHA256, token).as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// What else the server admits callers by.
pub struct Beside {
    pub tokens: Arc<[String]>,
    pub checks_certificates: bool,
}

pub struct UserList(HashMap<Credential, Arc<User>>);

impl Entry {
    fn credentials(&self, beside: &Beside) -> Result<Vec<Credential>> {
        let mut all = Vec::new();
        if let Some(token) = &self.token {
            let is_word = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
            let token = token.as_str().filter(is_word).context("a token is one word of ASCII, in quotes")?;
            all.push(Credential::token(token.as_bytes()));
        }
        if let Some(digest) = &self.token_sha256 {
            let is_hex = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(is_hex, "token-sha256 is 64 hexadecimal digits, as `printf %s TOKEN | sha256sum` gives them");
            all.push(Credential::Digest(digest.to_ascii_lowercase()));
        }
        ensure!(!all.contains(&Credential::token(b"")), "token-sha256 is that of an empty token");
        let is_taken = beside.tokens.iter().any(|token| all.contains(&Credential::token(token.as_bytes())));
        ensure!(!is_taken, "the token is in --token-file too, where it may do everything; remove it there");
        if let Some(name) = &self.certificate_name {
            ensure!(beside.checks_certificates, "certificate-name needs a server with --tls-client-ca");
            ensure!(!name.is_empty(), "certificate-name is empty");
            all.push(Credential::CertificateName(name.to_ascii_lowercase()));
        }
        ensure!(!all.is_empty(), "give a token, a token-sha256 or a certificate-name");
        Ok(all)
    }
}

impl UserList {
    pub fn parse(text: &str, beside: &Beside) -> Result<Self> {
        // The parser's own report shows the line, and a value of the wrong kind.
        let file: File = toml::from_str(text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            match error.message().rsplit_once(", expected ").filter(|_| error.message().starts_with("invalid ")) {
                Some((_, wanted)) => anyhow!("line {line}: expected {wanted}"),
                None => anyhow!("line {line}: {}", error.message()),
            }
        })?;
        let mut list = Self(HashMap::new());
        for (name, entry) in file.users {
            list.add(&name, entry, beside).with_context(|| format!("the user {name:?}"))?;
        }
        Ok(list)
    }

    fn add(&mut self, name: &str, entry: Entry, beside: &Beside) -> Result<()> {
        let is_word = !name.is_empty() && !name.contains(|letter: char| letter.is_whitespace() || letter.is_control());
        ensure!(is_word, "a name is one word");
        let credentials = entry.credentials(beside)?;
        let read = entry.read.into_iter().map(Prefix::new).collect::<Result<_, _>>()?;
        let user = Arc::new(User { name: name.to_owned(), is_admin: entry.admin, read });
        for credential in credentials {
            if let Some(other) = self.0.insert(credential, user.clone()).filter(|other| other.name != name) {
                bail!("{:?} has the same token or certificate-name", other.name);
            }
        }
        Ok(())
    }

    pub fn by_token(&self, token: &[u8]) -> Option<Arc<User>> {
        self.0.get(&Credential::token(token)).cloned()
    }

    /// Nobody, if the names are those of several users.
    pub fn by_names(&self, names: &[String]) -> Option<Arc<User>> {
        let mut found =
            names.iter().filter_map(|name| self.0.get(&Credential::CertificateName(name.to_ascii_lowercase())));
        let first = found.next()?;
        found.all(|other| other.name == first.name).then(|| first.clone())
    }
}
