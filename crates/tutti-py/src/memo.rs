//! Reading a call's tensors. That is done through their Python methods and DLPack, so that one
//! build serves every release of PyTorch.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tutti_abi::{DType, Number, Tensor};

use crate::dlpack::{Kind, Reader};
use crate::error::{Failure, refuse};
use crate::torch::{Guard, Torch};

/// The latest call, since the next is most often like it.
#[derive(Default)]
pub struct Memo {
    /// PyTorch's dtypes so far.
    dtypes: Vec<(Py<PyAny>, DType)>,
    pub given: Vec<Option<(DType, Vec<u64>)>>,
    /// For each of those: its class's reader, and its kind if that agreed with the Python methods.
    readers: Vec<Option<(Reader, Option<Kind>)>>,
    /// For those: the position among the loaded programs, and its dimensions.
    pub resolved: Option<(usize, Vec<Option<i64>>)>,
    /// Each tensor's address, and its strides unless it is dense.
    pub places: Vec<(u64, Option<Vec<u64>>)>,
    pub scalars: Vec<Option<Number>>,
    pub guards: Vec<Guard>,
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
    /// Starts a call with this many tensors.
    pub fn begin(&mut self, tensors: usize) {
        self.places.clear();
        self.given.resize(tensors, None);
        self.readers.resize_with(tensors, || None);
    }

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
    pub fn read(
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
