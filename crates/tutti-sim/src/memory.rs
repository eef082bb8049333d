//! One rank's copy of a tensor, and which of its elements an access names.

use tutti_abi::DType;
use tutti_ir::Index;

use crate::error::SimError;
use crate::room::ensure_room;
use crate::tile::Tile;

#[derive(Clone, Debug)]
pub struct Memory {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
    /// Each element's [slack](Tile::slack). Empty while all are exact.
    pub slack: Vec<f64>,
    /// Whether a scatter has written each element. Empty until one has.
    scattered: Vec<bool>,
}

/// Stands for an element outside the tensor.
pub const OUTSIDE: usize = usize::MAX;

#[inline]
pub fn read(bytes: &[u8], dtype: DType, element: usize) -> u64 {
    fn word<const N: usize>(bytes: &[u8], element: usize) -> u64 {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&bytes[element * N..][..N]);
        u64::from_le_bytes(word)
    }
    match dtype.bytes() {
        1 if dtype == DType::Bool => (bytes[element] != 0).into(),
        1 => word::<1>(bytes, element),
        2 => word::<2>(bytes, element),
        4 => word::<4>(bytes, element),
        _ => word::<8>(bytes, element),
    }
}

/// For each lane of a tile of `shape`, the number of the element of `tensor` that `indices` name.
pub fn elements(tensor: &[u64], shape: &[usize], indices: &[(Index, &Tile)]) -> Vec<usize> {
    let mut elements = vec![0; shape.iter().product()];
    for (&(index, operand), &length) in indices.iter().zip(tensor) {
        let descend = |element: &mut usize, index: u64| {
            *element = if *element == OUTSIDE || index >= length {
                OUTSIDE
            } else {
                *element * length as usize + index as usize
            };
        };
        let start = operand.bits[0];
        match index {
            Index::Scalar => elements.iter_mut().for_each(|element| descend(element, start)),
            Index::Gather => elements
                .iter_mut()
                .zip(operand.broadcast(shape).bits)
                .for_each(|(element, index)| descend(element, index)),
            Index::Range(dimension) => {
                let inner: usize = shape[dimension as usize + 1..].iter().product();
                for row in elements.chunks_mut(inner * shape[dimension as usize]) {
                    for (position, lanes) in (0..).zip(row.chunks_mut(inner)) {
                        lanes
                            .iter_mut()
                            .for_each(|element| descend(element, start.wrapping_add(position)));
                    }
                }
            }
        }
    }
    elements
}

impl Memory {
    pub fn new(dtype: DType, shape: Vec<u64>, bytes: Vec<u8>) -> Self {
        Self { dtype, shape, bytes, slack: vec![], scattered: vec![] }
    }

    /// A `T` for each element.
    fn table<T: Clone>(&self, initial: T) -> Result<Vec<T>, SimError> {
        let count = self.bytes.len() / self.dtype.bytes() as usize;
        ensure_room((count * size_of::<T>()) as u64).map(|()| vec![initial; count])
    }

    /// Lets every element be anything.
    pub fn doubt(&mut self) -> Result<(), SimError> {
        self.table(f64::INFINITY).map(|slack| self.slack = slack)
    }

    pub fn load(&self, shape: Vec<usize>, elements: &[usize]) -> Tile {
        let element =
            |&element| if element == OUTSIDE { 0 } else { read(&self.bytes, self.dtype, element) };
        let inexact = if self.slack.is_empty() { &[] } else { elements };
        let slack = inexact
            .iter()
            .map(|&element| self.slack.get(element).copied().unwrap_or(0.0))
            .collect();
        Tile { shape, bits: elements.iter().map(element).collect(), slack }
    }

    /// Where a scatter hits an element that an earlier one wrote, either may win.
    pub fn store(
        &mut self,
        elements: &[usize],
        tile: &Tile,
        scatters: bool,
    ) -> Result<(), SimError> {
        if scatters && self.scattered.is_empty() {
            self.scattered = self.table(false)?;
        }
        let width = self.dtype.bytes() as usize;
        for (lane, (&element, &bits)) in elements
            .iter()
            .zip(&tile.bits)
            .enumerate()
            .filter(|(_, (element, _))| **element != OUTSIDE)
        {
            let contested = scatters && std::mem::replace(&mut self.scattered[element], true);
            let differs = || {
                read(&self.bytes, self.dtype, element) != bits
                    || self.slack.get(element).is_some_and(|&slack| slack > 0.0)
            };
            let slack = if contested && differs() { f64::INFINITY } else { tile.slack_of(lane) };
            if slack > 0.0 && self.slack.is_empty() {
                self.slack = self.table(0.0)?;
            }
            if let Some(known) = self.slack.get_mut(element) {
                *known = slack;
            }
            self.bytes[element * width..][..width]
                .iter_mut()
                .zip(bits.to_le_bytes())
                .for_each(|(byte, new)| *byte = new);
        }
        Ok(())
    }
}
