//! Checks one rank's arguments, and packs them into the words of a launch. Compiled code stays
//! within the shapes that it is given. Nothing here allocates unless it fails.

use std::ops::Range;

use tutti_abi::{ArgumentLayout, Assertion, Number, Scalar, Signature, Tensor};
use tutti_bundle::Program;

use crate::device::Grid;
use crate::scratch::Lifetime;
use crate::{Buffer, Error, Group, Kernel};

/// A tensor in one rank's memory.
#[derive(Clone, Copy, Debug)]
pub struct Pointer<'a> {
    pub address: u64,
    /// In elements, one for each axis. `None` means dense and row-major.
    pub strides: Option<&'a [u64]>,
    /// For a `Symm` tensor, its address in each rank's memory, as this rank's device sees that. With
    /// `None`, it must lie in a buffer from [`Group::allocate`], at the same offset on every rank.
    pub peers: Option<&'a [u64]>,
}

/// One rank's tensor.
pub(crate) struct Placed {
    address: u64,
    /// From its first element to its last.
    pub bytes: u64,
    /// Where the strides of all axes but the last are, among the words.
    strides: Range<usize>,
}

/// A launch's words, and room to work them out in.
#[derive(Default)]
pub(crate) struct Packed {
    pub words: Vec<u64>,
    /// The parameters.
    pub placed: Vec<Placed>,
    /// The scratch and the mailboxes.
    pub scratch: Vec<Buffer>,
    scalars: Vec<u64>,
    /// The stride and the length of each axis of the tensor in hand.
    axes: Vec<(u64, u64)>,
}

pub(crate) fn refuse(tensor: &Tensor, problem: String) -> Error {
    Error::Argument { name: tensor.name.clone(), problem }
}

/// A call, with all that ranks must agree on.
fn describe(program: &Program, scalars: &[u64]) -> String {
    let agreed = program.signature.scalars.iter().zip(scalars).filter(|(scalar, _)| scalar.agreed);
    let show = |(scalar, &word): (&Scalar, &u64)| format!(", {}", scalar.show(word));
    format!("call {}{}", program.identity, agreed.map(show).collect::<String>())
}

#[cold]
fn refused(program: &Program, assertion: &Assertion, scalars: &[u64]) -> Error {
    let (Program { identity, source_name, signature, .. }, Assertion { line, message, .. }) =
        (program, assertion);
    let values = signature.show_read(assertion, scalars).join(", ");
    let call =
        if values.is_empty() { "every call".into() } else { format!("a call with {values}") };
    Error::Refused(format!("{source_name}:{line}: `{}` refuses {call}: {message}", identity.kernel))
}

impl Packed {
    pub fn with_room() -> Self {
        fn room<T>() -> Vec<T> {
            Vec::with_capacity(ArgumentLayout::MAX_WORDS as usize)
        }
        Self { words: room(), placed: room(), scratch: room(), scalars: room(), axes: room() }
    }

    pub fn strides(&self, tensor: usize) -> &[u64] {
        &self.words[self.placed[tensor].strides.clone()]
    }

    /// Sets the axes to those of `tensor`, as if it were dense.
    fn shape(&mut self, signature: &Signature, tensor: &Tensor) -> Result<(), Error> {
        self.axes.clear();
        for length in signature.lengths(tensor, &self.scalars) {
            self.axes.push((0, length?));
        }
        self.axes.iter_mut().rev().fold(1, |below, (stride, length)| {
            *stride = below;
            below * *length
        });
        Ok(())
    }

    /// Adds the strides of the tensor in hand to the words, and gives the bytes that it spans.
    fn lay_out(&mut self, tensor: &Tensor, given: Option<&[u64]>) -> Result<u64, String> {
        let axes = &mut self.axes;
        if let Some(given) = given {
            if given.len() != axes.len() {
                return Err(format!(
                    "has {} axes, but is given {} strides",
                    axes.len(),
                    given.len()
                ));
            }
            axes.iter_mut().zip(given).for_each(|((stride, _), given)| *stride = *given);
        }
        let empty = axes.iter().any(|&(_, length)| length == 0);
        self.words.extend(
            axes[..axes.len() - 1].iter().map(|&(stride, _)| if empty { 0 } else { stride }),
        );
        if empty {
            return Ok(0);
        }
        if let Some(&(stride @ (0 | 2..), 2..)) = axes.last() {
            return Err(format!(
                "has stride {stride} on its last axis, which must be dense; pass a contiguous copy"
            ));
        }
        axes.sort_unstable();
        let mut span = 1u64;
        for &(stride, length) in axes.iter().filter(|(_, length)| *length > 1) {
            if stride < span && tensor.access.is_writable() {
                return Err(format!(
                    "is written, but its strides {:?} make its elements overlap",
                    given.unwrap_or_default()
                ));
            }
            span = span.saturating_add(stride.saturating_mul(length - 1));
        }
        Ok(span.saturating_mul(tensor.dtype.bytes().into()))
    }

    fn push_scratch(&mut self, rank: u32, buffer: Buffer) {
        self.words.push(buffer.addresses()[rank as usize]);
        self.words.extend_from_slice(buffer.addresses());
        self.scratch.push(buffer);
    }

