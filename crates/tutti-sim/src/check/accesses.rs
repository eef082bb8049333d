//! Loads and stores: which copies of a tensor each touches, and what is wrong with that.

use tutti_abi::Access;
use tutti_ir::{EntityRef, Index, Op};

use super::block::{Block, LANES_AN_OPERATION};
use super::footprint::Footprint;
use super::history::{History, Past, Touch, race};
use super::report::{Cause, Finding, Flaw};
use super::run::{Copy, Mode, Setting, State, Stop};
use super::scenarios::Call;
use crate::tile::Tile;

/// A load of scratch, with an element that no store so far is sure to have written.
pub struct Unwritten {
    copy: Copy,
    load: Touch,
    element: u64,
}

impl Block<'_> {
    pub fn access(&mut self, op: &Op) -> Result<(), Stop> {
        self.forget(&op.results)?;
        // Outside parallel loops the first block alone stores.
        let idle = self.setting.mode == Mode::Control
            || (op.is_store() && self.iteration.is_none() && self.number > 0);
        let Some(place) = op.place().filter(|_| self.slice.watches(op) && !idle) else {
            return Ok(());
        };
        let (kernel, scalars) = (self.frame.kernel, &self.setting.calls[self.call].scalars);
        let (tensor, shape) = (kernel.tensor(place.tensor), self.frame.shape(op.moved()));
        let indices: Vec<(Index, &Tile)> =
            op.indices().map(|(index, operand)| (index, self.frame.get(operand))).collect();
        if Footprint::goes_by_lanes(&indices) {
            self.spend_on_lanes(&shape)?;
        }
        let mut footprint = Footprint::new(
            &kernel.signature.shape(tensor, scalars).unwrap_or_default(),
            &shape,
            &indices,
        );
        self.spend((footprint.work / LANES_AN_OPERATION) as u64)?;
        let owners = match op.peer() {
            None => self.frame.rank..self.frame.rank + 1,
            Some(peer) => self.peers(op, peer)?,
        };
        let anywhere = op.peer().is_some_and(|peer| !self.frame.get(peer).is_exact());
        footprint.doubt = self.uncertain.or(footprint.doubt).or(anywhere.then_some(Cause::Data));
        for rank in owners.filter(|_| !footprint.is_empty()) {
            let verb = if op.is_store() { "store" } else { "load" };
            let touch = Touch {
                doer: self.event(op, || format!("{verb} {} of rank {rank}", tensor.name)),
                store: op.is_store(),
                scatter: op.is_store() && place.indices.contains(&Index::Gather),
                iteration: self.iteration,
                meetings: self.meetings,
                footprint: footprint.clone(),
                unchecked: self.unchecked,
                passed: [&self.clock, &self.grid_clock].map(|clock| clock.passed.clone()),
            };
            let variant = (tensor.access == Access::Scratch).then(|| self.variant());
            let past = Past { own: &self.clock, grid: &self.grid_clock };
            self.setting.touch(Copy { variant, tensor: place.tensor, rank }, touch, past)?;
        }
        Ok(())
    }
}

impl Setting<'_> {
    /// Adds `touch` to the history of `copy`, unless it is sure to race with what is there.
    pub fn touch(&self, named: Copy, touch: Touch, past: Past) -> Result<(), Stop> {
        let aliased = self.subject.options.in_place.filter(|pair| pair.1 == named.tensor);
        let copy = Copy { tensor: aliased.map_or(named.tensor, |pair| pair.0), ..named };
        let state = &mut *self.state.borrow_mut();
        let (history, mut work) = (state.histories.entry(copy).or_default(), 0);
        let found = history
            .races(&touch, past, &mut work)
            .min_by_key(|(earlier, _)| touch.doubt_with(earlier).is_some())
            .map(|(earlier, element)| (earlier.clone(), element));
        if copy.variant.is_some() && !touch.store && !touch.unchecked {
            let sure = history.stores_near(&touch).filter(|store| store.footprint.doubt.is_none());
            let unwritten = touch.footprint.uncovered(sure.map(|store| &store.footprint));
            state.unwritten.extend(unwritten.map(|element| Unwritten {
                copy,
                load: touch.clone(),
                element,
            }));
        }
        state.operations += (work / LANES_AN_OPERATION) as u64;
        if let Some((earlier, element)) = found {
            let (inside, other) = match touch.doer.block {
                Some(_) => (touch.doer, earlier.doer),
                None => (earlier.doer, touch.doer),
            };
            let Some(cause) = touch.doubt_with(&earlier) else {
                let finding = race(&self.element(named, inside.call, element), &earlier, &touch);
                return Err(state.blame(finding, &[inside, other]));
            };
            // A pair is named from its later line, whichever of the two came first.
            let (location, other) = match other.block {
                Some(_) => (
                    inside.location.max(other.location),
                    format!("line {}", inside.location.min(other.location).line),
                ),
                None => (inside.location, "the caller's write".into()),
            };
            state.undecided.add(
                location,
                format!("whether this access races with {other} {}", cause.predicate()),
                "make sure that the two never touch one element, or that a `barrier()` is always between them",
            );
        }
        state.histories.entry(copy).or_default().add(touch);
        Ok(())
    }

    /// The first load that is sure to read unwritten scratch. It is asked for in the end, since a
    /// race explains such a load better, and an undecided store may come after it.
    pub fn unwritten(&self, state: &mut State) -> Option<Stop> {
        let help = "scratch is undefined when a kernel starts: store to it first, or read only what was stored";
        for Unwritten { copy, load, element } in std::mem::take(&mut state.unwritten) {
            let (doer, history): (_, &History) = (load.doer, &state.histories[&copy]);
            let may_write =
                |store: &Touch| load.doubt_with(store).filter(|_| store.footprint.has(element));
            let written = history.stores_near(&load).find_map(may_write);
            if let Some(cause) = load.footprint.doubt.or(written) {
                let reason = format!("whether this scratch has been written {}", cause.predicate());
                state.undecided.add(doer.location, reason, help);
                continue;
            }
            let element = self.element(copy, doer.call, element);
            let message =
                format!("{} reads {element}, which nothing in that call has written", doer.name());
            let sites = vec![(doer.location, "read here".into())];
            return Some(state.blame(Finding::new(Flaw::Unwritten, message, sites, help), &[doer]));
        }
        None
    }

    /// As in "`x[2, 5]` of rank 1".
    fn element(&self, copy: Copy, call: usize, number: u64) -> String {
        let Call { variant, scalars, .. } = &self.calls[call];
        let signature = &self.subject.slices[*variant].kernel.signature;
        let tensor = &signature.tensors[copy.tensor.index()];
        let shape = signature.shape(tensor, scalars).unwrap_or_default();
        let index = |axis: usize| {
            number / shape[axis + 1..].iter().product::<u64>().max(1) % shape[axis].max(1)
        };
        format!(
            "`{}{:?}` of rank {}",
            tensor.source_name(),
            (0..shape.len()).map(index).collect::<Vec<_>>(),
            copy.rank
        )
    }
}
