//! The kernels that depend on no query. Until NVRTC's cache has them, they take seconds to compile.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::backend::{Backend, Function, Module};
use crate::source::{self, Demand};
use crate::{Error, Result};

pub struct FixedKernels {
    modules: Vec<LazyModule>,
    /// The module of each kernel.
    module_of: HashMap<String, usize>,
}

struct LazyModule {
    demand: Demand,
    code: String,
    loaded: OnceLock<Result<Loaded>>,
}

struct Loaded {
    functions: HashMap<String, Function>,
    _module: Box<dyn Module>,
}

impl LazyModule {
    fn load(&self, backend: &dyn Backend) -> Result<&Loaded> {
        let compile = || {
            let module = backend.compile(&self.code)?;
            let functions = source::kernel_names(&self.code).map(|name| Ok((name.to_owned(), module.function(name)?)));
            Ok(Loaded { functions: functions.collect::<Result<_>>()?, _module: module })
        };
        self.loaded.get_or_init(compile).as_ref().map_err(Error::clone)
    }
}

impl FixedKernels {
    /// Nothing is compiled yet.
    pub fn new() -> Self {
        let (mut modules, mut module_of) = (Vec::new(), HashMap::new());
        for (demand, code) in source::fixed() {
            module_of.extend(source::kernel_names(&code).map(|name| (name.to_owned(), modules.len())));
            modules.push(LazyModule { demand, code, loaded: OnceLock::new() });
        }
        Self { modules, module_of }
    }

    /// Compiles the modules that are in this demand, side by side.
    pub fn compile(&self, backend: &dyn Backend, demand: Demand) -> Result<()> {
        std::thread::scope(|scope| {
            let wanted = self.modules.iter().filter(|module| module.demand == demand);
            let threads = Vec::from_iter(wanted.map(|module| scope.spawn(|| module.load(backend).map(drop))));
            // All are joined, even after a failure: glibc can crash on detaching a thread that is ending.
            let outcomes = threads.into_iter().map(|thread| thread.join().expect("compiling does not panic"));
            Vec::from_iter(outcomes).into_iter().collect()
        })
    }

    /// Compiles the kernel's module, unless that has been done.
    pub fn function(&self, backend: &dyn Backend, name: &str) -> Result<Function> {
        Ok(self.modules[self.module_of[name]].load(backend)?.functions[name])
    }
}