    fn check_overlaps(&self, program: &Program) -> Result<(), Error> {
        let (tensors, placed) = (&program.signature.tensors, &self.placed);
        for (a, b) in (0..placed.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let [first, second] = [&placed[a], &placed[b]]
                .map(|own| own.address..own.address.saturating_add(own.bytes));
            let meet = first.start.max(second.start) < first.end.min(second.end);
            if !meet || !(tensors[a].access.is_writable() || tensors[b].access.is_writable()) {
                continue;
            }
            let remedy =
                match program.in_place.contains(&(a, b)) || program.in_place.contains(&(b, a)) {
                    true if first == second && self.strides(a) == self.strides(b) => continue,
                    true => "they must be the same tensor or apart",
                    false => "this kernel needs them apart",
                };
            return Err(refuse(&tensors[a], format!("overlaps `{}`; {remedy}", tensors[b].name)));
        }
        Ok(())
    }
}

impl Group {
    /// The order of the words is that of [`ArgumentLayout`].
    pub(crate) fn pack<'a>(
        &self,
        kernel: &Kernel,
        local: usize,
        scalars: impl ExactSizeIterator<Item = Option<Number>>,
        tensors: impl ExactSizeIterator<Item = Pointer<'a>>,
        lifetime: Lifetime,
        packed: &mut Packed,
    ) -> Result<Grid, Error> {
        let (loaded, program, rank) = (&kernel.loaded, kernel.program(), self.first + local as u32);
        let signature = &program.signature;
        self.check_own(kernel)?;
        if (scalars.len(), tensors.len()) != (signature.scalars.len(), signature.tensors.len()) {
            let (tensors, scalars) = (signature.tensors.len(), signature.scalars.len());
            return Err(Error::Call(format!(
                "the call must give {tensors} tensors and {scalars} scalars"
            )));
        }
        packed.scalars.clear();
        for (scalar, given) in signature.scalars.iter().zip(scalars) {
            packed.scalars.push(scalar.bind(given)?);
        }
        if self.options.debug {
            self.agree(&describe(program, &packed.scalars), &[])?;
        }
        if let Some(assertion) = signature.refusal(&packed.scalars, rank, self.world) {
            return Err(refused(program, assertion, &packed.scalars));
        }
        let (number, blocks) = kernel.select(&packed.scalars)?;
        let (variant, functions) = (&program.variants[number], &loaded.variants[&number]);
        let states =
            self.state.as_ref().expect("a group has its state once it is made").addresses();

        packed.words.clear();
        packed.words.extend([rank.into(), blocks.into(), loaded.tag, states[rank as usize]]);
        packed.words.extend_from_slice(states);
        packed.words.extend_from_slice(&packed.scalars);
        packed.placed.clear();
        for (tensor, pointer) in signature.tensors.iter().zip(tensors) {
            packed.shape(signature, tensor)?;
            self.place(rank, tensor, pointer, packed).map_err(|problem| refuse(tensor, problem))?;
        }
        if !kernel.allows_overlap {
            packed.check_overlaps(program)?;
        }

        packed.scratch.clear();
        self.check_scratch(signature, variant, &packed.scalars)?;
        for (index, tensor) in variant.scratch.iter().enumerate() {
            let bytes = signature.bytes(tensor, &packed.scalars)?;
            packed.push_scratch(rank, self.scratch(kernel, (number, index), bytes, lifetime)?);
            packed.shape(signature, tensor)?;
            packed.lay_out(tensor, None).map_err(|problem| refuse(tensor, problem))?;
        }
        if let Some(mailboxes) = variant.mailboxes {
            packed.push_scratch(rank, self.mailboxes(kernel, number, blocks, lifetime)?);
            packed.words.push(mailboxes.block_bytes);
        }
        let (threads, wave, shared_bytes) = (variant.threads, variant.wave, variant.shared_bytes);
        Ok(Grid {
            function: functions.functions[local].handle,
            blocks,
            threads,
            wave,
            shared_bytes,
            overlap: functions.limit.pdl,
        })
    }

    fn place(
        &self,
        rank: u32,
        tensor: &Tensor,
        pointer: Pointer,
        packed: &mut Packed,
    ) -> Result<(), String> {
        let (first, address, width) =
            (packed.words.len(), pointer.address, u64::from(tensor.dtype.bytes()));
        let strides =
            first + 1 + if tensor.access.is_symmetric() { self.world as usize } else { 0 };
        packed.words.resize(strides, 0);
        let bytes = packed.lay_out(tensor, pointer.strides)?;
        packed.placed.push(Placed { address, bytes, strides: strides..packed.words.len() });
        if bytes == 0 {
            // No kernel touches it, so it needs no memory.
            return Ok(());
        }
        let (own, peers) = packed.words[first..strides].split_at_mut(1);
        own[0] = address;
        match pointer.peers {
            _ if address == 0 => return Err("is a null pointer".into()),
            _ if !address.is_multiple_of(width) => {
                return Err(format!(
                    "starts at byte {} of 256, which is not a multiple of its {width}-byte elements",
                    address % 256
                ));
            }
            _ if peers.is_empty() => {}
            Some(given) if given.len() == peers.len() && given[rank as usize] == address => {
                peers.copy_from_slice(given)
            }
            Some(_) => {
                return Err(format!(
                    "needs an address for each of {} ranks, with its own among them",
                    self.world
                ));
            }
            None => {
                let (buffer, offset) = self.find_symmetric(rank, address).ok_or(NOT_SYMMETRIC)?;
                buffer.range(self, rank, offset, bytes)?;
                peers
                    .iter_mut()
                    .zip(buffer.addresses())
                    .for_each(|(word, base)| *word = base + offset);
            }
        }
        Ok(())
    }
}

const NOT_SYMMETRIC: &str =
    "is `Symm`, but not in this group's symmetric memory, so peers cannot safely reach it";
