//! Timing candidates briefly, each compiled when its turn comes.

use super::size::Entrant;
use super::{Event, HOPELESS, Run, size};
use crate::TuneError;
use crate::jointly::{judge, worst};
use crate::timing::{BRIEF, Stopwatch};

impl Run<'_> {
    /// Times each of `entrants` that is new at this size. Once the size has a time, it stops when
    /// `until` of the budget is spent. Returns whether it came to the end.
    pub(super) fn enter(
        &mut self,
        index: usize,
        entrants: Vec<Entrant>,
        until: f64,
    ) -> Result<bool, TuneError> {
        for (position, &entrant) in entrants.iter().enumerate() {
            if !self.sizes[index].ranking().is_empty() && self.spent()? >= until {
                return Ok(false);
            }
            if self.pool.is_waiting(entrant.variant) {
                self.load_batch(&entrants[position..])?;
            }
            self.time_briefly(index, entrant)?;
            self.report_skipped()?;
        }
        Ok(true)
    }

    /// Compiles the first of `entrants` that are new, one on each core. Cores that are left over take
    /// what is likely to be wanted later, unless processes must load one variant after another.
    fn load_batch(&mut self, entrants: &[Entrant]) -> Result<(), TuneError> {
        let cores =
            worst(self.group, Ok(rayon::current_num_threads() as f64))?.unwrap_or(1.0) as usize;

        let later = if self.group.has_every_rank() { &self.likely[..] } else { &[] };
        let mut batch = vec![];
        for variant in entrants.iter().map(|entrant| entrant.variant).chain(later.iter().copied()) {
            if batch.len() < cores && self.pool.is_waiting(variant) && !batch.contains(&variant) {
                batch.push(variant);
            }
        }
        self.pool.load(self.group, &batch)
    }

    pub(super) fn report_skipped(&mut self) -> Result<(), TuneError> {
        for (variant, reason) in std::mem::take(&mut self.pool.skipped) {
            (self.observer)(Event::Skipped {
                choices: &self.space.variants()[variant],
                reason: &reason,
            })?;
        }
        Ok(())
    }

    /// Gives the entrant's grid at this size, if its variant works.
    pub(super) fn time_briefly(
        &mut self,
        index: usize,
        Entrant { variant, blocks }: Entrant,
    ) -> Result<Option<u32>, TuneError> {
        let Some(kernel) = self.pool.kernel(self.group, variant)? else { return Ok(None) };
        let (size, most) = (&mut self.sizes[index], self.terms.most_blocks);
        let grid_under = |blocks: u32| {
            kernel.with_blocks(blocks).dispatch(&size.words).map(|dispatch| dispatch.blocks)
        };
        let (grid, widest) = (
            grid_under(if self.terms.free_blocks { blocks.min(most) } else { most })?,
            grid_under(most)?,
        );
        if size.has_tried(variant, grid) {
            return Ok(Some(grid));
        }
        // A limit that does not bind is left open, so that a larger message gets a larger grid.
        let (limit, best) = (if grid == widest { most } else { grid }, size.best());
        let (group, call) = (&mut *self.group, self.ground.call(index));
        let mut time = || {
            let kernel = kernel.with_blocks(limit);
            let expected = match best {
                Some(best) => best,
                None => {
                    let mut single = Stopwatch::new(group, &kernel, call, 1)?;
                    let own = single.replay(group)?.min(single.replay(group)?);
                    worst(group, Ok(own))?.unwrap_or(own) / 2.0
                }
            };
            let mut watch = Stopwatch::new(group, &kernel, call, BRIEF.calls(expected))?;
            // The first replay warms the caches.
            let own = watch.replay(group)?.min(watch.replay(group)?);
            let hopeful = worst(group, Ok(own))?
                .is_ok_and(|time| best.is_none_or(|best| time < HOPELESS * best));
            Ok(if hopeful { own.min(watch.replay(group)?) } else { own })
        };
        let outcome = time();
        let faulted = matches!(outcome, Err(TuneError::Runtime(tutti_runtime::Error::Faults(_))));
        match judge(self.group, outcome)? {
            Ok(microseconds) => {
                size.note(variant, grid, limit, microseconds);
                let choices = &size::with_blocks(&self.space.variants()[variant], limit);
                let estimate = size.estimates[variant];
                (self.observer)(Event::Timed {
                    bytes: size.bytes,
                    choices,
                    microseconds,
                    estimate,
                })?;
            }
            Err(reason) => {
                // Scratch that does not fit this size may fit another, but a kernel that fails is out.
                size.refuse(variant, grid, reason.clone());
                if worst(self.group, Ok(u8::from(faulted).into()))? == Ok(1.0) {
                    self.sizes.iter_mut().for_each(|size| size.forget(variant));
                    self.pool.fail(variant, reason);
                }
            }
        }
        Ok(Some(grid))
    }
}
