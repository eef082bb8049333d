//! The calls that are timed, and the one on which candidates are checked.

use tutti_abi::{ScalarRole, Signature, Size};
use tutti_plan::{DispatchKey, Scalars, with_dimension};

use crate::TuneError;

/// The most bytes of a tensor in the call on which candidates meet the interpreter.
const PROBE_BYTES: u64 = 192 << 10;

/// How many neighbouring values of a dimension are tried, in search of one that assertions admit.
const NEIGHBOURS: u64 = 1 << 14;

/// The least value of a dimension from `least` up that the kernel's assertions admit, if one is near.
fn admitted(signature: &Signature, words: &[u64], dimension: usize, least: u64) -> Option<u64> {
    let mut words = words.to_vec();
    (least..least + NEIGHBOURS).find(|&value| {
        words[dimension] = value;
        signature.admits(&words, 1)
    })
}

/// `scalars`, with the longest dimensions cut until the interpreter is quick. They are cut to odd
/// lengths, so that tiles have edges, as far as the kernel's assertions allow.
pub fn probe_for(signature: &Signature, scalars: &Scalars) -> Result<Scalars, TuneError> {
    let mut probe = scalars.clone();
    loop {
        let words = signature.words(&probe)?;
        let large = signature.tensors.iter().filter(|tensor| {
            signature.bytes(tensor, &words).is_ok_and(|bytes| bytes > PROBE_BYTES)
        });
        let dimensions = large.flat_map(|tensor| &tensor.shape).flat_map(Size::scalars);
        let free = dimensions.filter(|&index| {
            signature.scalars[index].role == ScalarRole::Dimension && words[index] > 7
        });
        let cut = |index: usize| {
            let length = admitted(signature, &words, index, (words[index] * 2 / 3) | 1)?;
            (length < words[index]).then_some((index, length))
        };
        let Some((longest, length)) = free.filter_map(cut).max_by_key(|&(index, _)| words[index])
        else {
            return Ok(probe);
        };
        probe = with_dimension(&probe, &signature.scalars[longest].name, length);
    }
}

/// One call for each of the rising `sizes`, leaving out those that come to the same. A size that
/// the kernel's assertions refuse gives way to the next that they admit, if one is near.
pub fn calls_for(
    signature: &Signature,
    given: &Scalars,
    sizes: &[u64],
) -> Result<Vec<Scalars>, TuneError> {
    let key = DispatchKey::of(signature);
    let open = key.open_dimensions(signature, given);
    let varied = signature.scalars.iter().position(|scalar| open.contains(&&*scalar.name));
    let (mut calls, mut refused) = (vec![], vec![]);
    for &bytes in sizes {
        let call = key.call_of(signature, given, bytes)?;
        let Some(index) = varied else { return Ok(vec![call]) };
        let words = signature.words(&call)?;
        match admitted(signature, &words, index, words[index]) {
            Some(length) => calls.push(with_dimension(&call, open[0], length)),
            None => refused.push(call),
        }
    }
    calls.dedup();
    // With none left, making a call says why.
    Ok(if calls.is_empty() { refused } else { calls })
}
