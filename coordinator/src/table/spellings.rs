//! Gathers the columns, fields or partition keys of several sources by name.

use std::collections::HashMap;

use pagescan_protocol::names::folded;

pub struct Gathered<'a, T> {
    pub name: &'a str,
    /// Each after the number of its source, in order.
    pub members: Vec<(usize, T)>,
}

/// In the order in which the names first appear. Those that differ only in case are one, spelt in lower case if any source
/// does so. But where one source has two spellings of a name, each spelling stands alone.
pub fn gather<'a, T>(items: impl Iterator<Item = (usize, &'a str, T)>) -> Vec<Gathered<'a, T>> {
    let (mut all, mut positions) = (Vec::<Gathered<'a, T>>::new(), HashMap::new());
    let mut alike = HashMap::<String, Vec<usize>>::new();
    for (source, name, item) in items {
        let at = *positions.entry(name).or_insert_with(|| {
            alike.entry(folded(name).collect()).or_default().push(all.len());
            all.push(Gathered { name, members: Vec::new() });
            all.len() - 1
        });
        all[at].members.push((source, item));
    }
    for (lower, spellings) in alike.into_iter().filter(|(_, spellings)| spellings.len() > 1) {
        let mut sources = Vec::from_iter(spellings.iter().flat_map(|&at| &all[at].members).map(|(source, _)| *source));
        sources.sort_unstable();
        if sources.windows(2).any(|pair| pair[0] == pair[1]) {
            continue;
        }
        let mut members = Vec::from_iter(spellings.iter().flat_map(|&at| std::mem::take(&mut all[at].members)));
        members.sort_by_key(|(source, _)| *source);
        let name = all[positions.get(lower.as_str()).copied().unwrap_or(spellings[0])].name;
        all[spellings[0]] = Gathered { name, members };
    }
    all.retain(|gathered| !gathered.members.is_empty());
    all
}
