//! A search that the user's cache remembers, and that someone listens to.

mod entries;
mod variants;

use std::time::Duration;

use tutti_abi::state::MAX_BLOCKS;
use tutti_bundle::{Entry, FormatError, Settings, Table};
use tutti_runtime::Group;
use tutti_tune::{
    Calls, Event, Finding, Integers, Method, PREDECESSOR, Progress, Search, TuneError,
};

use self::entries::Heading;
use self::variants::Variants;
use crate::builder::Builder;
use crate::cache::Slot;
use crate::error::Error;
use crate::kernel::Kernel;
use crate::request::Request;

/// What processes can tell each other at once.
const MESSAGE_BYTES: usize = 60_000;

#[doc(hidden)]
pub struct Terms {
    pub calls: Calls,
    pub integers: Integers,
    pub budget: Duration,
    pub most_blocks: Option<u32>,
    /// Whether to search again although the cache has an answer.
    pub fresh: bool,
    /// Whether calls are timed with no other kernel between them.
    pub back_to_back: bool,
}

/// Who hears of a search as it goes.
#[doc(hidden)]
pub trait Listener {
    fn warn(&mut self, warning: String);
    fn event(&mut self, event: &Event);
    /// Gets all the winners so far, whenever there is a new one and in the end.
    fn store(&mut self, entries: &[Entry]) -> Result<(), FormatError>;
}

#[doc(hidden)]
pub struct Tuned {
    /// One for each call.
    pub findings: Vec<Finding>,
    pub entries: Vec<Entry>,
}

/// How to time calls on `group`.
pub fn method(group: &Group, back_to_back: bool) -> Result<Method, Error> {
    let predecessor = || {
        let (source, choices) = PREDECESSOR;
        let mut request = Request::new(group.world(), group.targets()[0]).with_users_cache();
        (request.settings, request.check) =
            (choices.map(|(name, value)| (name.into(), value.into())).into(), false);
        Builder::new(&Kernel::parse("predecessor.tutti", source, None)?, &request)?
            .with_choices(&Settings::new())
    };
    Ok(Method::new(group, (!back_to_back).then(predecessor).transpose()?.as_ref())?)
}

/// The fastest choices for each call. In a joined group all processes search together.
pub fn tune(
    builder: &Builder,
    group: &mut Group,
    terms: &Terms,
    listener: &mut dyn Listener,
) -> Result<Tuned, Error> {
    let (instance, Terms { calls, budget, .. }, platform) =
        (&builder.instance, terms, group.platform().clone());
    let failed = |error| Error::running(instance.source.name(), error);
    let default = instance.configure(&Settings::new())?;
    let free_blocks = !instance.fixed.contains_key("blocks");
    let most_blocks = if free_blocks { MAX_BLOCKS } else { default.config.blocks }
        .min(terms.most_blocks.unwrap_or(u32::MAX));
    let (heading, options) = (
        Heading { instance, platform: &platform, sized: calls.sized.as_deref() },
        group.options().clone(),
    );
    let tunables: Vec<_> = instance.readings.iter().map(|reading| &reading.tunables).collect();
    let room = (most_blocks, options.scratch_bytes, options.side_by_side, group.has_every_rank());
    let conditions = (
        &platform,
        &instance.fixed,
        tunables,
        format!("{calls:?} {:?}", terms.integers),
        terms.back_to_back,
        room,
    );
    let slot = instance.cache.slot("search", &conditions);
    let task = format!("tune {} for {budget:?} under {}", instance.identity, &slot.key()[..12]);
    let mut progress =
        recall(group, &task, Some(&slot).filter(|_| !terms.fresh)).map_err(failed)?;

    // A flaw of the source is an error, and not a reason to skip one variant after another.
    match builder.checker.check(&[default]) {
        Err(flaw) if flaw.kind() != "limit" => return Err(flaw),
        _ => {}
    }
    if !progress.suffices_for(budget.as_secs_f64()) {
        let (space, method) = (
            Variants::new(builder, heading, group, most_blocks, terms.back_to_back)?,
            method(group, terms.back_to_back)?,
        );
        let search = Search {
            calls: calls.scalars.clone(),
            integers: terms.integers.clone(),
            budget: *budget,
            most_blocks,
            free_blocks,
            method,
            earlier: progress,
        };
        let mut usable = true;
        let mut observe = |event: Event| {
            if let Event::Progressed(progress) = event {
                if let Some(Err(error)) = usable.then(|| slot.write(progress, &[])) {
                    usable = false;
                    listener.warn(format!("the search is not cached: {error}"));
                }
                listener.store(&heading.entries(&progress.findings()))?;
            }
            listener.event(&event);
            Ok(())
        };
        progress = search.run(group, &space, &mut observe).map_err(failed)?;
    }
    let findings = progress.findings();
    let entries = heading.entries(&findings);
    listener.store(&entries)?;
    Ok(Tuned { findings, entries })
}

/// What earlier searches have found. Rank 0's cache speaks for all processes, which must all have this `task`.
fn recall(group: &Group, task: &str, slot: Option<&Slot>) -> Result<Progress, TuneError> {
    let own = slot
        .and_then(Slot::read::<Progress>)
        .and_then(|(progress, _)| serde_json::to_vec(&progress).ok());
    let (own, mut told) = (own.unwrap_or_default(), vec![]);
    let mut pieces = own.chunks(MESSAGE_BYTES);
    loop {
        let piece = group.agree(task, pieces.next().unwrap_or_default())?.swap_remove(0);
        if piece.is_empty() {
            return Ok(serde_json::from_slice(&told).unwrap_or_default());
        }
        told.extend(piece);
    }
}

impl Tuned {
    /// What to tell the user, if the budget ran out before the candidates did.
    pub fn unfinished(&self) -> Option<String> {
        let count = self.findings.iter().filter(|finding| !finding.point.settled).count();
        (count > 0).then(|| {
            format!("the search is unfinished at {count} of {} sizes; a larger budget goes on from here", self.findings.len())
        })
    }

    pub fn merge_into(&self, table: &mut Table) {
        self.entries.iter().for_each(|entry| table.merge(entry));
    }
}
