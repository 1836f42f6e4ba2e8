//! Finds a regular expression's groups within a match whose ends an [`super::automaton`] has found.
//!
//! The table is a list of states, which starts with the first. A state is a list of edges, in the order in which the
//! pattern prefers them. An edge takes one byte, and has three words of 32 bits:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | The least byte that it takes, and from bit 16 the greatest. 256 stands for the end of the match |
//! | 1 | Two bits for each group, which say that it starts or ends before that byte |
//! | 2 | Where the next state starts in the table, and from bit 20 the assertions that must hold before that byte |
//!
//! A word with all bits set ends a state.

use std::collections::HashMap;

use bytes::Bytes;
use regex_automata::nfa::thompson::{NFA, State, Transition};
use regex_automata::util::interpolate;
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;

/// As in `regex.cuh`.
const END_OF_MATCH: u32 = 256;
const END_OF_STATE: u32 = u32::MAX;
const GROUP_FOLLOWS: u8 = 0xff;

const MAX_GROUPS: usize = 16;

/// A replacement in the syntax of the `regex` crate, with each group as a byte that no text has and then its number.
/// `None` if it has a group by name, or one that the table has no bits for.
pub fn template(replacement: &str) -> Option<Vec<u8>> {
    let (mut template, mut has_far_group, mut has_name) = (Vec::new(), false, false);
    let by_number = |group: usize, template: &mut Vec<u8>| {
        has_far_group |= group >= MAX_GROUPS;
        template.extend([GROUP_FOLLOWS, group as u8]);
    };
    let by_name = |_: &str| {
        has_name = true;
        None
    };
    interpolate::bytes(replacement.as_bytes(), by_number, by_name, &mut template);
    (!has_far_group && !has_name).then_some(template)
}

pub fn has_groups(template: &[u8]) -> bool {
    template.contains(&GROUP_FOLLOWS)
}

/// `None` if the pattern has a rare assertion, or needs too large a table.
pub(super) fn table(nfa: &NFA, max_words: usize) -> Option<Bytes> {
    let (mut waiting, mut places) = (vec![nfa.start_anchored()], HashMap::new());
    let (mut table, mut links, mut steps_left) = (Vec::new(), Vec::new(), 16 * max_words);
    while let Some(state) = waiting.pop() {
        if places.contains_key(&state) {
            continue;
        }
        places.insert(state, table.len() as u32);
        for (Path { marks, looks, .. }, taken) in edges(nfa, state, &mut steps_left)? {
            let [least, greatest] = taken.map_or([END_OF_MATCH; 2], |own| [own.start, own.end].map(u32::from));
            table.extend([least | greatest << 16, marks, looks << 20]);
            links.extend(taken.map(|own| (table.len() - 1, own.next)));
            waiting.extend(taken.map(|own| own.next));
        }
        table.push(END_OF_STATE);
        if table.len() > max_words {
            return None;
        }
    }
    links.into_iter().for_each(|(word, next)| table[word] |= places[&next]);
    Some(table.into_iter().flat_map(u32::to_le_bytes).collect())
}

/// A way to a state that takes no byte.
#[derive(Clone, Copy)]
struct Path {
    to: StateID,
    marks: u32,
    looks: u32,
}

/// Each with the bytes that it takes, unless it ends the match.
fn edges(nfa: &NFA, from: StateID, steps_left: &mut usize) -> Option<Vec<(Path, Option<Transition>)>> {
    let (mut edges, mut paths) = (Vec::new(), vec![Path { to: from, marks: 0, looks: 0 }]);
    let mut seen = HashMap::<StateID, Vec<u32>>::new();
    while let Some(path) = paths.pop() {
        *steps_left = steps_left.checked_sub(1)?;
        // A path that is preferred has come here, and is open whenever this one is.
        let before = seen.entry(path.to).or_default();
        if before.iter().any(|looks| looks & !path.looks == 0) {
            continue;
        }
        before.push(path.looks);
        match nfa.state(path.to) {
            State::ByteRange { trans } => edges.push((path, Some(*trans))),
            State::Sparse(sparse) => edges.extend(sparse.transitions.iter().map(|own| (path, Some(*own)))),
            State::Match { .. } => edges.push((path, None)),
            State::Look { look, next } => paths.push(Path { to: *next, looks: path.looks | bit_of(*look)?, ..path }),
            State::Union { alternates } => paths.extend(alternates.iter().rev().map(|&to| Path { to, ..path })),
            State::BinaryUnion { alt1, alt2 } => paths.extend([*alt2, *alt1].map(|to| Path { to, ..path })),
            State::Capture { next, slot, .. } => {
                let marks = path.marks | 1_u32.checked_shl(slot.as_u32()).unwrap_or(0);
                paths.push(Path { to: *next, marks, ..path });
            }
            State::Fail => {}
            State::Dense(_) => return None,
        }
    }
    Some(edges)
}

/// As in `assertions_at` of `regex.cuh`. The automaton gives up before a word boundary meets a letter outside ASCII.
fn bit_of(look: Look) -> Option<u32> {
    Some(match look {
        Look::Start => 1,
        Look::End => 2,
        Look::StartLF => 4,
        Look::EndLF => 8,
        Look::WordAscii | Look::WordUnicode => 16,
        Look::WordAsciiNegate | Look::WordUnicodeNegate => 32,
        _ => return None,
    })
}
