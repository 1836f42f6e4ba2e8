//! A scalar function that is null where an argument is, and takes its arguments in the types that they have.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub arguments: usize,
    /// The operator that it stands for, and whose column name it keeps.
    pub operator: Option<Operator>,
    pub returns: fn(&ReturnFieldArgs<'_>) -> Result<Field>,
    pub run: fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
}

impl Function {
    pub fn udf(&'static self) -> Arc<ScalarUDF> {
        Arc::new(Known(self).into())
    }

    pub fn call(&'static self, arguments: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), arguments))
    }
}

/// What `returns` gives for a result without metadata.
pub fn of_type(data_type: DataType) -> Result<Field> {
    Ok(Field::new("", data_type, true))
}

/// Applies `change` to a column, or to a constant, which stays one.
pub fn map_array(value: &ColumnarValue, change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    Ok(match value {
        ColumnarValue::Array(array) => ColumnarValue::Array(change(array)?),
        ColumnarValue::Scalar(one) => {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&change(&one.to_array()?)?, 0)?)
        }
    })
}

#[derive(Debug)]
struct Known(&'static Function);

impl PartialEq for Known {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Known {}

impl Hash for Known {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl ScalarUDFImpl for Known {
    fn name(&self) -> &str {
        self.0.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|argument| argument.schema_name().to_string()));
        Ok(match self.0.operator {
            Some(operator) => names.join(&format!(" {operator} ")),
            None => format!("{}({})", self.0.name, names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} has a return field", self.0.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        if arguments.arg_fields.len() != self.0.arguments {
            return plan_err!("{} takes {} arguments", self.0.name, self.0.arguments);
        }
        let nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new((self.0.returns)(&arguments)?.with_name(self.0.name).with_nullable(nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.0.run)(arguments)
    }
}
