//! Plans in stages only what can travel to the workers, and shows the stages in `EXPLAIN`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Explain, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_distributed::{
    DistributedCodec, DistributedExec, DistributedLeafExec, NetworkBoundaryExt, display_plan_ascii,
};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::future::BoxFuture;
use prost::Message;

use super::merges::merge_in_tasks;
use super::results::gather_in_tasks;
use crate::catalog::statement;
use crate::datafusion::{shared, workarounds};

type Plan = Arc<dyn ExecutionPlan>;

pub struct StagePlanner {
    pub distributed: Arc<dyn QueryPlanner + Send + Sync>,
    /// It plans for the coordinator alone.
    pub local: Arc<dyn Session>,
}

impl fmt::Debug for StagePlanner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("StagePlanner").finish_non_exhaustive()
    }
}

/// Encodes a leaf as nothing. Scans are large, and always travel.
#[derive(Debug)]
struct BlankLeaves;

impl PhysicalExtensionCodec for BlankLeaves {
    fn try_encode(&self, node: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        if node.is::<DistributedLeafExec>() { Ok(()) } else { plan_err!("{} has no encoding", node.name()) }
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        plan_err!("a trial encoding cannot be run")
    }
}

/// A stage is sent without the stages below it, so each of those becomes a leaf.
fn alone(stage: &Plan) -> Result<Plan> {
    let cut = |node: Plan| match node.is_network_boundary() {
        true => Ok(Transformed::yes(Arc::new(DistributedLeafExec::try_new(node.clone(), [node])?) as Plan)),
        false => Ok(Transformed::no(node)),
    };
    Ok(stage.clone().transform_down(cut)?.data)
}

/// Protobuf's decoder stops at 100 levels, which a long sum or `CASE` passes, and some operators have no encoding.
fn check_travels(plan: &Plan, session: &dyn Session) -> Result<()> {
    let real = Arc::new(DistributedCodec::new_combined_with_user(session.config()));
    let codec = ComposedPhysicalExtensionCodec::new(vec![real, Arc::new(BlankLeaves)]);
    let visited = plan.apply(|node| {
        if let Some(stage) = node.as_network_boundary().and_then(|edge| edge.input_stage().local_plan()) {
            let bytes = physical_plan_to_bytes_with_extension_codec(alone(stage)?, &codec)?;
            PhysicalPlanNode::decode(bytes).or_else(|_| plan_err!("a stage is nested too deeply"))?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map(drop)
}

impl StagePlanner {
    /// `None` if it must run on the coordinator, where it has the same answer.
    async fn in_stages(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Option<Plan>> {
        if workarounds::loses_a_clause(logical)? || shared::must_share(logical)? {
            return Ok(None);
        }
        let plan = self.distributed.create_physical_plan(logical, session).await?;
        let plan = gather_in_tasks(merge_in_tasks(plan)?)?;
        let travels = check_travels(&plan, session);
        Ok(travels.inspect_err(|why| tracing::debug!("planning without stages: {why}")).ok().map(|()| plan))
    }

    async fn explain(&self, logical: &LogicalPlan, explain: &Explain, session: &dyn Session) -> Result<Plan> {
        let before = statement::with(|statement| statement.stats.clone());
        // The engine's own explanation shows any error.
        let staged = self.in_stages(&explain.plan, session).await.ok().flatten();
        statement::with(|statement| statement.stats = before);
        let Some(staged) = staged.filter(|plan| plan.is::<DistributedExec>()) else {
            return self.locally(logical).await;
        };
        let whole = self.distributed.create_physical_plan(logical, session).await?;
        let Some(lines) = whole.downcast_ref::<ExplainExec>() else { return Ok(whole) };
        let with_stages = |line: &StringifiedPlan| match line.plan_type {
            PlanType::FinalPhysicalPlan => {
                StringifiedPlan::new(PlanType::FinalPhysicalPlan, display_plan_ascii(staged.as_ref(), false))
            }
            _ => line.clone(),
        };
        let all = lines.stringified_plans().iter().map(with_stages).collect();
        Ok(Arc::new(ExplainExec::new(whole.schema(), all, lines.verbose())))
    }

    async fn locally(&self, logical: &LogicalPlan) -> Result<Plan> {
        self.local.query_planner().create_physical_plan(logical, self.local.as_ref()).await
    }

    fn plan<'a>(&'a self, logical: &'a LogicalPlan, session: &'a dyn Session) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            if let LogicalPlan::Explain(explain) = logical {
                return self.explain(logical, explain, session).await;
            }
            // Scans count what they prune as they are planned.
            let before = statement::with(|statement| statement.stats.clone());
            if let Some(plan) = self.in_stages(logical, session).await? {
                return Ok(plan);
            }
            statement::with(|statement| statement.stats = before);
            self.locally(logical).await
        })
    }
}

#[async_trait]
impl QueryPlanner for StagePlanner {
    async fn create_physical_plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        self.plan(logical, session).await
    }
}
