//! The operator `||` as a function, which can be bounded as any other is. `a || b || c` is one call.

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};

const NAME: &str = "||";

pub fn function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(Concat(Signature::variadic_any(Volatility::Immutable)).into()));
    FUNCTION.clone()
}

pub fn register(mut state: SessionState) -> Result<SessionState> {
    state.register_udf(function()).map(|_| state)
}

pub fn operands(left: Expr, right: Expr) -> Vec<Expr> {
    let mut all = match left {
        Expr::ScalarFunction(call) if call.name() == NAME => call.args,
        left => vec![left],
    };
    all.push(right);
    all
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Concat(Signature);

impl ScalarUDFImpl for Concat {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let joined = |left, right| BinaryTypeCoercer::new(&left, &Operator::StringConcat, right).get_result_type();
        types[1..].iter().try_fold(types[0].clone(), joined)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types = Vec::from_iter(args.arg_fields.iter().map(|field| field.data_type().clone()));
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(NAME, self.return_type(&types)?, nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let options = RecordBatchOptions::new().with_row_count(Some(args.number_rows));
        let join = |left, right| {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            let [left, right] = [left, right].map(|operand| match operand {
                ColumnarValue::Scalar(value) => Arc::new(Literal::new(value)) as Arc<dyn PhysicalExpr>,
                ColumnarValue::Array(array) => {
                    fields.push(Field::new(NAME, array.data_type().clone(), true));
                    columns.push(array);
                    Arc::new(Column::new(NAME, columns.len() - 1))
                }
            });
            let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
            BinaryExpr::new(left, Operator::StringConcat, right).evaluate(&batch)
        };
        let mut operands = args.args.into_iter();
        let first = operands.next().ok_or_else(|| internal_datafusion_err!("|| has no operand"))?;
        operands.try_fold(first, join)
    }
}
