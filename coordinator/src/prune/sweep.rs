//! Narrows a candidate's rows. Columns' pages need not line up: the filter is judged between every two
//! neighbouring rows at which what is known of any of its columns changes.

use pagescan_format::rows::RowRanges;
use pagescan_format::statistics::{Absent, Zone};

use super::candidate::Candidate;
use super::pruner::Pruner;

enum Change {
    Page(Zone),
    Absent(Absent),
}

/// `zones` cover the whole row group. Each of `pages` has its first row, its column's position, and its zone.
pub fn narrow(pruner: &Pruner<'_>, candidate: &mut Candidate, mut zones: Vec<Zone>, pages: Vec<(u64, usize, Zone)>) {
    let (mut changes, mut absent) = (Vec::new(), vec![None; zones.len()]);
    changes.extend(pages.into_iter().map(|(row, column, zone)| (row, column, Change::Page(zone))));
    for absence in &candidate.absences {
        absent[absence.column] = Some(absence.everywhere.clone());
        changes.extend(absence.by_row.iter().map(|(row, own)| (*row, absence.column, Change::Absent(own.clone()))));
    }
    changes.sort_by_key(|(row, ..)| *row);

    let (mut matching, mut start) = (RowRanges::default(), 0);
    let mut judge_up_to = |end: u64, zones: &[Zone]| {
        let rows = std::mem::replace(&mut start, end)..end;
        let is_open = !candidate.rows.overlapping(&rows).is_empty();
        if is_open && pruner.predicate.judge(|column| &zones[column]).can_be_true {
            candidate.rows.within(rows).ranges().iter().for_each(|range| matching.push(range.clone()));
        }
    };
    for (row, column, change) in changes {
        judge_up_to(row, &zones);
        match change {
            Change::Page(zone) => zones[column] = zone,
            Change::Absent(own) => absent[column] = Some(own),
        }
        zones[column].values.iter_mut().for_each(|values| values.absent = absent[column].clone());
    }
    judge_up_to(u64::MAX, &zones);
    candidate.rows = matching;
}
