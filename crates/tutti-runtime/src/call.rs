//! Calls on a group's own buffers. Their bounds are known, which is what makes launching safe.

use std::collections::BTreeMap;
use std::sync::Arc;

use tutti_abi::Number;
use tutti_bundle::Program;

use crate::buffer::View;
use crate::device::Launch;
use crate::error::Error;
use crate::kernel::Kernel;
use crate::packed::{Packed, refuse};
use crate::packer::{Packer, Pointer};
use crate::queue::Held;
use crate::scratch::Lifetime;

/// What one rank passes.
#[derive(Clone, Default)]
pub struct Arguments {
    /// Dimensions and scalar parameters. Those with defaults may be left out.
    pub scalars: BTreeMap<String, Number>,
    /// In the order of the kernel's parameters.
    pub tensors: Vec<View>,
}

/// The arguments of each of this process's ranks.
#[derive(Clone)]
pub struct Call {
    pub ranks: Vec<Arguments>,
}

impl Call {
    /// A call in which each of this many ranks passes its own copies of the same buffers.
    pub fn alike(ranks: u32, arguments: Arguments) -> Self {
        Self { ranks: vec![arguments; ranks as usize] }
    }

    /// The launch of each rank, and what must outlive them.
    pub(crate) fn prepare(
        &self,
        kernel: &Kernel,
        packer: &Packer,
    ) -> Result<(Vec<Launch>, Held), Error> {
        let (program, ranks) = (kernel.program(), packer.supply.ranks);
        let tensors = &program.signature.tensors;
        if self.ranks.len() != ranks.devices.len()
            || self.ranks.iter().any(|rank| rank.tensors.len() != tensors.len())
        {
            return Err(Error::Call(format!(
                "the call must give {} tensors for each of {} ranks",
                tensors.len(),
                ranks.devices.len()
            )));
        }
        let scalars = self
            .ranks
            .iter()
            .map(|arguments| bind(program, arguments))
            .collect::<Result<Vec<_>, _>>()?;
        check_agreement(program, &scalars)?;
        // By tensor, and then by rank. Ranks of one process may each have their own offset.
        let addresses = |index: usize| {
            let address = |(rank, arguments): (u32, &Arguments)| {
                let View { buffer, offset, .. } = &arguments.tensors[index];
                buffer.range(ranks, rank, 0, 0).map(|base| base.wrapping_add(*offset))
            };
            let all: Result<Vec<u64>, _> = ranks.own().zip(&self.ranks).map(address).collect();
            all.map_err(|problem| refuse(&tensors[index], problem))
        };
        let addresses = (0..tensors.len()).map(addresses).collect::<Result<Vec<_>, _>>()?;

        let (mut launches, mut all): (_, Vec<Packed>) = (vec![], vec![]);
        for (local, (rank, arguments)) in ranks.own().zip(&self.ranks).enumerate() {
            let pointers =
                arguments.tensors.iter().zip(&addresses).map(|(view, addresses)| Pointer {
                    address: addresses[local],
                    strides: view.strides.as_deref(),
                    peers: (!ranks.is_joined() && !view.buffer.addresses().is_empty())
                        .then_some(addresses),
                });
            let scalars = program
                .signature
                .scalars
                .iter()
                .map(|scalar| arguments.scalars.get(&scalar.name).copied());
            let mut packed = Packed::default();
            let grid =
                packer.pack(kernel, local, scalars, pointers, Lifetime::Launch, &mut packed)?;
            for (index, (tensor, view)) in tensors.iter().zip(&arguments.tensors).enumerate() {
                if let bytes @ 1.. = packed.placed[index].bytes {
                    view.buffer
                        .range(ranks, rank, view.offset, bytes)
                        .map_err(|problem| refuse(tensor, problem))?;
                }
                if tensor.access.is_symmetric()
                    && all
                        .first()
                        .is_some_and(|first| first.strides(index) != packed.strides(index))
                {
                    return Err(refuse(
                        tensor,
                        "is symmetric, but its strides differ between ranks".into(),
                    ));
                }
            }
            launches.push(Launch { grid, words: packed.words.clone() });
            all.push(packed);
        }
        let views = self.ranks.iter().flat_map(|rank| &rank.tensors);
        // Ranks that do not communicate may differ in size, and so in variant and in scratch.
        let scratch = all.into_iter().flat_map(|packed| packed.scratch);
        let buffers: Vec<_> = views.map(|view| view.buffer.clone()).chain(scratch).collect();
        Ok((launches, Arc::new((kernel.loaded.clone(), buffers))))
    }
}

fn bind(program: &Program, arguments: &Arguments) -> Result<Vec<u64>, Error> {
    let signature = &program.signature;
    match arguments
        .scalars
        .keys()
        .find(|name| signature.scalars.iter().all(|scalar| scalar.name != **name))
    {
        Some(name) => Err(Error::Argument {
            name: name.clone(),
            problem: format!("is not a scalar or a dimension of `{}`", program.identity.kernel),
        }),
        None => Ok(signature.words(&arguments.scalars)?),
    }
}

fn check_agreement(program: &Program, scalars: &[Vec<u64>]) -> Result<(), Error> {
    let signature = &program.signature;
    let symmetric = signature
        .tensors
        .iter()
        .chain(program.variants.iter().flat_map(|variant| &variant.scratch))
        .any(|tensor| {
            tensor.access.is_symmetric()
                && tensor.shape.iter().any(|size| !size.scalars().is_empty())
        });
    for (index, scalar) in signature
        .scalars
        .iter()
        .enumerate()
        .filter(|(_, scalar)| scalar.agreed && (program.communicates || symmetric))
    {
        if let Some(rank) = scalars.iter().position(|words| words[index] != scalars[0][index]) {
            let [first, other] = [0, rank].map(|rank| scalar.dtype.integer(scalars[rank][index]));
            let values = if scalar.dtype.is_float() {
                format!("differs on ranks 0 and {rank}")
            } else {
                format!("is {first} on rank 0 and {other} on rank {rank}")
            };
            return Err(Error::Argument {
                name: scalar.name.clone(),
                problem: format!("must be the same on every rank, but {values}"),
            });
        }
    }
    Ok(())
}
