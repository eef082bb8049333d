//! What a call asks of PyTorch, and tells it, beside its tensors' places.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

pub struct Torch {
    any_requires_grad: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    increment_version: Py<PyAny>,
    dispatch_modes: Py<PyAny>,
    is_tracing: Py<PyAny>,
    forward_ad: Py<PyModule>,
    /// The `__torch_dispatch__` of a class that has none of its own.
    no_dispatch: Py<PyAny>,
}

impl Torch {
    pub fn get(py: Python) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let core = py.import("torch._C")?;
            let function = |name| core.getattr(name).map(Bound::unbind);
            Ok(Self {
                any_requires_grad: function("_any_requires_grad")?,
                is_grad_enabled: function("is_grad_enabled")?,
                increment_version: function("_increment_version")?,
                dispatch_modes: function("_len_torch_dispatch_stack")?,
                is_tracing: function("_is_tracing")?,
                forward_ad: py.import("torch.autograd.forward_ad")?.unbind(),
                no_dispatch: function("_disabled_torch_dispatch_impl")?,
            })
        })
    }

    /// Whether a tracer or a dispatch mode expects to see every operation.
    pub fn is_watching(&self, py: Python) -> PyResult<bool> {
        Ok(self.dispatch_modes.bind(py).call0()?.is_truthy()?
            || self.is_tracing.bind(py).call0()?.is_truthy()?)
    }

    /// Whether the tensors of `class` give operations a meaning of their own.
    pub fn dispatches(&self, class: &Bound<PyType>) -> PyResult<bool> {
        let own = class.getattr_opt(intern!(class.py(), "__torch_dispatch__"))?;
        Ok(own.is_some_and(|own| !own.is(&self.no_dispatch)))
    }

    /// Whether autograd may follow any of `arguments`, in either mode.
    pub fn differentiates(&self, arguments: &Bound<PyTuple>) -> PyResult<bool> {
        let py = arguments.py();
        let level = self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?;
        Ok(level.extract::<i64>()? >= 0
            || self.any_requires_grad.bind(py).call1(arguments)?.is_truthy()?
                && self.is_grad_enabled.bind(py).call0()?.is_truthy()?)
    }

    /// Tells autograd that the values which it has saved of these tensors are gone.
    pub fn overwrote(&self, tensors: Bound<PyTuple>) -> PyResult<()> {
        self.increment_version.bind(tensors.py()).call1((tensors,)).map(drop)
    }
}
