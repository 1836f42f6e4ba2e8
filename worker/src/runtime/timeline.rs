//! A record of what each thread and GPU stream did and when, in Chrome's trace format.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};

/// About 200 MB of JSON. Later events are dropped.
const MAX_EVENTS: usize = 2_000_000;

struct Event {
    on_gpu: bool,
    thread: String,
    name: &'static str,
    start: Instant,
    end: Instant,
}

static STARTED: OnceLock<Instant> = OnceLock::new();
static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());

/// Records everything that this process does from now on.
pub fn start() {
    STARTED.get_or_init(Instant::now);
}

pub(crate) fn is_on() -> bool {
    STARTED.get().is_some()
}

/// What a GPU did goes under the name of the thread that asked for it.
pub(crate) fn record(on_gpu: bool, name: &'static str, start: Instant, end: Instant) {
    let thread = std::thread::current().name().unwrap_or_default().to_owned();
    let mut events = EVENTS.lock();
    if events.len() < MAX_EVENTS {
        events.push(Event { on_gpu, thread, name, start, end });
    }
}

/// Lasts until it is dropped.
pub struct Span(&'static str, Instant);

pub fn span(name: &'static str) -> Option<Span> {
    is_on().then(|| Span(name, Instant::now()))
}

impl Drop for Span {
    fn drop(&mut self) {
        record(false, self.0, self.1, Instant::now());
    }
}

pub fn to_json() -> Value {
    let microseconds = |from: Instant, to: Instant| to.saturating_duration_since(from).as_secs_f64() * 1e6;
    let named =
        |what, pid, tid, name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
    let mut trace = vec![named("process_name", 0, 0, "host"), named("process_name", 1, 0, "GPU")];
    let (events, mut tracks) = (EVENTS.lock(), BTreeMap::new());
    for Event { on_gpu, thread, name, start, end } in events.iter() {
        let (pid, next) = (usize::from(*on_gpu), tracks.len());
        let tid = *tracks.entry((pid, thread)).or_insert_with(|| {
            trace.push(named("thread_name", pid, next, thread));
            next
        });
        let (ts, dur) = (microseconds(*STARTED.get().unwrap_or(start), *start), microseconds(*start, *end));
        trace.push(json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur}));
    }
    json!({"traceEvents": trace})
}
