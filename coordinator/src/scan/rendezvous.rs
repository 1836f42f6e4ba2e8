//! Divides the row groups of objects among the workers by rendezvous hashing, so that each one's disk cache holds a
//! share of its own. A worker that joins or leaves moves only its share.

use twox_hash::XxHash64;

/// `workers` come with hashes of their lasting names.
pub fn owner(path: &str, row_group: u32, workers: impl Iterator<Item = (usize, u64)>) -> Option<usize> {
    let unit = XxHash64::oneshot(row_group.into(), path.as_bytes());
    workers.max_by_key(|(_, name)| XxHash64::oneshot(unit, &name.to_le_bytes())).map(|(worker, _)| worker)
}

/// The workers of one process have no ids, and keep their positions.
pub fn name(position: usize, id: Option<&str>) -> u64 {
    id.map_or(position as u64, |id| XxHash64::oneshot(0, id.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners(ids: &[&'static str]) -> Vec<&'static str> {
        let workers = || ids.iter().enumerate().map(|(at, id)| (at, name(at, Some(id))));
        (0..4000).map(|unit| ids[owner(&format!("s3://b/{}", unit / 8), unit % 8, workers()).unwrap()]).collect()
    }

    #[test]
    fn shares_are_even_and_a_new_worker_moves_only_its_own() {
        let (before, after) = (owners(&["a", "b", "c"]), owners(&["new", "c", "a", "b"]));
        assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == "new"));
        for id in ["a", "b", "c", "new"] {
            assert!((900..1100).contains(&after.iter().filter(|own| **own == id).count()), "{id}");
        }
    }
}
