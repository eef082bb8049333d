//! The cost model's choice of a variant for each call, where nothing has been measured.
//!
//! It models each candidate on a grid of calls, and takes the few that together serve them best.

use tutti_abi::{Cut, Number, ScalarRole, Signature};

use crate::chart::{Chart, midway};
use crate::dispatch::DispatchKey;
use crate::model::{Cost, Model};
use crate::scratch::ScratchLimit;

/// Another variant must bring the mean time down by this factor, unless it is worth having for some call.
const WORTH_IN_THE_MEAN: f64 = 1.03;
/// Times within this factor count as the same.
const NO_GAIN: f64 = 1.03;
/// Calls whose tensors have fewer or more bytes on a rank have no say in which variants there are.
const USUAL_BYTES: std::ops::RangeInclusive<u64> = 1 << 10..=1 << 29;
/// The part of all calls that are taken to follow a kernel that lets them start early.
const STARTING_EARLY: f64 = 0.5;

/// How closely a plan follows the shapes of the calls.
struct Detail {
    /// Each has to be compiled, and takes its share of the scratch.
    most_variants: usize,
    /// The factor by which another variant must bring some call's time down.
    worth_at_one_call: f64,
    /// The lengths that are tried for a second dimension, as powers of two.
    column_bits: &'static [u32],
    /// The same for dimensions that cannot choose, since ranks need not agree on them.
    unknown_bits: [u32; 3],
    /// Calls whose second dimension is shorter have no say in which variants there are.
    usual_columns: u64,
}

impl Detail {
    const USUAL: Self = Self {
        most_variants: 4,
        worth_at_one_call: 1.3,
        column_bits: &[4, 6, 8, 10, 12, 14, 16, 18, 20, 22],
        unknown_bits: [10, 13, 16],
        usual_columns: 0,
    };
    /// A staged product's block has a multiprocessor to itself, and is slowed by a tile of too many rows.
    /// So the best tile changes with each doubling of the rows or the columns.
    const STAGED: Self = Self {
        most_variants: 6,
        worth_at_one_call: 1.1,
        column_bits: &[6, 8, 9, 10, 11, 12, 13, 14, 15, 17],
        unknown_bits: [10, 12, 14],
        usual_columns: 256,
    };

    fn of(candidates: &[Cost]) -> Self {
        let is_staged = candidates.iter().any(|own| own.residents.is_some());
        if is_staged { Self::STAGED } else { Self::USUAL }
    }
}

/// Calls that must all get one variant.
struct Sample {
    /// The launch words of each.
    calls: Vec<Vec<u64>>,
    is_usual: bool,
}

/// The position among `candidates` of the one to use for each call.
pub fn choose(model: &Model, signature: &Signature, candidates: &[Cost]) -> Chart<usize> {
    let (key, agreed, mut axes) =
        (DispatchKey::of(signature), DispatchKey::agreed_dimensions(signature), vec![]);
    for scalar in candidates[0].profile.scalars() {
        axes.extend(
            (axes.len() < 2 && agreed.contains(&scalar) && !axes.contains(&scalar))
                .then_some(scalar),
        );
    }
    let detail = Detail::of(candidates);
    let lengths = |position: usize| -> Vec<u64> {
        match (axes.len(), position) {
            (count, _) if position >= count => vec![1],
            (1, _) => (0..=28).map(|bits| 1 << bits).collect(),
            (_, 0) => (0..=20).map(|bits| 1 << bits).collect(),
            _ => detail.column_bits.iter().map(|bits| 1 << bits).collect(),
        }
    };
    let (rows, columns) = (lengths(0), lengths(1));
    let places = rows.iter().flat_map(|&row| columns.iter().map(move |&column| [row, column]));
    let samples: Vec<Sample> =
        places.map(|place| sample(signature, &axes, place, &detail)).collect();
    let times_at = |Sample { calls, .. }: &Sample| -> Vec<f64> {
        let time = |cost: &Cost, words: &Vec<u64>| {
            model.microseconds(cost, signature, words) - STARTING_EARLY * cost.early_start()
        };
        let mean = |cost| {
            calls.iter().map(|words| time(cost, words).ln()).sum::<f64>() / calls.len() as f64
        };
        candidates.iter().map(mean).collect()
    };
    let any_usual = samples.iter().any(|own| own.is_usual);
    let usual = samples.iter().filter(|own| own.is_usual || !any_usual);
    // A staged product fills its grid at every size, and would lose blocks to another variant's buffers.
    let claim = |cost: &Cost| cost.residents.map_or(0.0, |_| model.scratch_bytes(cost));
    let claims: Vec<f64> = candidates.iter().map(claim).collect();
    let kept = cover(&usual.map(times_at).collect::<Vec<_>>(), &claims, &detail);
    let best_at = |own: &Sample| {
        let total = |at: usize| {
            own.calls
                .iter()
                .map(|words| model.microseconds(&candidates[at], signature, words).ln())
                .sum::<f64>()
        };
        kept.iter().copied().min_by(|&a, &b| total(a).total_cmp(&total(b))).unwrap_or(0)
    };
    let chosen: Vec<usize> = samples.iter().map(best_at).collect();

    // By size, the second dimension has its middle length.
    let line = || samples.iter().zip(&chosen).skip(columns.len() / 2).step_by(columns.len());
    let sizes: Vec<u64> =
        line().map_while(|(own, _)| key.bytes(signature, own.calls.first()?).ok()).collect();
    let mut by_size = vec![(0, chosen[columns.len() / 2])];
    for (pair, (_, &variant)) in
        sizes.windows(2).zip(line().skip(1)).filter(|(pair, _)| pair[0] < pair[1])
    {
        by_size.push((midway(pair[0], pair[1]), variant));
    }
    by_size.dedup_by_key(|range| range.1);
    if kept.len() == 1 || key.sole_dimension(signature).is_some() {
        return Chart::by_size(by_size);
    }
    let cut = |(&scalar, lengths): (&usize, &Vec<u64>)| Cut {
        scalar,
        from: lengths.windows(2).map(|pair| midway(pair[0], pair[1])).collect(),
    };
    let cuts = axes.iter().zip([&rows, &columns]).map(cut).collect();
    Chart { by_size, cuts, cells: chosen.into_iter().map(|variant| vec![(0, variant)]).collect() }
}

