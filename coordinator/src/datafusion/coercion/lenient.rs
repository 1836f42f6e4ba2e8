//! Lets calls such as `coalesce(until, '9999-12-31')` and `price = any([4.15])` through the engine's planner, which
//! checks a function's argument types before any rule can coerce them.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use pagescan_format::types::{leaf_types, map_leaves, retyped};

use super::common_type::arguments_of_one_type;
use crate::datafusion::delegate::delegate;
use crate::datafusion::functions::uuids;

/// For the session that plans. Coercing a plan puts the functions themselves back.
pub fn register(mut state: SessionState) -> Result<SessionState> {
    // A signature of one's own cannot take `make_array()`, which has no arguments.
    let wanted = |name: &str| arguments_of_one_type(name).is_some() && name != "make_array";
    let own = state.scalar_functions().iter().filter(|(name, own)| *name == own.name() && wanted(name));
    for own in Vec::from_iter(own.map(|(_, own)| own.clone())) {
        state.register_udf(Arc::new(Lenient(own).into()))?;
    }
    Ok(state)
}

pub fn unwrapped(function: &ScalarUDF) -> Option<Arc<ScalarUDF>> {
    Some(function.inner().downcast_ref::<Lenient>()?.0.clone())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Lenient(Arc<ScalarUDF>);

/// Roughly as they will be: text, floats and times take the type of a time, UUID or decimal among the others.
fn as_if_coerced(fields: &[FieldRef]) -> Vec<FieldRef> {
    let leaves = || fields.iter().flat_map(|field| leaf_types(field.data_type()));
    let timestamp = leaves().find(|leaf| matches!(leaf, DataType::Timestamp(..)));
    let leading =
        timestamp.or_else(|| leaves().find(|leaf| leaf.is_temporal() || leaf.is_decimal() || **leaf == uuids::TYPE));
    let follow = |leaf: &DataType| match leading {
        Some(leading) if leaf.is_string() || (leaf.is_temporal() && leading.is_temporal()) => leading.clone(),
        Some(leading) if leading.is_decimal() && (leaf.is_floating() || leaf.is_decimal()) => leading.clone(),
        _ => leaf.clone(),
    };
    fields.iter().map(|field| retyped(field, map_leaves(field.data_type(), &follow))).collect()
}

impl ScalarUDFImpl for Lenient {
    delegate!(0: name, aliases, return_type, return_field_from_args);

    fn signature(&self) -> &Signature {
        static OWN: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &OWN
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let fields = Vec::from_iter(types.iter().map(|own| Arc::new(Field::new("", own.clone(), true))));
        let coerced = fields_with_udf(&fields, &*self.0)
            .or_else(|refusal| fields_with_udf(&as_if_coerced(&fields), &*self.0).map_err(|_| refusal))?;
        Ok(coerced.iter().map(|field| field.data_type().clone()).collect())
    }

    /// The arguments of a table function are simplified without being coerced.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(self.0.call(arguments)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(arguments)
    }
}
