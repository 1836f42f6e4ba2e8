//! Finds the order of joins that builds and yields the fewest rows.

use super::cardinality::Cardinality;
use super::graph::{Graph, Set, is_within, members};

/// Every order of this many relations is tried, in some 30,000 steps.
const MAX_EXHAUSTIVE: usize = 10;
/// What putting a row into a hash table costs, where yielding one costs 1.
const BUILD_COST: f64 = 2.0;

/// The joins from the bottom up, each as its two inputs. The relation of a semi or anti join is alone, and second.
pub type Tree = Vec<[Set; 2]>;

/// What holds two inputs together, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    Keys,
    Condition,
    Nothing,
}

struct Search<'a> {
    graph: &'a Graph,
    cardinality: &'a Cardinality<'a>,
    /// For each relation, those with which it shares a key.
    neighbours: Vec<Set>,
}

pub fn best_tree(graph: &Graph, cardinality: &Cardinality<'_>) -> Tree {
    let mut neighbours = vec![0; graph.relations.len()];
    for class in &graph.classes {
        let all = class.iter().fold(0, |all, key| all | key.relations);
        members(all).for_each(|at| neighbours[at] |= all);
    }
    let search = Search { graph, cardinality, neighbours };
    (graph.relations.len() <= MAX_EXHAUSTIVE).then(|| search.exhaustive()).flatten().unwrap_or_else(|| search.greedy())
}

impl Search<'_> {
    /// `None` if these cannot be joined yet, or not this way round.
    fn tie(&self, left: Set, right: Set) -> Option<Tie> {
        let test = |set: Set| {
            self.graph.relations[set.trailing_zeros() as usize].test.as_ref().filter(|_| set.is_power_of_two())
        };
        let spans = |needs: Set| is_within(needs, left | right) && needs & left != 0 && needs & right != 0;
        match (test(left), test(right)) {
            (Some(_), _) => None,
            (_, Some(test)) => is_within(test.needs, left).then_some(Tie::Keys),
            _ if members(left).any(|at| self.neighbours[at] & right != 0) => Some(Tie::Keys),
            _ if self.graph.conditions.iter().any(|term| spans(term.relations)) => Some(Tie::Condition),
            _ => Some(Tie::Nothing),
        }
    }

    /// The best plan of each set comes from those of its parts. `None` unless keys connect all relations.
    fn exhaustive(&self) -> Option<Tree> {
        #[derive(Clone, Copy)]
        struct Best {
            cost: f64,
            rows: f64,
            left: Set,
        }
        let mut best: Vec<Option<Best>> = vec![None; 1 << self.graph.relations.len()];
        for set in 1..=self.graph.all() {
            let mut found = set.is_power_of_two().then_some((0.0, 0));
            let parts = std::iter::successors(Some(set), |part| Some((part - 1) & set).filter(|&part| part != 0));
            for left in parts.skip(1) {
                if let (Some(one), Some(other)) = (best[left as usize], best[(set ^ left) as usize]) {
                    let cost = one.cost + other.cost + BUILD_COST * one.rows.min(other.rows);
                    if found.is_none_or(|(least, _)| cost <= least) && self.tie(left, set ^ left) == Some(Tie::Keys) {
                        found = Some((cost, left));
                    }
                }
            }
            best[set as usize] = found.map(|(cost, left)| {
                let rows = self.cardinality.rows(set);
                Best { cost: if left == 0 { 0.0 } else { cost + rows }, rows, left }
            });
        }
        let (mut tree, mut open) = (Vec::new(), vec![self.graph.all()]);
        while let Some(set) = open.pop() {
            let left = best[set as usize]?.left;
            if left != 0 {
                tree.insert(0, [left, set ^ left]);
                open.extend([left, set ^ left]);
            }
        }
        Some(tree)
    }

    /// Each step makes the smallest of the best tied joins.
    fn greedy(&self) -> Tree {
        let (mut parts, mut tree) = (Vec::from_iter(members(self.graph.all()).map(|at| 1 << at)), Vec::new());
        loop {
            let pairs = parts.iter().flat_map(|&left| parts.iter().map(move |&right| [left, right]));
            let tied = pairs
                .filter(|[left, right]| left != right)
                .filter_map(|pair| Some((self.tie(pair[0], pair[1])?, pair)));
            let tied = Vec::from_iter(tied);
            let best = tied.iter().map(|(tie, _)| *tie).min();
            let sized = tied.iter().filter(|(tie, _)| Some(*tie) == best);
            let sized = sized.map(|&(_, [left, right])| (self.cardinality.rows(left | right), [left, right]));
            let Some((_, pair)) = sized.min_by(|one, other| one.0.total_cmp(&other.0)) else { return tree };
            parts.retain(|part| !pair.contains(part));
            parts.insert(0, pair[0] | pair[1]);
            tree.push(pair);
        }
    }
}
