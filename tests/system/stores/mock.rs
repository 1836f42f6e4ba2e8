//! A folder, served on loopback as the bucket `lake`. It answers as S3 does, and misbehaves on request.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use url::Url;

pub const KEY_ID: &str = "test-key-id";
const PAGE: usize = 3;

#[derive(Default)]
pub struct State {
    /// So many of the next requests are told to slow down.
    pub throttles: usize,
    /// So many of the next ranges, and of the next pages of listings, end half-way.
    pub cut_ranges: usize,
    pub cut_pages: usize,
    /// What is sent in place of any page of a listing but the first.
    pub later_pages: Option<&'static str>,
    /// A file that gets another name, just after the next page of a listing that has it.
    pub renaming: Option<(String, String)>,
    pub latency: Duration,
    pub ignores_if_match: bool,
    pub has_weak_tags: bool,
    /// A file that is replaced by another, just before the next range is sent.
    pub replacement: Option<(PathBuf, PathBuf)>,
    /// Keys that end in a slash.
    pub folder_markers: Vec<String>,
    pub requests: Vec<String>,
    /// The bytes of objects that it has sent.
    pub sent: usize,
    pub most_in_flight: usize,
    in_flight: usize,
    unlisted: Option<String>,
}

#[derive(Clone)]
pub struct MockStore {
    pub endpoint: String,
    folder: PathBuf,
    state: Arc<Mutex<State>>,
}

struct Response {
    status: u16,
    headers: String,
    body: Vec<u8>,
    is_cut: bool,
}

fn plain(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response { status, headers: String::new(), body: body.into(), is_cut: false }
}

fn take_one(count: &mut usize) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

fn tag(content: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}

fn add_files(folder: &Path, prefix: &str, files: &mut BTreeMap<String, Vec<u8>>) {
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let key = format!("{prefix}{}", entry.file_name().display());
        match entry.path().is_dir() {
            true => add_files(&entry.path(), &format!("{key}/"), files),
            false => _ = files.insert(key, std::fs::read(entry.path()).unwrap()),
        }
    }
}

impl MockStore {
    pub fn serve(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let store =
            Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), folder, state: Arc::default() };
        let own = store.clone();
        std::thread::spawn(move || {
            for (stream, own) in listener.incoming().flatten().zip(std::iter::repeat(own)) {
                std::thread::spawn(move || own.converse(stream));
            }
        });
        store
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
        while let Some(first) = lines.next() {
            let headers = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
            let latency = {
                let mut state = self.state();
                state.requests.push(first.clone());
                state.in_flight += 1;
                state.most_in_flight = state.most_in_flight.max(state.in_flight);
                state.latency
            };
            std::thread::sleep(latency);
            self.state().in_flight -= 1;
            let url = Url::parse(&format!("{}{}", self.endpoint, first.split(' ').nth(1).unwrap())).unwrap();
            let Response { status, headers, body, is_cut } = self.answer(&url, &headers);
            write!(stream, "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len())?;
            if !first.starts_with("HEAD") {
                stream.write_all(&body[..body.len() / if is_cut { 2 } else { 1 }])?;
            }
            if is_cut {
                break;
            }
        }
        Ok(())
    }

    fn answer(&self, url: &Url, headers: &[String]) -> Response {
        let header = |name: &str| headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let state = &mut *self.state();
        if take_one(&mut state.throttles) {
            return plain(
                if state.throttles.is_multiple_of(2) { 503 } else { 429 },
                "<Error><Code>SlowDown</Code></Error>",
            );
        }
        if header("authorization").is_some_and(|given| given.starts_with("AWS4") && !given.contains(KEY_ID)) {
            return plain(403, format!("<Error><Code>InvalidAccessKeyId</Code>{headers:?}</Error>"));
        }
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8().unwrap();
        if let Some(key) = path.strip_prefix("/lake/moved/") {
            return Response { headers: format!("location: /lake/{key}\r\n"), ..plain(303, "") };
        }
        let key = match path.strip_prefix("/lake") {
            Some("") => return self.list(url, state),
            Some(key) => &key[1..],
            None => return plain(404, "<Error><Code>NoSuchBucket</Code></Error>"),
        };
        let range = header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        if let Some((old, new)) = state.replacement.take_if(|_| range.is_some()) {
            std::fs::rename(new, old).unwrap();
        }
        let Ok(content) = std::fs::read(self.folder.join(key)) else { return plain(404, "") };
        let tag = format!("{}{}", if state.has_weak_tags { "W/" } else { "" }, tag(&content));
        if !state.ignores_if_match && header("if-match").is_some_and(|wanted| wanted != tag) {
            return plain(412, "");
        }
        let headers = format!("etag: {tag}\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n");
        let Some((first, last)) = range else { return Response { headers, ..plain(200, content) } };
        let (first, last) = (first.parse().unwrap(), last.parse::<usize>().unwrap().min(content.len() - 1));
        state.sent += last + 1 - first;
        Response {
            headers: format!("{headers}content-range: bytes {first}-{last}/{}\r\n", content.len()),
            is_cut: take_one(&mut state.cut_ranges),
            ..plain(206, &content[first..=last])
        }
    }

    fn list(&self, url: &Url, state: &mut State) -> Response {
        let given = |name| url.query_pairs().find(|(own, _)| own == name).unwrap_or_default().1.into_owned();
        let (prefix, after, is_deep) = (given("prefix"), given("continuation-token"), given("delimiter").is_empty());
        if let Some(page) = state.later_pages.filter(|_| !after.is_empty()) {
            return plain(200, page);
        }
        let mut files = BTreeMap::from_iter(state.folder_markers.iter().map(|key| (key.clone(), Vec::new())));
        add_files(&self.folder, "", &mut files);
        files.retain(|key, _| {
            *key > after && key.strip_prefix(&prefix).is_some_and(|rest| is_deep || !rest.contains('/'))
        });
        if let Some((old, new)) = state.renaming.take_if(|(old, _)| files.contains_key(old)) {
            // The old name stays readable, as it would from a disk cache.
            std::fs::copy(self.folder.join(&old), self.folder.join(new)).unwrap();
            state.unlisted = Some(old);
        } else {
            files.retain(|key, _| Some(key) != state.unlisted.as_ref());
        }
        let mut page = String::new();
        for (key, content) in files.iter().take(PAGE) {
            let (size, tag, time) =
                (content.len(), tag(content), "<LastModified>2026-01-01T00:00:00.250Z</LastModified>");
            page += &format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{tag}</ETag>{time}</Contents>");
        }
        if let Some(last) = files.keys().nth(PAGE - 1).filter(|_| files.len() > PAGE) {
            page += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        let is_cut = !after.is_empty() && take_one(&mut state.cut_pages);
        Response { is_cut, ..plain(200, format!("<ListBucketResult>{page}</ListBucketResult>")) }
    }
}
