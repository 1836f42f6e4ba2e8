//! Finds the workers that would hold up the end of a scan, and takes their units back for other replicas.

use super::{Schedule, Sent};

/// A worker loses its batches if others would be twice as fast, and this many seconds more.
const MIN_GAIN_SECONDS: f64 = 0.02;

/// What a batch is expected to take while no worker has finished anything.
const UNKNOWN_BATCH_SECONDS: f64 = 1.0;

impl Schedule {
    /// A scan is reviewed less often as it goes on.
    pub fn next_review(now: f64) -> f64 {
        now + (now / 50.0).clamp(0.005, 0.25)
    }

    /// Looks for workers that lag. While units are still to come, the end is not in sight, and none can hold it up.
    pub fn review(&mut self, now: f64) {
        let rates = self.rates.by_worker(now);
        let balanced_finish = self.rates.usual_rate(now).map(|_| self.balanced_finish(&rates));
        for worker in 0..self.workers.len() {
            if self.adaptive && !self.expects_more && !self.workers[worker].batches.is_empty() {
                self.reassign_if_straggling(worker, &rates, balanced_finish, now);
            }
        }
        self.wake_all();
    }

    /// Takes back the batches of a worker that would hold up the scan's end, where others can serve them.
    /// There is no `balanced_finish` while no worker has finished anything.
    fn reassign_if_straggling(&mut self, worker: usize, rates: &[f64], balanced_finish: Option<f64>, now: f64) {
        let own = &self.workers[worker];
        let (busy, silence) = self.rates.busy_and_silent(worker, now);
        let (known, balanced_finish) = (balanced_finish.is_some(), balanced_finish.unwrap_or(0.0));
        // An estimate says little about times far longer than it was made in.
        let expected = if known { silence.max((own.weight / rates[worker]).min(4.0 * busy)) } else { silence };
        if expected < balanced_finish + MIN_GAIN_SECONDS {
            return;
        }
        let batch_weight = own.weight / own.batches.len().min(self.rates.pipelines[worker]) as f64;
        let time_at = |other: usize| match known {
            true => batch_weight * self.rates.pipelines[other] as f64 / rates[other],
            false if self.workers[other].batches.is_empty() => UNKNOWN_BATCH_SECONDS,
            false => f64::INFINITY,
        };
        let is_faster = |other: usize| expected > balanced_finish + 2.0 * time_at(other) + MIN_GAIN_SECONDS;
        let is_sound = |other: usize, at| {
            other != worker && self.workers[other].penalty() == 0 && is_faster(other) && !self.is_damaged(other, at)
        };
        let movable = |sent: &Sent| self.units[sent.unit].replicas.iter().any(|&other| is_sound(other, sent.unit));
        let late: Vec<usize> =
            own.batches.iter().copied().filter(|id| self.batches[id].units.iter().any(movable)).collect();
        if !late.is_empty() && !std::mem::replace(&mut self.workers[worker].is_straggler, true) {
            // What waits for it because it has that cached is now open to the other replicas.
            for at in self.queues.take(worker, worker, &|_| true, f64::INFINITY) {
                self.queues.push(at, self.units[at].weight, worker, &self.units[at].replicas);
            }
        }
        for id in late {
            for at in self.close(id, now) {
                self.queues.push(at, self.units[at].weight, worker, &self.units[at].replicas);
                self.moved += 1;
            }
        }
    }
}
