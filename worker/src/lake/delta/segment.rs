//! Which files of the log make up a version.

use std::collections::BTreeMap;

use pagescan_protocol::lake::AsOf;
use serde_json::Value as Json;

use super::actions;
use crate::lake::log::{LAST_CHECKPOINT, Log};
use crate::lake::read;
use crate::metadata::cache::MetadataCache;
use crate::storage::FileStat;
use crate::{Error, Result, Stats};

pub struct Segment {
    pub version: i64,
    /// The paths of its parts, if there is one.
    pub checkpoint: Vec<String>,
    /// The paths of those after the checkpoint, in order.
    pub commits: Vec<String>,
}

/// By their versions.
#[derive(Default)]
struct Files<'a> {
    commits: BTreeMap<i64, (&'a str, &'a FileStat)>,
    /// Only those that have all their parts.
    checkpoints: BTreeMap<i64, Vec<&'a str>>,
}

impl<'a> Files<'a> {
    fn of(log: &'a Log) -> Self {
        let (mut files, mut in_parts) = (Self::default(), BTreeMap::<(i64, usize), Vec<&str>>::new());
        for (name, stat) in &log.files {
            let words = Vec::from_iter(name.split('.'));
            let Ok(version) = words[0].parse() else { continue };
            match words[1..] {
                ["json"] => _ = files.commits.insert(version, (name, stat)),
                // Its writer has only begun.
                _ if stat.size == 0 => {}
                ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] => {
                    files.checkpoints.insert(version, vec![name]);
                }
                ["checkpoint", _, parts, "parquet"] => {
                    in_parts.entry((version, parts.parse().unwrap_or(0))).or_default().push(name);
                }
                _ => {}
            }
        }
        let complete = in_parts.into_iter().filter(|((_, parts), names)| names.len() == *parts);
        files.checkpoints.extend(complete.map(|((version, _), names)| (version, names)));
        files
    }

    /// The last commit up to a time. A commit's time is the one that it states as binding, or else its file's.
    fn version_at(&self, cache: &MetadataCache, log: &Log, time: i64, stats: &mut Stats) -> Result<Option<i64>> {
        let mut unstated = None;
        for (&version, (name, _)) in self.commits.iter().rev() {
            let actions = actions::read(cache, &log.path(name), stats)?;
            match actions.iter().find_map(|action| action.commit_info.as_ref()?["inCommitTimestamp"].as_i64()) {
                Some(stated) if stated <= time => return Ok(Some(version)),
                Some(_) => {}
                None => {
                    unstated = Some(version);
                    break;
                }
            }
        }
        let Some(last) = unstated else { return Ok(None) };
        let written =
            |stat: &FileStat| stat.modified[0].saturating_mul(1000).saturating_add(stat.modified[1] / 1_000_000);
        let early = self.commits.range(..=last).take_while(|(_, (_, stat))| written(stat) <= time);
        Ok(early.last().map(|(&version, _)| version))
    }
}

/// A copy of a log may lack its last commits. The checkpoint that is noted can show that, if the note is readable and has
/// not been rewritten since the log was listed.
fn check_tail(cache: &MetadataCache, log: &Log, newest: i64, stats: &mut Stats) -> Result<()> {
    let Some((_, listed)) = log.files.iter().find(|(name, _)| name == LAST_CHECKPOINT) else { return Ok(()) };
    let (storage, path) = (cache.storage(), log.path(LAST_CHECKPOINT));
    let noted =
        read::whole(storage, &path, stats, |bytes| Ok(serde_json::from_slice::<Json>(bytes).unwrap_or_default()));
    let is_as_listed =
        || storage.resolve(&path).and_then(|at| storage.stat(&at)).is_ok_and(|now| now.stamp == listed.stamp);
    match noted.ok().and_then(|noted| noted["version"].as_i64()).filter(|&version| version > newest && is_as_listed()) {
        Some(version) => {
            Err(Error::damaged(format!("the Delta Lake log ends at commit {newest}, but has had a version {version}")))
        }
        None => Ok(()),
    }
}

impl Segment {
    pub fn of(cache: &MetadataCache, log: &Log, as_of: AsOf, stats: &mut Stats) -> Result<Self> {
        let files = Files::of(log);
        let newest = files.commits.keys().chain(files.checkpoints.keys()).max();
        let newest = *newest.ok_or_else(|| Error::damaged("the Delta Lake log has no commit"))?;
        let version = match as_of {
            AsOf::Now => check_tail(cache, log, newest, stats).map(|()| newest)?,
            AsOf::Version(version) if (0..=newest).contains(&version) => version,
            AsOf::Version(_) => {
                return Err(Error::invalid(format!("the table has no {as_of}; its newest is {newest}")));
            }
            AsOf::Time(time) => files
                .version_at(cache, log, time, stats)?
                .ok_or_else(|| Error::invalid(format!("the table's log has no commit as early as {as_of}")))?,
        };
        let checkpoint = files.checkpoints.range(..=version).next_back();
        let commit = |own: i64| {
            let lacking = || format!("the Delta Lake log lacks commit {own}, which version {version} needs");
            match files.commits.get(&own) {
                Some((name, _)) => Ok(log.path(name)),
                None if version < newest => Err(Error::invalid(lacking()).noting("it may have been cleaned up")),
                None => Err(Error::damaged(lacking())),
            }
        };
        let versions = checkpoint.map_or(0, |(&own, _)| own)..=version;
        Ok(Self {
            version,
            checkpoint: checkpoint.into_iter().flat_map(|(_, names)| names).map(|name| log.path(name)).collect(),
            commits: versions.skip(usize::from(checkpoint.is_some())).map(commit).collect::<Result<_>>()?,
        })
    }
}
