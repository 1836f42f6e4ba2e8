//! A cast to `VARCHAR(n)` keeps `n` characters. The engine drops the length. This function is `left` under the name
//! that the cast would give its column, and is gone before the plan runs.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::unicode::left;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub const NAME: &str = "cast to length";

pub fn function(name: &str) -> Option<Arc<ScalarUDF>> {
    let signature = || Signature::exact(vec![DataType::Utf8View, DataType::Int64], Volatility::Immutable);
    (name == NAME).then(|| Arc::new(ToLength(signature()).into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToLength(Signature);

impl ScalarUDFImpl for ToLength {
    fn name(&self) -> &str {
        NAME
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args.first().map(|text| text.schema_name().to_string()).unwrap_or_default())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        left().return_type(types)
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(left().call(args)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        left().invoke_with_args(args)
    }
}
