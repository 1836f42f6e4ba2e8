//! The launcher of the kernels that are generated for a query.

use std::sync::Arc;

use crate::abi::QueryArgs;
use crate::runtime::device::QueryKernel;
use crate::runtime::lane::Lane;

impl Lane {
    /// # Safety
    /// The slots are those that the kernel was generated for, their columns have an element for each row, and
    /// the other arguments and `blocks` are as the step's source says.
    pub unsafe fn run_query(&mut self, kernel: &Arc<QueryKernel>, blocks: usize, args: QueryArgs) {
        self.launched.push(kernel.clone());
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel.name, kernel.function, blocks, QueryArgs { status: self.status, ..args }) }
    }
}
