//! From a message size in bytes to the dimensions of a call.

use std::collections::BTreeMap;

use tutti_abi::{Number, ScalarRole, Signature, Size};

use crate::TuneError;

/// Dimensions and scalar parameters, by name.
pub type Scalars = BTreeMap<String, Number>;

/// The dimensions of the message that are neither specialised nor `given`, outermost first.
pub fn open_dimensions<'a>(signature: &'a Signature, given: &Scalars) -> Vec<&'a str> {
    let sizes = signature.message().into_iter().flat_map(|message| &message.shape);
    let mut open = vec![];
    for scalar in sizes.flat_map(Size::scalars).map(|index| &signature.scalars[index]) {
        if scalar.role == ScalarRole::Dimension
            && !given.contains_key(&scalar.name)
            && !open.contains(&&*scalar.name)
        {
            open.push(&scalar.name);
        }
    }
    open
}

/// The most bytes of a tensor in the call on which candidates meet the interpreter.
const PROBE_BYTES: u64 = 192 << 10;

/// How many neighbouring values of a dimension are tried, in search of one that assertions admit.
const NEIGHBOURS: u64 = 1 << 14;

fn with(scalars: &Scalars, name: &str, value: u64) -> Scalars {
    scalars.clone().into_iter().chain([(name.into(), Number::Int(value.into()))]).collect()
}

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
        probe = with(&probe, &signature.scalars[longest].name, length);
    }
}

/// One call for each of the rising `sizes`, leaving out those that come to the same. A size that
/// the kernel's assertions refuse gives way to the next that they admit, if one is near.
pub fn calls_for(
    signature: &Signature,
    given: &Scalars,
    sizes: &[u64],
) -> Result<Vec<Scalars>, TuneError> {
    let open = open_dimensions(signature, given);
    let varied = signature.scalars.iter().position(|scalar| open.contains(&&*scalar.name));
    let (mut calls, mut refused) = (vec![], vec![]);
    for &bytes in sizes {
        let call = scalars_for(signature, given, bytes)?;
        let Some(index) = varied else { return Ok(vec![call]) };
        let words = signature.words(&call)?;
        match admitted(signature, &words, index, words[index]) {
            Some(length) => calls.push(with(&call, open[0], length)),
            None => refused.push(call),
        }
    }
    calls.dedup();
    // With none left, making a call says why.
    Ok(if calls.is_empty() { refused } else { calls })
}

/// `given`, with the message's one open dimension at the least value that makes it `bytes` or more.
pub fn scalars_for(
    signature: &Signature,
    given: &Scalars,
    bytes: u64,
) -> Result<Scalars, TuneError> {
    let Some(message) = signature.message() else { return Ok(given.clone()) };
    let open = open_dimensions(signature, given);
    let name = match open[..] {
        [] => return Ok(given.clone()),
        [name] => name,
        _ => {
            return Err(TuneError::Sizes(format!(
                "the size of `{}` depends on {}; fix all but one with `--shape`",
                message.name,
                open.join(" and ")
            )));
        }
    };
    let with = |value| with(given, name, value);
    // An expression such as `N // world` needs more elements than the message has bytes.
    let (mut low, mut high) = (0, bytes.saturating_mul(1 << 16).min(1 << 48));
    while low < high {
        let (middle, scalars) = (low.midpoint(high), with(low.midpoint(high)));
        let words = signature.words(&scalars)?;
        if signature.bytes(message, &words).is_ok_and(|size| size < bytes) {
            low = middle + 1
        } else {
            high = middle
        }
    }
    Ok(with(low))
}
