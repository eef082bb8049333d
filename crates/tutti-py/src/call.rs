//! One call with PyTorch's tensors. Those are read through their Python methods and DLPack, so that
//! one build serves every release of PyTorch.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyString, PyTuple};
use tutti::runtime::{Pointer, Stream};
use tutti_abi::{DType, Number, Tensor};

use crate::dlpack::{Kind, Reader};
use crate::error::{Failure, refuse};
use crate::kernel::{Kernel, State};
use crate::origin::{dimensions, has_dtypes};
use crate::torch::{Guard, Torch};

/// The latest call, since the next is most often like it.
#[derive(Default)]
pub struct Memo {
    /// PyTorch's dtypes so far.
    dtypes: Vec<(Py<PyAny>, DType)>,
    given: Vec<Option<(DType, Vec<u64>)>>,
    /// For each of those: its class's reader, and its kind if that agreed with the Python methods.
    readers: Vec<Option<(Reader, Option<Kind>)>>,
    /// For those: the position among the loaded programs, and its dimensions.
    resolved: Option<(usize, Vec<Option<i64>>)>,
    /// Each tensor's address, and its strides unless it is dense.
    places: Vec<(u64, Option<Vec<u64>>)>,
    scalars: Vec<Option<Number>>,
    guards: Vec<Guard>,
}

fn lengths<'py>(tuple: &Bound<'py, PyAny>) -> PyResult<impl Iterator<Item = u64> + use<'py>> {
    Ok(tuple.cast::<PyTuple>()?.iter().map(|length| length.extract().unwrap_or(u64::MAX)))
}

/// A tensor that has no storage gives its offset as its address.
fn has_memory(tensor: &Bound<PyAny>, address: u64, dtype: DType) -> bool {
    const BEYOND_ANY_OFFSET: u64 = 1 << 40;
    let offset = || tensor.call_method0(intern!(tensor.py(), "storage_offset"))?.extract::<u64>();
    address >= BEYOND_ANY_OFFSET
        || offset().is_ok_and(|offset| offset.wrapping_mul(dtype.bytes().into()) != address)
}

impl Memo {
    fn dtype(&mut self, name: &str, object: Bound<PyAny>) -> Result<DType, Failure> {
        if let Some((_, dtype)) = self.dtypes.iter().find(|(known, _)| object.is(known)) {
            return Ok(*dtype);
        }
        let text = object.to_string();
        let dtype = text.trim_start_matches("torch.").parse().map_err(|_| {
            refuse(format!("the argument `{name}` is {text}, which kernels do not have"))
        })?;
        self.dtypes.push((object.unbind(), dtype));
        Ok(dtype)
    }

    /// The address of a dense tensor that differs in nothing else from the latest in its position.
    fn alike(&self, position: usize, tensor: &Bound<PyAny>) -> Option<u64> {
        let ((reader, kind), (dtype, shape)) =
            (self.readers[position].as_ref()?, self.given[position].as_ref()?);
        let known = (*kind)?;
        let (kind, address, fits) = reader.dense(tensor, shape)?;
        (fits && kind == known && has_memory(tensor, address, *dtype)).then_some(address)
    }

    /// Gives false, and reads nothing, if the tensor's class has yet to see the call.
    fn read(
        &mut self,
        position: usize,
        Tensor { name, .. }: &Tensor,
        tensor: &Bound<PyAny>,
        ordinal: i32,
        prepared: bool,
    ) -> Result<bool, Failure> {
        if let Some(address) = self.alike(position, tensor) {
            self.places.push((address, None));
            return Ok(true);
        }
        let (py, earlier) = (tensor.py(), self.readers[position].take());
        let reader = earlier.map(|(reader, _)| reader).filter(|reader| reader.reads(tensor));
        let dispatches = reader.is_none() && Torch::get(py)?.dispatches(&tensor.get_type())?;
        if dispatches && !prepared {
            return Ok(false);
        }
        let Ok(device) = tensor
            .call_method0(intern!(py, "get_device"))
            .and_then(|device| device.extract::<i32>())
        else {
            return Err(refuse(format!(
                "the argument `{name}` must be a tensor, not {}",
                tensor.get_type()
            )));
        };
        if device != ordinal {
            return Err(refuse(format!(
                "the argument `{name}` is on {}, which is not the communicator's device",
                tensor.getattr("device")?
            )));
        }
        let (dtype, shape) = (
            self.dtype(name, tensor.getattr(intern!(py, "dtype"))?)?,
            tensor.getattr(intern!(py, "shape"))?,
        );
        match &self.given[position] {
            Some((known, earlier))
                if *known == dtype && lengths(&shape)?.eq(earlier.iter().copied()) => {}
            _ => {
                (self.given[position], self.resolved) =
                    (Some((dtype, lengths(&shape)?.collect())), None)
            }
        }
        let is_empty = lengths(&shape)?.any(|length| length == 0);
        let address =
            tensor.call_method0(intern!(py, "data_ptr")).and_then(|found| found.extract());
        let address = address.ok().filter(|&found| is_empty || has_memory(tensor, found, dtype));
        let address = address.ok_or_else(|| {
            refuse(format!(
                "the argument `{name}` is without memory of its own, like a meta, sparse, zero or freed tensor, or one within `torch.func`"
            ))
        })?;
        let strides = match tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? {
            true => None,
            false => Some(lengths(&tensor.call_method0(intern!(py, "stride"))?)?.collect()),
        };
        self.places.push((address, strides));

        let reader = reader.unwrap_or_else(|| Reader::new(tensor.get_type()));
        let agreed = reader.dense(tensor, &[]).filter(|found| address != 0 && found.1 == address);
        self.readers[position] = (!dispatches).then_some((reader, agreed.map(|(kind, ..)| kind)));
        Ok(true)
    }
}

fn number(name: &str, value: &Bound<PyAny>) -> Result<Number, Failure> {
    let whole = (!value.is_instance_of::<PyFloat>()).then(|| value.extract().ok()).flatten();
    let number = whole.map(Number::Int).or_else(|| value.extract().ok().map(Number::Float));
    number.ok_or_else(|| {
        refuse(format!("the argument `{name}` must be a number, not {}", value.get_type()))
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
            let (program, warnings) =
                self.origin.program(ranks, &self.settings, table, given, &self.open)?;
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
        state.memo.places.clear();
        state.memo.given.resize(declared.len(), None);
        state.memo.readers.resize_with(declared.len(), || None);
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
            group.waiting(py, |ranks| launch(ranks).and_then(|()| Ok(ranks.synchronize()?)))?;
        }
        let written = self.written.iter().map(|&position| tensors.get_item(position).ok());
        torch.overwrote(PyTuple::new(py, written)?)?;
        Ok(true)
    }
}