/// The most blocks to give `cost` over a link: twice those from which more gain nothing at any size. Each block fences and
/// polls for itself, so a grid beyond that only crowds the link, and the factor covers what the model underrates.
pub fn enough_blocks(model: &Model, signature: &Signature, cost: &Cost) -> u32 {
    let (axes, lengths) = (cost.profile.scalars(), (8..=26).step_by(3).map(|bits| 1 << bits));
    let detail = Detail::of(std::slice::from_ref(cost));
    let calls: Vec<Vec<u64>> = lengths
        .flat_map(|length| {
            sample(signature, &axes[..axes.len().min(1)], [length, 1], &detail).calls
        })
        .collect();
    let suffices = |&blocks: &u32| {
        let fewer = Cost { blocks, ..cost.clone() };
        calls.iter().all(|words| {
            model.microseconds(&fewer, signature, words)
                <= NO_GAIN * model.microseconds(cost, signature, words)
        })
    };
    let least = (0..cost.blocks.ilog2()).map(|bits| 1 << bits).find(suffices);
    least.map_or(cost.blocks, |least| 2 * least)
}

/// The calls in which the dimensions `axes` have these lengths. Scalars without a default are one.
fn sample(signature: &Signature, axes: &[usize], place: [u64; 2], detail: &Detail) -> Sample {
    let call = |unknown: u64| {
        let value = |name: &str| {
            let (index, scalar) =
                signature.scalars.iter().enumerate().find(|(_, own)| own.name == name)?;
            let length =
                axes.iter().position(|&axis| axis == index).map_or(unknown, |at| place[at]);
            match scalar.role {
                ScalarRole::Dimension => Some(Number::Int(length.into())),
                ScalarRole::Parameter(None) => Some(Number::Int(1)),
                ScalarRole::Parameter(Some(_)) | ScalarRole::Specialised(_) => None,
            }
        };
        signature.bind(value).unwrap_or_else(|_| vec![1; signature.scalars.len()])
    };
    let largest = |words: &Vec<u64>| {
        signature
            .tensors
            .iter()
            .map(|own| signature.bytes(own, words).unwrap_or(0))
            .max()
            .unwrap_or(0)
    };
    let mut calls: Vec<Vec<u64>> = detail.unknown_bits.map(|bits| call(1 << bits)).into();
    calls.dedup();
    let count = calls.iter().filter(|words| largest(words) <= 16 * USUAL_BYTES.end()).count();
    calls.truncate(count.max(1));
    let is_usual = calls.iter().any(|words| USUAL_BYTES.contains(&largest(words)))
        && (axes.len() < 2 || place[1] >= detail.usual_columns);
    Sample { is_usual, calls }
}

