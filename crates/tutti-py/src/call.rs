//! One call with PyTorch's tensors.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyString, PyTuple};
use tutti::runtime::{Pointer, Stream};
use tutti_abi::Number;

use crate::error::{Failure, refuse};
use crate::group::show;
use crate::kernel::{Kernel, State};
use crate::memo::Memo;
use crate::origin::{dimensions, has_dtypes};
use crate::torch::Torch;

pub fn number(name: &str, value: &Bound<PyAny>) -> Result<Number, Failure> {
    let whole = (!value.is_instance_of::<PyFloat>()).then(|| value.extract().ok()).flatten();
    let number = whole.map(Number::Int).or_else(|| value.extract().ok().map(Number::Float));
    number.ok_or_else(|| {
        refuse(format!("the argument `{name}` must be a number, not {}", value.get_type()))
    })
}

/// A warning if `program` is a fused product, and has only a share of the GPU to multiply on.
fn cramped(ranks: &tutti::runtime::Group, program: &tutti::bundle::Program) -> Option<String> {
    let groups = ranks.options().side_by_side;
    let multiplies = program.variants.iter().any(|own| own.choices.contains_key("tile-depth"));
    let is_on_gpu = ranks.platform().topology != tutti::bundle::Topology::Host;
    (groups > 1 && is_on_gpu && multiplies && program.communicates).then(|| {
        format!(
            "`{}` leaves room for {groups} communicators to run at once, so a call with many rows takes up to {groups} times as long as it could; \
             if only one runs at a time, pass `side_by_side=1` to `Communicator`, or for `torch.compile` set TUTTI_SIDE_BY_SIDE=1",
            program.identity.kernel
        )
    })
}

impl Kernel {
    /// The program for the memo's tensors, which is compiled and loaded the first time.
    fn resolve(&self, py: Python, state: &mut State) -> Result<(usize, Vec<Option<i64>>), Failure> {
        let State { table, loaded, memo, .. } = state;
        let fits = |(position, kernel): (usize, &tutti::runtime::Kernel)| {
            let signature = Some(&kernel.program().signature)
                .filter(|signature| has_dtypes(signature, &memo.given))?;
            Some((position, dimensions(signature, &memo.given).ok()?))
        };
        if let Some(found) = loaded.iter().enumerate().find_map(fits) {
            return Ok(found);
        }
        let given = &memo.given;
        let (kernel, warnings) = self.group.get().waiting(py, |ranks| {
            ranks.faults()?;
            let (program, mut warnings) = self.origin.program(
                ranks,
                &self.settings,
                [table, &self.shipped],
                given,
                &self.open,
            )?;
            warnings.extend(cramped(ranks, &program));
            let kernel = ranks.load(&program)?;
            Ok(ranks.reserve(&kernel).map(|()| (kernel, warnings))?)
        })?;
        let values = dimensions(&kernel.program().signature, given)?;
        let position = loaded.len();
        loaded.push(kernel);
        state.warn(py, warnings)?;
        Ok((position, values))
    }

    /// Gives whether it has launched. Unless the package has `prepared` the call, it leaves alone
    /// one in which PyTorch has a part.
    pub fn call(
        &self,
        tensors: &Bound<PyTuple>,
        scalars: &Bound<PyDict>,
        prepared: bool,
    ) -> Result<bool, Failure> {
        let (py, group, declared) = (tensors.py(), self.group.get(), &self.open.tensors);
        if tensors.len() != declared.len() {
            return Err(refuse(format!(
                "the kernel takes {} tensors, not {}",
                declared.len(),
                tensors.len()
            )));
        }
        let torch = Torch::get(py)?;
        let state = &mut *self.state(py);
        state.memo.begin(declared.len());
        for (position, (declared, tensor)) in
            declared.iter().zip(tensors.iter_borrowed()).enumerate()
        {
            if !state.memo.read(position, declared, &tensor, group.ordinal, prepared)? {
                return Ok(false);
            }
        }
        if !prepared && !torch.is_plain(&mut state.memo.guards, tensors, scalars)? {
            return Ok(false);
        }
        let resolved = match state.memo.resolved.take() {
            Some(resolved) => resolved,
            None => self.resolve(py, state)?,
        };
        let Memo { resolved: slot, places, scalars: numbers, .. } = &mut state.memo;
        let (position, dimensions) = slot.insert(resolved);
        numbers.clear();
        numbers.extend(dimensions.iter().map(|value| value.map(|value| Number::Int(value.into()))));
        for (name, value) in scalars {
            let name = name.cast::<PyString>().map_err(PyErr::from)?.to_cow()?;
            let index = self.open.scalars.iter().position(|scalar| scalar.name == name);
            let index = index.ok_or_else(|| {
                refuse(format!("the kernel has no scalar `{name}`; a `Const` is given to `load`"))
            })?;
            // The tensors say how large they are.
            let given = number(&name, &value)?;
            if numbers[index].replace(given).is_some_and(|shown| shown != given) {
                return Err(refuse(format!(
                    "`{name}` is given as {given}, but the tensors' shapes say otherwise"
                )));
            }
        }

        let (kernel, on_gpu) = (&state.loaded[*position], group.ordinal >= 0);
        let stream = if on_gpu {
            Stream::Foreign(group.current_stream.call1(py, (group.ordinal,))?.extract(py)?)
        } else {
            Stream::Own
        };
        let launch = |ranks: &mut tutti::runtime::Group| {
            let pointers = places.iter().map(|(address, strides)| Pointer {
                address: *address,
                strides: strides.as_deref(),
                peers: None,
            });
            // SAFETY: the tensors have these shapes on this device, and PyTorch keeps memory that is
            // freed from reuse until its stream has come that far. It never destroys its streams. What
            // the kernel and the group own waits for the GPU before it goes, and on the CPU so does the call.
            Ok(unsafe {
                ranks.launch_rank(kernel, group.rank, numbers.iter().copied(), pointers, stream)
            }?)
        };
        if on_gpu {
            launch(&mut group.lock(py))?;
        } else {
            let (printed, ended) = group.waiting(py, |ranks| {
                launch(ranks).and_then(|()| Ok((ranks.printed()?, ranks.synchronize())))
            })?;
            show(py, printed)?;
            ended?;
        }
        let written = self.written.iter().map(|&position| tensors.get_item(position).ok());
        torch.overwrote(PyTuple::new(py, written)?)?;
        Ok(true)
    }
}
