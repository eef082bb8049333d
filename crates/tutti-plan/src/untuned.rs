//! The cost model's choice of a variant for each message size, where nothing has been measured.

use tutti_abi::{Number, Signature};

use crate::dispatch::{DispatchKey, Scalars};
use crate::model::{Cost, Model};

/// The length that is assumed for a message's inner dimensions, when a call gives them.
const TYPICAL_LENGTH: i128 = 4096;
/// A plan keeps a variant until the model has one that is this many times faster.
const WORTH_A_VARIANT: f64 = 1.15;

/// The position among `candidates` of the one to use from each size up. The first is from zero.
pub fn choose_by_size(
    model: &Model,
    signature: &Signature,
    candidates: &[Cost],
) -> Vec<(u64, usize)> {
    let mut chosen = vec![];
    for bytes in (12..=28).map(|bits| 1u64 << bits) {
        let words = typical_call(signature, bytes);
        let times: Vec<f64> =
            candidates.iter().map(|cost| model.microseconds(cost, signature, &words)).collect();
        let Some(best) = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])) else {
            break;
        };
        match chosen.last() {
            None => chosen.push((0, best)),
            Some(&(_, current)) if times[current] > WORTH_A_VARIANT * times[best] => {
                chosen.push((bytes / 4 * 3, best))
            }
            Some(_) => {}
        }
    }
    chosen
}

/// The launch words of a call of `bytes` whose outermost dimension varies. Other dimensions have the
/// typical length, and scalars without a default are one.
fn typical_call(signature: &Signature, bytes: u64) -> Vec<u64> {
    let key = DispatchKey::of(signature);
    let varied = key.open_dimensions(signature, &Scalars::new()).first().copied();
    let unbound = signature.scalars.iter().filter(|scalar| scalar.bind(None).is_err());
    let given: Scalars = unbound
        .filter(|scalar| Some(&*scalar.name) != varied)
        .map(|scalar| {
            let value = if scalar.is_dimension() { TYPICAL_LENGTH } else { 1 };
            (scalar.name.clone(), Number::Int(value))
        })
        .collect();
    let scalars = key.call_of(signature, &given, bytes).unwrap_or(given);
    signature.words(&scalars).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{exchange, model, rows};

    #[test]
    fn a_typical_call_varies_its_outermost_dimension() {
        assert_eq!(typical_call(&rows(), 1 << 20), [64, 4096, 4096]);
    }

    #[test]
    fn latency_wins_small_messages_and_bandwidth_large_ones() {
        let (two_shot, one_shot) = (exchange(2.0, 2.0), exchange(7.0, 1.0));
        let chosen = choose_by_size(&model(), &rows(), &[two_shot, one_shot]);
        assert!(matches!(chosen[..], [(0, 1), (4096.., 0)]), "{chosen:?}");
    }

    #[test]
    fn a_small_gain_is_not_worth_a_variant() {
        let candidates = [exchange(2.0, 1.0), exchange(1.9, 1.1)];
        assert_eq!(choose_by_size(&model(), &rows(), &candidates), [(0, 0)]);
    }
}
