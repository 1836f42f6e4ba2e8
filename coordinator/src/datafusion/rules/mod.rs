//! The engine's three lists of rules, to which each part of pagescan adds its own.

pub mod analyzer;
pub mod checkpoints;
pub mod physical;
pub mod rewrite;

use std::sync::Arc;

use datafusion::optimizer::{Analyzer, AnalyzerRule, Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

/// Each list runs in order.
pub struct Rules {
    pub analyzer: Vec<Arc<dyn AnalyzerRule + Send + Sync>>,
    pub optimizer: Vec<Arc<dyn OptimizerRule + Send + Sync>>,
    pub physical: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
}

impl Rules {
    pub fn of_engine() -> Self {
        Self {
            analyzer: Analyzer::new().rules,
            optimizer: Optimizer::new().rules,
            physical: PhysicalOptimizer::new().rules,
        }
    }

    /// Where the engine's physical rule of this name stands.
    pub fn physical_at(&self, name: &str) -> usize {
        self.physical.iter().position(|rule| rule.name() == name).expect("the engine has this rule")
    }
}
