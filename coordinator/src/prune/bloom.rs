//! Prunes by bloom filters, which their holders probe.

use std::collections::BTreeSet;

use pagescan_shared::expr::{Comparison, Expr};
use pagescan_shared::ids::ChunkId;
use pagescan_shared::prune::bloom::hashes;
use pagescan_shared::stats::Stats;
use pagescan_shared::value::Value;

use super::{Bounds, Candidate, Pruner};

/// What to ask of one chunk's filter.
pub struct Question {
    pub candidate: usize,
    pub chunk: ChunkId,
    /// A position in the predicate's columns.
    column: usize,
    /// Sorted, each with the hashes of the ways in which it may be stored.
    values: Vec<(Value, Vec<u64>)>,
}

impl Question {
    pub fn hashes(&self) -> Vec<u64> {
        self.values.iter().flat_map(|(_, hashes)| hashes).copied().collect()
    }
}

/// The values that the filter tests a column for equality with, sorted.
fn sought(filter: &Expr, column: usize) -> Vec<Value> {
    let (mut found, column) = (BTreeSet::new(), Expr::Column(column));
    filter.visit(&mut |expr| match expr {
        Expr::In { operand, values, .. } if **operand == column => found.extend(values.iter()),
        Expr::Compare(Comparison::Eq, left, right) => {
            if let (side, Expr::Literal(Some(value), _)) | (Expr::Literal(Some(value), _), side) = (&**left, &**right) {
                found.extend((*side == column).then_some(value));
            }
        }
        _ => {}
    });
    found.into_iter().cloned().collect()
}

/// Only values within a chunk's bounds are asked about.
pub fn questions(pruner: &Pruner<'_>, candidates: &[Candidate]) -> Vec<Question> {
    let mut questions = Vec::new();
    for (column, &in_scan) in pruner.predicate.columns.iter().enumerate() {
        let sought = pruner.spec.filter.as_ref().map(|filter| sought(filter, in_scan)).unwrap_or_default();
        for (at, candidate) in
            candidates.iter().enumerate().filter(|(_, candidate)| !sought.is_empty() && !candidate.settled)
        {
            let Bounds::Leaf(leaf) = pruner.bounds_of(&pruner.snapshot.files[candidate.file], in_scan) else {
                continue;
            };
            let chunk = leaf.chunk(candidate.row_group);
            let has_filter = leaf.footer.chunk(chunk).bloom_filter_offset().is_some();
            let Some(interval) = has_filter.then(|| leaf.of_chunk(candidate.row_group).values).flatten() else {
                continue;
            };
            let values: Vec<_> =
                interval.possible(&sought).filter_map(|value| Some((value.clone(), hashes(value, &leaf)?))).collect();
            if !values.is_empty() {
                questions.push(Question { candidate: at, chunk, column, values });
            }
        }
    }
    questions
}

/// `answers` says, for each hash of each question, whether the chunk may hold it.
pub fn prune(
    pruner: &Pruner<'_>,
    candidates: &mut Vec<Candidate>,
    questions: Vec<Question>,
    answers: Vec<Vec<bool>>,
    stats: &mut Stats,
) {
    for (question, answer) in questions.into_iter().zip(answers) {
        let mut rest = answer.as_slice();
        let is_absent =
            |(_, hashes): &(Value, Vec<u64>)| rest.split_off(..hashes.len()).is_some_and(|own| !own.contains(&true));
        let absent: Vec<Value> = question.values.into_iter().filter(is_absent).map(|(value, _)| value).collect();
        if !absent.is_empty() {
            candidates[question.candidate].absent.push((question.column, absent.into()));
        }
    }
    candidates.retain(|candidate| {
        let may_match = candidate.absent.is_empty() || {
            let zones = pruner.zones(&pruner.bounds(candidate.file), candidate);
            pruner.predicate.judge(|column| &zones[column]).can_be_true
        };
        stats.row_groups_pruned_by_bloom_filter += u64::from(!may_match);
        may_match
    });
}
