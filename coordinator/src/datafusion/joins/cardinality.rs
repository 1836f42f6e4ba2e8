//! Guesses the rows that any set of a graph's relations gives when joined, whatever their order.

use super::estimate::{Estimate, Key, MAX_ROWS, combined_keys, kept_share, share, shared_values};
use super::graph::{Graph, Set, is_within, members};

pub struct Cardinality<'a> {
    graph: &'a Graph,
    /// The columns of all relations.
    columns: Estimate,
    relations: Vec<Factor>,
    /// For each class, its relations and how many values they share.
    classes: Vec<(Set, f64)>,
    conditions: Vec<(Set, f64)>,
}

struct Factor {
    rows: f64,
    /// What it multiplies a set's rows by, before any key counts: its rows, or the share that its test keeps.
    factor: f64,
    /// Earlier relations with which it shares several keys, and by how much more often those match than independent
    /// keys would.
    composite: Vec<(usize, f64)>,
}

impl<'a> Cardinality<'a> {
    pub fn new(graph: &'a Graph, estimates: &[Estimate]) -> Self {
        let rows = estimates.iter().map(|estimate| estimate.rows).fold(1.0, f64::max);
        let columns = Estimate { rows, columns: estimates.iter().flat_map(|own| own.columns.clone()).collect() };
        let keys: Vec<Vec<(Set, Key)>> = (graph.classes.iter())
            .map(|class| class.iter().map(|key| (key.relations, columns.key(&key.expr))).collect())
            .collect();
        let class = |keys: &Vec<(Set, Key)>| {
            let (relations, keys): (Vec<Set>, Vec<Key>) = keys.iter().copied().unzip();
            (relations.into_iter().sum::<Set>(), shared_values(&keys))
        };
        let classes: Vec<(Set, f64)> = keys.iter().map(class).collect();

        let composite = |one: usize, other: usize| {
            let key = |class: &[(Set, Key)], at: usize| Some(class.iter().find(|key| key.0 == 1 << at)?.1);
            let shared =
                keys.iter().zip(&classes).filter_map(|(own, all)| Some(([key(own, one)?, key(own, other)?], all.1)));
            let (pairs, values): (Vec<[Key; 2]>, Vec<f64>) = shared.unzip();
            (pairs.len() > 1)
                .then(|| (other, (values.iter().product::<f64>() / combined_keys(&pairs)).clamp(1.0, MAX_ROWS)))
        };
        let factor = |(at, Estimate { rows, .. }): (usize, &Estimate)| {
            let kept = graph.relations[at].test.as_ref().map(|test| {
                let pairs = test.on.iter().map(|(one, other)| [columns.key(one), columns.key(other)]);
                let share = test.filter.as_ref().map_or(1.0, share) / combined_keys(&Vec::from_iter(pairs));
                kept_share(test.join_type, rows * share)
            });
            let composite = (0..at).filter_map(|other| composite(at, other)).collect();
            Factor { rows: *rows, factor: kept.unwrap_or(*rows), composite }
        };
        let relations = estimates.iter().enumerate().map(factor).collect();
        let conditions = graph.conditions.iter().map(|term| (term.relations, share(&term.expr))).collect();
        Self { graph, columns, relations, classes, conditions }
    }

    pub fn rows(&self, set: Set) -> f64 {
        if set.is_power_of_two() {
            return self.relations[set.trailing_zeros() as usize].rows;
        }
        let mut rows = 1.0;
        for at in members(set) {
            let (own, earlier) = (&self.relations[at], set & ((1 << at) - 1));
            let tied = self.classes.iter().filter(|(class, _)| class >> at & 1 == 1 && class & earlier != 0);
            let composite = own.composite.iter().filter(|(other, _)| earlier >> other & 1 == 1);
            let matches = own.factor / tied.map(|(_, values)| values).product::<f64>();
            rows = MAX_ROWS.min(rows * matches * composite.map(|(_, more)| *more).fold(1.0, f64::max));
        }
        let applied = self.conditions.iter().filter(|(needs, _)| is_within(*needs, set));
        (rows * applied.map(|(_, share)| share).product::<f64>()).max(1.0)
    }

    pub fn of_result(&self) -> Estimate {
        let columns = self.graph.output.iter().map(|column| self.columns.source(column)).collect();
        Estimate { rows: self.rows(self.graph.all()), columns }
    }
}