/// The candidates to keep, given the logarithm of each one's time at each call, and the scratch that each `claims`.
fn cover(times: &[Vec<f64>], claims: &[f64], detail: &Detail) -> Vec<usize> {
    let best_of = |kept: &[usize], call: &Vec<f64>| {
        kept.iter().map(|&at| call[at]).fold(f64::INFINITY, f64::min)
    };
    let all: Vec<usize> = (0..times[0].len()).collect();
    let ideal: Vec<f64> = times.iter().map(|call| best_of(&all, call)).collect();
    // Squares weigh a call that is far behind more than several that are a little.
    let loss = |kept: &[usize]| -> f64 {
        let behind = times.iter().zip(&ideal).map(|(call, ideal)| best_of(kept, call) - ideal);
        behind.map(|behind| behind + 2.0 * behind * behind).sum()
    };
    let fits = |kept: &Vec<usize>| {
        kept.len() == 1
            || kept.iter().map(|&at| claims[at]).sum::<f64>() <= ScratchLimit::DEFAULT.0 as f64
    };
    let with_best = |kept: &[usize]| {
        let each = all.iter().map(|&next| [kept, &[next]].concat()).filter(fits);
        let best = each.map(|kept| (loss(&kept), kept)).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(kept.to_vec(), |(_, kept)| kept)
    };
    let mut kept = with_best(&[]);
    while kept.len() < detail.most_variants {
        let mut more = with_best(&kept);
        // The earlier ones were compromises, and may now give way to specialists.
        for _ in 0..more.len() {
            more = with_best(&more[1..]);
        }
        let gains: Vec<f64> =
            times.iter().map(|call| best_of(&kept, call) - best_of(&more, call)).collect();
        let mean = gains.iter().sum::<f64>() / gains.len() as f64;
        if mean < WORTH_IN_THE_MEAN.ln()
            && gains.iter().all(|&gain| gain < detail.worth_at_one_call.ln())
        {
            break;
        }
        kept = more;
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tutti_abi::Size;

    use super::*;
    use crate::link::Link;
    use crate::samples::{exchange, model, rows};

    fn with_fixed_rows() -> Signature {
        let mut signature = rows();
        signature.scalars[1].role = ScalarRole::Specialised(4096);
        signature
    }

    #[test]
    fn latency_wins_small_messages_and_bandwidth_large_ones() {
        // A whole row is no small message, so an eighth of each travels.
        let (two_shot, one_shot) = (exchange(2.0 / 8.0, 2.0), exchange(7.0 / 8.0, 1.0));
        let model = Model { link: Some(Link::H100.cautious()), ..model() };
        let chosen = choose(&model, &with_fixed_rows(), &[two_shot, one_shot]);
        assert!(
            matches!(chosen.by_size[..], [(0, 1), (4096.., 0)]) && chosen.cuts.is_empty(),
            "{chosen:?}"
        );
    }

    #[test]
    fn a_crossing_that_was_measured_to_be_cheap_is_taken_as_it_is() {
        let candidates = [exchange(2.0 / 8.0, 2.0), exchange(7.0 / 8.0, 1.0)];
        let two_shots_from = |link| {
            let model = Model { link: Some(link), ..model() };
            let chosen = choose(&model, &with_fixed_rows(), &candidates);
            chosen.by_size.iter().find(|range| range.1 == 0).unwrap().0
        };
        assert!(two_shots_from(Link::H100) < two_shots_from(Link::H100.cautious()));
    }

    #[test]
    fn a_slow_link_is_filled_by_fewer_blocks() {
        let blocks = |link| {
            enough_blocks(
                &Model { link: Some(link), ..model() },
                &with_fixed_rows(),
                &exchange(2.0, 1.0),
            )
        };
        let [slow, fast] = [Link::PCIE, Link::B200].map(blocks);
        assert!(2 <= slow && slow < fast, "{slow} and {fast}");
    }

    #[test]
    fn a_small_gain_is_not_worth_a_variant() {
        let candidates = [exchange(2.0, 1.0), exchange(1.95, 1.02)];
        assert_eq!(choose(&model(), &with_fixed_rows(), &candidates).by_size.len(), 1);
    }

    #[test]
    fn variants_that_cannot_share_the_scratch_are_not_kept_together() {
        let times = [vec![0.0, 1.0, 0.5], vec![2.0, 0.0, 2.0]];
        let kept = |claims: [f64; 3]| {
            let mut kept = cover(&times, &claims.map(|mib| mib * 1048576.0), &Detail::STAGED);
            kept.sort();
            kept
        };
        assert_eq!(kept([30.0, 30.0, 1.0]), [0, 1]);
        assert_eq!(kept([40.0, 30.0, 1.0]), [1, 2]);
        assert_eq!(kept([70.0; 3]), [1]);
    }

    #[test]
    fn short_rows_and_long_ones_get_tiles_of_their_own_shape() {
        let shaped = |height, width| {
            let mut cost = exchange(2.0, 1.0);
            Arc::make_mut(&mut cost.profile).loops[0].axes =
                vec![(Some(Size::Scalar(0)), height), (Some(Size::Scalar(1)), width)];
            cost
        };
        let chosen = choose(&model(), &rows(), &[shaped(1, 4096), shaped(64, 64)]);
        assert_eq!(
            [[1, 1 << 20, 0], [1 << 14, 64, 0]].map(|words| *chosen.at(&words, 4 << 20)),
            [0, 1]
        );
    }
}
