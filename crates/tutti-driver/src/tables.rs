//! What applies of a tuning table, which any release may have written.

use rayon::prelude::*;
use tutti_bundle::{Entry, Platform, Point, Settings, Table};
use tutti_ir::Config;
use tutti_tune::show_choices;

use crate::instance::{Configured, Instance};
use crate::version::VERSION;

/// A table, as one instance reads it.
#[derive(Clone, Copy)]
pub struct TableView<'a> {
    instance: &'a Instance,
    table: &'a Table,
}

impl<'a> TableView<'a> {
    pub fn new(instance: &'a Instance, table: &'a Table) -> Self {
        Self { instance, table }
    }

    /// Why `name=value` cannot be taken, if it cannot.
    fn objection(self, name: &str, value: &str) -> Option<String> {
        let Instance { readings, target, requested, .. } = self.instance;
        if requested.contains_key(name) {
            return None;
        }
        if Config::NAMES.contains(&name) {
            let alone = Settings::from([(name.into(), value.into())]);
            let refusal = Config::untuned(&readings[0].kernel, target, &alone).err()?;
            return Some(format!("`{name}` takes {}", refusal.expected));
        }
        let mut options =
            readings.iter().filter_map(|reading| reading.tunables.get(name)).peekable();
        if options.peek().is_none() {
            return Some("there is no such choice or tunable".into());
        }
        options.all(|option| option != value).then(|| "the tunable has no such value".into())
    }

    /// `point` without the choices that cannot be taken, or nothing if the rest cannot be compiled.
    fn usable(self, mut point: Point) -> (Option<Point>, Vec<String>) {
        let mut warnings = vec![];
        point.choices.retain(|name, value| {
            let Some(objection) = self.objection(name, value) else { return true };
            warnings.push(format!("has `{name}={value}`, which is ignored: {objection}"));
            false
        });
        match self.instance.configure(&point.choices).and_then(Configured::lower) {
            Err(error) if error.kind() == "limit" => {
                let (choices, bytes) = (show_choices(&point.choices), point.bytes);
                let reason = error.to_string().replacen("error[limit]: ", "", 1);
                warnings
                    .push(format!("has `{choices}` at {bytes} bytes, which is left out: {reason}"));
                (None, warnings)
            }
            // Any other fault shows when the program is compiled.
            _ => (Some(point), warnings),
        }
    }

    /// What is usable of the entry for `platform`, and a warning for each part that is not.
    fn sift(self, platform: &Platform) -> (Option<Entry>, Vec<String>) {
        let Ok(entry) = self.table.find(&self.instance.identity, VERSION, Some(platform)) else {
            return (None, vec![]);
        };
        let (points, warnings): (Vec<_>, Vec<_>) =
            entry.points.par_iter().map(|point| self.usable(point.clone())).unzip();
        let points: Vec<Point> = points.into_iter().flatten().collect();
        ((!points.is_empty()).then(|| Entry { points, ..entry.clone() }), warnings.concat())
    }

    /// Those on which this kernel was measured, each once.
    fn platforms(self) -> Vec<&'a Platform> {
        let (identity, mut platforms) = (&self.instance.identity, vec![]);
        for entry in self.table.entries.iter().filter(|entry| entry.identity == *identity) {
            platforms.extend((!platforms.contains(&&entry.platform)).then_some(&entry.platform));
        }
        platforms
    }

    /// What is usable of the entry for `platform`.
    pub fn entry(self, platform: &Platform) -> Option<Entry> {
        self.sift(platform).0
    }

    /// The same for each platform.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        self.platforms().into_iter().filter_map(move |platform| self.entry(platform))
    }

    /// What cannot be used on `platform`, or else on any. Each warning is in words that follow the table's name.
    pub fn warnings(self, platform: Option<&'a Platform>) -> Vec<String> {
        if let Err(reason) = self.table.find(&self.instance.identity, VERSION, platform) {
            return vec![format!("{reason}; using the untuned configuration")];
        }
        let platforms = platform.map_or_else(|| self.platforms(), |platform| vec![platform]);
        let mut warnings = vec![];
        for warning in platforms.into_iter().flat_map(|platform| self.sift(platform).1) {
            warnings.extend((!warnings.contains(&warning)).then_some(warning));
        }
        warnings
    }
}
