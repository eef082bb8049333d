//! Decides by brute force whether a kernel is correct, from the manual's rules alone.
//!
//! It tries every world, tiling and call in its [`Ranges`], and every pair of those calls one after
//! the other. It shares no code with the compiler or the checker.

use super::calls::{Call, Ranges};
use super::order::{Edges, Player};
use super::tree::{Kernel, Memory};
use super::unroll::{Access, Trace, Variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlawKind {
    /// Within one call.
    Race,
    /// With the caller, who may write an argument whenever its own rank is not in the kernel.
    CallerRace,
    /// Between two calls, on scratch.
    ReuseRace,
    Deadlock,
    Signal,
    Unwritten,
    Rank,
}

#[derive(Debug)]
pub struct Flaw {
    pub kind: FlawKind,
    pub witness: String,
}

impl Flaw {
    pub fn new(kind: FlawKind, witness: String) -> Self {
        Self { kind, witness }
    }
}

#[derive(Debug)]
pub enum Verdict {
    Correct,
    Flawed(Flaw),
    /// Flawed by the strict reading only. Whether it works depends on how it is compiled, which the
    /// checker sees and the judge does not.
    Unpromised(Flaw),
}

/// How much order a kernel may count on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// What the language promises.
    Strict,
    /// Also what a compiler may happen to give. All loops have one tile size, and their i-th tiles
    /// share a block, so synchronisation in one loop pairs with and covers that tile of another. And
    /// a rank's blocks go through a grid barrier around an access outside tile loops.
    Generous,
}

pub fn judge(kernel: &Kernel, ranges: &Ranges) -> Verdict {
    match search(kernel, ranges, Reading::Strict) {
        Ok(()) => Verdict::Correct,
        Err(strict) => match search(kernel, ranges, Reading::Generous) {
            Ok(()) => Verdict::Unpromised(strict),
            Err(flaw) => Verdict::Flawed(flaw),
        },
    }
}

fn search(kernel: &Kernel, ranges: &Ranges, reading: Reading) -> Result<(), Flaw> {
    for &tiling in ranges.tilings {
        let tiling = if reading == Reading::Generous { &tiling[..1] } else { tiling };
        for &world in ranges.worlds {
            all_calls(&Variant::new(kernel, world, tiling), ranges, reading).map_err(|flaw| {
                let witness = format!("world {world}, tiles of {tiling:?}, {}", flaw.witness);
                Flaw { witness, ..flaw }
            })?;
        }
    }
    Ok(())
}

fn all_calls(variant: &Variant, ranges: &Ranges, reading: Reading) -> Result<(), Flaw> {
    let (mut call, mut trace) = (Call::default(), Trace::default());
    let (mut player, mut scratch) = (Player::new(variant, reading), ScratchUses::default());
    loop {
        if let Ok(flaw) = variant.unroll(ranges, &mut call, &mut trace) {
            flaw.map_or_else(|| player.play(&trace), Err)
                .and_then(|()| beyond_the_call(variant, &call, &trace, &player.edges, &mut scratch))
                .map_err(|flaw| Flaw {
                    witness: format!("call {call}: {}", flaw.witness),
                    ..flaw
                })?;
        }
        if !call.advance(ranges) {
            return Ok(());
        }
    }
}

/// Holds each access against the caller's writes, or against other calls.
fn beyond_the_call<'a>(
    variant: &Variant,
    call: &Call,
    trace: &Trace<'a>,
    edges: &[Edges],
    scratch: &mut ScratchUses<'a>,
) -> Result<(), Flaw> {
    for (access, &edges) in trace.accesses.iter().zip(edges) {
        if variant.kernel.tensors[access.place.tensor].memory == Memory::Scratch {
            for &address in &trace.addresses[access.elements.clone()] {
                scratch.add(address, call, access, edges)?;
            }
        } else if edges.after_start & edges.before_end & (1 << access.owner) == 0 {
            let is_early = edges.after_start & (1 << access.owner) == 0;
            let moment = if is_early { "before it has started" } else { "after it has ended" };
            let witness = format!("{access} of rank {}, perhaps {moment}", access.owner);
            return Err(Flaw::new(FlawKind::CallerRace, witness));
        }
    }
    Ok(())
}

/// For each address, one example of each way in which any call has used it.
///
/// Only a rank's end and next start link two calls. So an access of one precedes an access of the
/// next just if some rank ends after the first and starts before the second, and [`Edges`] are all
/// that matters of either. A call between the two could only add order.
#[derive(Default)]
struct ScratchUses<'a>(Vec<Vec<(Call, Access<'a>, Edges)>>);

impl<'a> ScratchUses<'a> {
    fn add(
        &mut self,
        address: usize,
        call: &Call,
        access: &Access<'a>,
        edges: Edges,
    ) -> Result<(), Flaw> {
        if self.0.len() <= address {
            self.0.resize(address + 1, vec![]);
        }
        let uses = &mut self.0[address];
        if uses.iter().any(|(_, other, same)| other.writes == access.writes && *same == edges) {
            return Ok(());
        }
        uses.push((call.clone(), access.clone(), edges));
        for (other_call, other, other_edges) in uses.iter() {
            let order = if edges.before_end & other_edges.after_start == 0 {
                "next"
            } else if other_edges.before_end & edges.after_start == 0 {
                "previous"
            } else {
                continue;
            };
            if access.writes || other.writes {
                let witness = format!("{access}, and in the {order} call {other_call} {other}");
                return Err(Flaw::new(FlawKind::ReuseRace, witness));
            }
        }
        Ok(())
    }
}
