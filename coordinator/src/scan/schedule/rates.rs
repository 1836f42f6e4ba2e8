//! How fast each worker has been in this scan. Times are seconds, and weights are about stored bytes.

/// Until a worker has shown otherwise it is taken to be average, for this share of its time.
const PRIOR_SHARE: f64 = 0.02;

#[derive(Clone, Default)]
struct Record {
    done: f64,
    /// Time with work in hand, before the present spell.
    earlier: f64,
    /// When that began, if it has work.
    since: Option<f64>,
    heard_at: f64,
}

impl Record {
    fn busy(&self, now: f64) -> f64 {
        (self.earlier + self.since.map_or(0.0, |since| now - since)).max(1e-9)
    }
}

pub struct Rates {
    pub pipelines: Vec<usize>,
    records: Vec<Record>,
}

impl Rates {
    pub fn new(pipelines: Vec<usize>) -> Self {
        Self { records: vec![Record::default(); pipelines.len()], pipelines }
    }

    pub fn set_busy(&mut self, worker: usize, busy: bool, now: f64) {
        let record = &mut self.records[worker];
        match (record.since, busy) {
            (None, true) => (record.since, record.heard_at) = (Some(now), now),
            (Some(_), false) => (record.earlier, record.since) = (record.busy(now), None),
            _ => {}
        }
    }

    pub fn credit(&mut self, worker: usize, weight: f64, now: f64) {
        let record = &mut self.records[worker];
        (record.done, record.heard_at) = (record.done + weight, now);
    }

    /// How long a worker has had work in all, and how long since it last finished any.
    pub fn busy_and_silent(&self, worker: usize, now: f64) -> (f64, f64) {
        (self.records[worker].busy(now), now - self.records[worker].heard_at)
    }

    fn all(&self) -> impl Iterator<Item = (&Record, f64)> {
        self.records.iter().zip(self.pipelines.iter().map(|&count| count as f64))
    }

    /// The weight per second of an average pipeline, once any has finished something.
    pub fn usual_rate(&self, now: f64) -> Option<f64> {
        let proven = self.all().filter(|(record, _)| record.done > 0.0);
        let (done, time) = proven.fold((0.0, 0.0), |(done, time), (record, pipelines)| {
            (done + record.done, time + record.busy(now) * pipelines)
        });
        (done > 0.0).then_some(done / time)
    }

    /// Each worker's weight per second. While nothing is known, only their ratios mean anything.
    pub fn by_worker(&self, now: f64) -> Vec<f64> {
        let Some(usual) = self.usual_rate(now) else { return self.all().map(|(_, pipelines)| pipelines).collect() };
        let prior = PRIOR_SHARE * now.max(1e-6);
        self.all()
            .map(|(record, pipelines)| (record.done + usual * pipelines * prior) / (record.busy(now) + prior))
            .collect()
    }
}
