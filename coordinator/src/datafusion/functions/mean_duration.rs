//! `avg` of durations. The engine's own adds them in 64 bits, which in nanoseconds wrap round at 292 years.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::times::strict_cast;

pub fn function() -> Arc<AggregateUDF> {
    Arc::new(MeanDuration.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MeanDuration;

impl AggregateUDFImpl for MeanDuration {
    fn name(&self) -> &str {
        "avg_duration"
    }

    fn signature(&self) -> &Signature {
        static ONE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &ONE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field = |part| Arc::new(Field::new(format_state_name(args.name, part), DataType::Decimal128(38, 0), true));
        Ok(vec![field("sum"), field("count")])
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Mean { data_type: args.return_type().clone(), sum: 0, count: 0 }))
    }
}

#[derive(Debug)]
struct Mean {
    data_type: DataType,
    sum: i128,
    count: i128,
}

impl Mean {
    fn take_in(&mut self, durations: &ArrayRef, sign: i128) -> Result<()> {
        for ticks in strict_cast(durations, &DataType::Int64)?.as_primitive::<Int64Type>().iter().flatten() {
            (self.sum, self.count) = (self.sum + sign * i128::from(ticks), self.count + sign);
        }
        Ok(())
    }
}

impl Accumulator for Mean {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.take_in(&values[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.take_in(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let [sum, count] = [0, 1].map(|at| states[at].as_primitive::<Decimal128Type>().iter().flatten().sum::<i128>());
        (self.sum, self.count) = (self.sum + sum, self.count + count);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.sum, self.count].map(|part| ScalarValue::Decimal128(Some(part), 38, 0)).into())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::Int64(self.sum.checked_div(self.count).map(|mean| mean as i64)).cast_to(&self.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
