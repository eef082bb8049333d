//! Loads and stores: which copies of a tensor each touches, and what is wrong with that.

use tutti_abi::Access;

use super::block::Block;
use super::clocks::Clock;
use super::footprint::Footprint;
use super::history::{Touch, race};
use super::report::{Finding, Flaw};
use super::run::{Copy, Setting, Stop};
use super::scenarios::Call;
use crate::tile::Tile;
use tutti_ir::{Index, Op};

impl Block<'_> {
    pub fn access(&mut self, op: &Op) -> Result<(), Stop> {
        let Some(place) = op.place() else { return Ok(()) };
        self.forget(&op.results);
        let (kernel, scalars) = (self.frame.kernel, &self.setting.calls[self.call].scalars);
        let (tensor, aliased) =
            (kernel.tensor(place.tensor), self.setting.options.in_place.is_some());
        // Outside parallel loops the first block alone stores. Only its own rank's caller writes an `In`.
        if (op.is_store() && self.iteration == 0 && self.number > 0)
            || (tensor.access == Access::In && !aliased)
        {
            return Ok(());
        }
        let indices: Vec<(Index, &Tile)> =
            op.indices().map(|(index, operand)| (index, self.frame.get(operand))).collect();
        let mut footprint = Footprint::new(
            &kernel.signature.shape(tensor, scalars).unwrap_or_default(),
            &self.frame.shape(op.moved()),
            &indices,
        );
        self.count_lanes(footprint.work);
        let owners = match op.peer() {
            None => self.frame.rank..self.frame.rank + 1,
            Some(peer) if self.frame.get(peer).is_exact() && !self.uncertain => {
                self.peer(op, peer).map(|peer| peer..peer + 1)?
            }
            Some(_) => 0..self.setting.world,
        };
        footprint.exact &=
            !self.uncertain && op.peer().is_none_or(|peer| self.frame.get(peer).is_exact());
        for rank in owners.filter(|_| !footprint.is_empty()) {
            let doer = self.event(op, || {
                format!(
                    "{} {} of rank {rank}",
                    if op.is_store() { "store" } else { "load" },
                    tensor.name
                )
            });
            let (store, scatter) =
                (op.is_store(), op.is_store() && place.indices.contains(&Index::Gather));
            let touch = Touch {
                doer,
                store,
                scatter,
                iteration: self.iteration,
                meetings: self.meetings,
                footprint: footprint.clone(),
            };
            let variant = (tensor.access == Access::Scratch).then(|| self.variant());
            self.setting.touch(Copy { variant, tensor: place.tensor, rank }, touch, &self.clock)?;
        }
        Ok(())
    }
}

impl Setting<'_> {
    /// Adds `touch` to the history of `copy`, unless it races with what is there.
    pub fn touch(&self, mut copy: Copy, touch: Touch, clock: &Clock) -> Result<(), Stop> {
        let named = copy;
        copy.tensor = self
            .options
            .in_place
            .filter(|pair| pair.1 == copy.tensor)
            .map_or(copy.tensor, |pair| pair.0);
        let state = &mut *self.state.borrow_mut();
        let history = state.histories.entry(copy).or_default();
        state.operations += history.cost(&touch);
        let found = history
            .races(&touch, clock)
            .min_by_key(|(earlier, _)| !earlier.footprint.exact)
            .map(|(earlier, element)| (earlier.clone(), element));
        let is_scratch_load = copy.variant.is_some() && !touch.store && touch.footprint.exact;
        let written = history
            .stores
            .iter()
            .filter(|store| store.doer.call == touch.doer.call)
            .map(|store| &store.footprint);
        let unwritten = is_scratch_load
            .then(|| touch.footprint.uncovered(written))
            .flatten()
            .filter(|_| state.unwritten.is_none());
        if let Some(element) = unwritten {
            let message = format!(
                "{} reads {}, which nothing in that call has written",
                touch.doer.name(),
                self.element(named, touch.doer.call, element)
            );
            let help = "scratch is undefined when a kernel starts: store to it first, or read only what was stored";
            state.unwritten = Some((
                Finding::new(
                    Flaw::Unwritten,
                    message,
                    vec![(touch.doer.location, "read here".into())],
                    help,
                ),
                touch.doer,
            ));
        }
        if let Some((earlier, element)) = found {
            let (inside, other) = if touch.doer.block.is_some() {
                (touch.doer, earlier.doer)
            } else {
                (earlier.doer, touch.doer)
            };
            if earlier.footprint.exact && touch.footprint.exact {
                return Err(state.blame(
                    race(&self.element(named, inside.call, element), &earlier, &touch),
                    &[inside, other],
                ));
            }
            let other = other
                .block
                .map_or("the caller's write".into(), |_| format!("line {}", other.location.line));
            state.doubt(
                inside.location,
                format!("whether this access races with {other} depends on data"),
            );
        }
        state.histories.entry(copy).or_default().add(touch);
        Ok(())
    }

    /// As in "`x[2, 5]` of rank 1".
    fn element(&self, copy: Copy, call: usize, number: u64) -> String {
        let Call { variant, scalars, .. } = &self.calls[call];
        let signature = &self.variants[*variant].kernel.signature;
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
