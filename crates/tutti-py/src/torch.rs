//! What a call asks of PyTorch, and tells it, beside its tensors' places.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple, PyType};

pub struct Torch {
    is_grad_enabled: Py<PyAny>,
    increment_version: Py<PyAny>,
    dispatch_modes: Py<PyAny>,
    is_tracing: Py<PyAny>,
    tensor_guards: Py<PyAny>,
    forward_ad: Py<PyModule>,
    /// The `__torch_dispatch__` of a class that has none of its own.
    no_dispatch: Py<PyAny>,
}

/// A kind of call that `torch.jit` did not trace and that had no lazily negated tensor.
pub struct Guard {
    /// One of `torch.compile`'s guards. In one step it compares the tensors' classes, dispatch keys
    /// and `requires_grad`, and the thread's keys, which take twice as long to ask for one by one.
    check: Py<PyAny>,
    requires_grad: bool,
}

/// A kernel keeps a guard for the first few kinds of call.
const MAX_GUARDS: usize = 4;

fn requires_gradient(value: &Bound<PyAny>) -> PyResult<bool> {
    let own = value.getattr_opt(intern!(value.py(), "requires_grad"))?;
    own.map_or(Ok(false), |own| own.is_truthy())
}

impl Torch {
    pub fn get(py: Python) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let core = py.import("torch._C")?;
            let function = |name| core.getattr(name).map(Bound::unbind);
            let guards = core.getattr("_dynamo")?.getattr("guards")?;
            Ok(Self {
                is_grad_enabled: function("is_grad_enabled")?,
                increment_version: function("_increment_version")?,
                dispatch_modes: function("_len_torch_dispatch_stack")?,
                is_tracing: function("_is_tracing")?,
                tensor_guards: guards.getattr("TensorGuards")?.unbind(),
                forward_ad: py.import("torch.autograd.forward_ad")?.unbind(),
                no_dispatch: function("_disabled_torch_dispatch_impl")?,
            })
        })
    }

    /// Whether the tensors of `class` give operations a meaning of their own.
    pub fn dispatches(&self, class: &Bound<PyType>) -> PyResult<bool> {
        let own = class.getattr_opt(intern!(class.py(), "__torch_dispatch__"))?;
        Ok(own.is_some_and(|own| !own.is(&self.no_dispatch)))
    }

    /// Whether the arguments are no more than their memory and their values: no tracer expects to
    /// see the call, no tensor is lazily negated, and autograd follows none in either mode.
    pub fn is_plain(
        &self,
        guards: &mut Vec<Guard>,
        tensors: &Bound<PyTuple>,
        scalars: &Bound<PyDict>,
    ) -> PyResult<bool> {
        let py = tensors.py();
        // Guards overlook the modes that PyTorch traces with.
        if self.dispatch_modes.bind(py).call0()?.is_truthy()? {
            return Ok(false);
        }
        let passes = |guard: &&Guard| {
            guard.check.bind(py).call1(tensors).and_then(|same| same.is_truthy()).unwrap_or(false)
        };
        let known = guards.iter().find(passes).map(|guard| guard.requires_grad);
        let Some(mut requires_grad) =
            known.map_or_else(|| self.examine(guards, tensors), |known| Ok(Some(known)))?
        else {
            return Ok(false);
        };
        for (_, value) in scalars {
            if !value.is_instance_of::<PyFloat>() && !value.is_instance_of::<PyInt>() {
                requires_grad |= requires_gradient(&value)?;
            }
        }
        let dual_level = self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?;
        Ok(dual_level.extract::<i64>()? < 0
            && !(requires_grad && self.is_grad_enabled.bind(py).call0()?.is_truthy()?))
    }

    /// Whether any tensor requires a gradient, or nothing if no guard may admit such a call.
    fn examine(&self, guards: &mut Vec<Guard>, tensors: &Bound<PyTuple>) -> PyResult<Option<bool>> {
        let py = tensors.py();
        if self.is_tracing.bind(py).call0()?.is_truthy()? {
            return Ok(None);
        }
        let mut requires_grad = false;
        for tensor in tensors {
            requires_grad |= requires_gradient(&tensor)?;
            // The bit for conjugation changes only complex tensors, and kernels have none.
            if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
                return Ok(None);
            }
        }
        // A guard fails if one tensor is passed twice.
        let is_repeat = |(position, tensor): (usize, Bound<PyAny>)| {
            tensors.iter().take(position).any(|earlier| earlier.is(&tensor))
        };
        if guards.len() < MAX_GUARDS && !tensors.iter().enumerate().any(is_repeat) {
            guards.push(Guard { check: self.guard(tensors)?, requires_grad });
        }
        Ok(Some(requires_grad))
    }

    /// The check for tensors like these, of any lengths and strides.
    fn guard(&self, tensors: &Bound<PyTuple>) -> PyResult<Py<PyAny>> {
        let (py, options) = (tensors.py(), PyDict::new(tensors.py()));
        let open = |tensor: Bound<PyAny>| Ok(vec![None::<u64>; tensor.getattr("ndim")?.extract()?]);
        let open = tensors.iter().map(open).collect::<PyResult<Vec<_>>>()?;
        options.set_item("dynamic_dims_sizes", &open)?;
        options.set_item("dynamic_dims_strides", &open)?;
        Ok(self.tensor_guards.bind(py).call(tensors, Some(&options))?.getattr("check")?.unbind())
    }

    /// Tells autograd that the values which it has saved of these tensors are gone.
    pub fn overwrote(&self, tensors: Bound<PyTuple>) -> PyResult<()> {
        self.increment_version.bind(tensors.py()).call1((tensors,)).map(drop)
    }
}
