//! The order in which a pool takes its work: that of smaller scans first, and yet none for ever last.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// Work that has waited this long gets every other turn.
const MAX_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// For metadata and single pages, which someone is waiting for.
    High,
    /// By the order of its size. Scans of about one size take turns.
    Scan(u32),
    /// For indexing.
    Low,
}

impl Priority {
    /// For a scan of this many stored bytes. Beyond a gigabyte, all are alike.
    pub fn of_scan(bytes: u64) -> Self {
        Self::Scan(bytes.clamp(1 << 20, 1 << 30).ilog(4))
    }
}

pub struct Waiting<Work> {
    /// None is empty. Each piece of work has the time of its arrival.
    queues: BTreeMap<Priority, VecDeque<(Instant, Work)>>,
    /// Whether the last turn went to work that was late.
    has_caught_up: bool,
}

impl<Work> Default for Waiting<Work> {
    fn default() -> Self {
        Self { queues: BTreeMap::new(), has_caught_up: false }
    }
}

impl<Work> Waiting<Work> {
    pub fn push(&mut self, priority: Priority, work: Work, now: Instant) {
        self.queues.entry(priority).or_default().push_back((now, work));
    }

    pub fn pop(&mut self, now: Instant) -> Option<Work> {
        let (since, oldest) = self.queues.iter().map(|(&priority, queue)| (queue[0].0, priority)).min()?;
        self.has_caught_up = !self.has_caught_up && now >= since + MAX_DELAY;
        let priority = if self.has_caught_up { oldest } else { *self.queues.first_key_value()?.0 };
        let queue = self.queues.get_mut(&priority)?;
        let (_, work) = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&priority);
        }
        Some(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lower case arrives this long after upper case.
    fn order_after(delay: Duration) -> String {
        let (mut waiting, start) = (Waiting::default(), Instant::now());
        "ABC".chars().for_each(|work| waiting.push(Priority::of_scan(5 << 30), work, start));
        "mn".chars().for_each(|work| waiting.push(Priority::of_scan(50 << 20), work, start + delay));
        "xy".chars().for_each(|work| waiting.push(Priority::of_scan(0), work, start + delay));
        std::iter::from_fn(|| waiting.pop(start + delay)).collect()
    }

    #[test]
    fn smaller_scans_go_first_and_late_work_gets_every_other_turn() {
        assert_eq!(order_after(MAX_DELAY / 2), "xymnABC");
        assert_eq!(order_after(MAX_DELAY), "AxByCmn");
    }
}
