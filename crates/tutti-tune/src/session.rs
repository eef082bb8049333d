//! A search that the user's cache remembers, and that someone listens to.

use std::time::Duration;

use tutti_bundle::{Entry, FormatError, Point, digest};
use tutti_plan::Scalars;
use tutti_runtime::Group;

use crate::cache::Cache;
use crate::error::TuneError;
use crate::pool::Space;
use crate::search::{Event, Search};

#[doc(hidden)]
pub struct Terms {
    /// The scalars of one call for each size, in rising order.
    pub calls: Vec<Scalars>,
    pub budget: Duration,
    pub most_blocks: Option<u32>,
    /// Whether to search again although the cache has an answer.
    pub fresh: bool,
}

/// Who hears of a search as it goes.
#[doc(hidden)]
pub trait Listener {
    fn warn(&mut self, warning: String);
    fn event(&mut self, event: &Event);
    /// Gets winners as they are found, and all of them in the end.
    fn store(&mut self, entry: &Entry) -> Result<(), FormatError>;
}

pub struct Session<'a> {
    /// The entry that is being measured, without points.
    blank: Entry,
    cache: Cache,
    /// What a search depends on, and an entry does not itself record.
    conditions: String,
    listener: &'a mut dyn Listener,
}

impl<'a> Session<'a> {
    pub fn new(blank: Entry, conditions: String, listener: &'a mut dyn Listener) -> Self {
        Self { blank, cache: Cache::new(&conditions), conditions, listener }
    }

    /// What earlier searches have found, unless `fresh`. Rank 0's cache speaks for all processes,
    /// and they must all have the same conditions.
    pub fn recall(&mut self, group: &Group, fresh: bool) -> Result<Vec<Point>, TuneError> {
        let own = Some(self.cache.points(&self.blank))
            .filter(|_| !fresh)
            .and_then(|points| points.map_err(|warning| self.listener.warn(warning)).ok());
        let told = serde_json::to_vec(&own.unwrap_or_default()).unwrap_or_default();
        let conditions = digest(self.conditions.as_bytes());
        let task = format!("tune {} under {}", self.blank.identity, &conditions[..12]);
        Ok(serde_json::from_slice(&group.agree(&task, &told)?[0]).unwrap_or_default())
    }

    /// Runs `search`, and stores each winner as it is found.
    pub fn run(
        mut self,
        search: &Search,
        group: &mut Group,
        space: &dyn Space,
    ) -> Result<Entry, TuneError> {
        let points = search.run(group, space, &mut |event| {
            if let Event::Found(point) = event {
                self.store(vec![point.clone()])?;
            }
            self.listener.event(&event);
            Ok(())
        })?;
        Ok(self.store(points)?)
    }

    fn store(&mut self, points: Vec<Point>) -> Result<Entry, FormatError> {
        let entry = Entry { points, ..self.blank.clone() };
        self.cache.store(&entry).unwrap_or_else(|warning| self.listener.warn(warning));
        self.listener.store(&entry).map(|()| entry)
    }
}
