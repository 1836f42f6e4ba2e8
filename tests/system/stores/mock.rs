//! A folder, served on loopback as the bucket `lake`. It answers as S3 does, and misbehaves on request.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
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
    /// How many objects a page of a listing has, if more than a few.
    pub page: usize,
    pub latency: Duration,
    pub ignores_if_match: bool,
    pub has_weak_tags: bool,
    /// A file that is replaced by another, just before the next range is sent.
    pub replacement: Option<(PathBuf, PathBuf)>,
    /// Keys that end in a slash. Every other one has a word in it.
    pub folder_markers: Vec<String>,
    /// The parts of the uploads that are neither completed nor aborted, by their keys and numbers.
    pub uploads: BTreeMap<String, BTreeMap<usize, Vec<u8>>>,
    /// How many more uploads may be completed, if not all.
    pub completions: Option<usize>,
    pub refuses_deletes: bool,
    /// So many of the next plain puts are stored, and answered with a failure.
    pub lost_answers: usize,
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

pub struct Request {
    pub first: String,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Request {
    /// `None` when the connection has ended.
    pub fn read(reader: &mut BufReader<TcpStream>) -> Option<Self> {
        let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let (first, headers) = (lines.next()?, Vec::from_iter(lines));
        let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).ok().map(|()| Self { first, headers, body })
    }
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
        let mut reader = BufReader::new(stream.try_clone()?);
        while let Some(Request { first, headers, body }) = Request::read(&mut reader) {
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
            let Response { status, headers, body, is_cut } = self.answer(&first, &url, &headers, body);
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

    fn answer(&self, first: &str, url: &Url, headers: &[String], body: Vec<u8>) -> Response {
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
            Some(key) if !first.starts_with(['G', 'H']) => {
                return self.change(first, key.trim_start_matches('/'), url, body, state);
            }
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

    fn change(&self, first: &str, key: &str, url: &Url, body: Vec<u8>, state: &mut State) -> Response {
        let put = |content: Vec<u8>| {
            std::fs::create_dir_all(self.folder.join(key).parent().unwrap()).unwrap();
            std::fs::write(self.folder.join(key), content).unwrap();
        };
        let done = |body: String| Response { headers: "etag: \"1\"\r\n".into(), ..plain(200, body) };
        let denied = plain(403, "<Error><Code>AccessDenied</Code></Error>");
        let (name, value) = url.query_pairs().next().unwrap_or_default();
        match (first.split(' ').next().unwrap(), &*name) {
            ("POST", "uploads") => _ = state.uploads.insert(key.to_owned(), BTreeMap::new()),
            ("PUT", "partNumber") => _ = state.uploads.get_mut(key).unwrap().insert(value.parse().unwrap(), body),
            ("DELETE", "uploadId") => _ = state.uploads.remove(key),
            ("POST", "uploadId") if state.completions.as_mut().is_some_and(|left| !take_one(left)) => return denied,
            ("POST", "uploadId") => put(state.uploads.remove(key).unwrap().into_values().flatten().collect()),
            ("POST", "delete") if state.refuses_deletes => return denied,
            ("POST", "delete") => {
                let body = String::from_utf8(body).unwrap();
                let keys = body.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap());
                keys.for_each(|key| _ = std::fs::remove_file(self.folder.join(key)));
                return done("<DeleteResult><Deleted><Key>all</Key></Deleted></DeleteResult>".into());
            }
            // The only plain put is one that must create its object.
            _ if self.folder.join(key).exists() => return plain(412, ""),
            _ => {
                put(body);
                if take_one(&mut state.lost_answers) {
                    return plain(503, "");
                }
            }
        }
        done("<Result><UploadId>1</UploadId><ETag>1</ETag></Result>".into())
    }

    fn list(&self, url: &Url, state: &mut State) -> Response {
        let given = |name| url.query_pairs().find(|(own, _)| own == name).unwrap_or_default().1.into_owned();
        let (prefix, after, is_deep) = (given("prefix"), given("continuation-token"), given("delimiter").is_empty());
        if let Some(page) = state.later_pages.filter(|_| !after.is_empty()) {
            return plain(200, page);
        }
        let mut files = BTreeMap::from_iter(
            state.folder_markers.iter().cloned().zip([Vec::new(), b"placeholder".to_vec()].into_iter().cycle()),
        );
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
        let (mut page, length) = (String::new(), state.page.max(PAGE));
        for (key, content) in files.iter().take(length) {
            let (size, tag, time) =
                (content.len(), tag(content), "<LastModified>2026-01-01T00:00:00.250Z</LastModified>");
            page += &format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{tag}</ETag>{time}</Contents>");
        }
        if let Some(last) = files.keys().nth(length - 1).filter(|_| files.len() > length) {
            page += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        let is_cut = !after.is_empty() && take_one(&mut state.cut_pages);
        Response { is_cut, ..plain(200, format!("<ListBucketResult>{page}</ListBucketResult>")) }
    }
}
