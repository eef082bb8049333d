//! What applies of a tuning table, which any release may have written.

use rayon::prelude::*;
use tutti_bundle::{Entry, Platform, Point, Settings, Table};
use tutti_ir::Config;
use tutti_tune::show_choices;

use super::Compiler;
use crate::VERSION;

impl Compiler {
    /// Why `name=value` cannot be taken, if it cannot.
    fn objection(&self, name: &str, value: &str) -> Option<String> {
        if self.requested.contains_key(name) {
            return None;
        }
        if Config::NAMES.contains(&name) {
            let alone = Settings::from([(name.into(), value.into())]);
            let refusal = Config::untuned(&self.readings[0].kernel, self.target, &alone).err()?;
            return Some(format!("`{name}` takes {}", refusal.expected));
        }
        let mut options =
            self.readings.iter().filter_map(|reading| reading.tunables.get(name)).peekable();
        if options.peek().is_none() {
            return Some("there is no such choice or tunable".into());
        }
        options.all(|option| option != value).then(|| "the tunable has no such value".into())
    }

    /// `point` without the choices that cannot be taken, or nothing if the rest cannot be compiled.
    fn usable(&self, mut point: Point) -> (Option<Point>, Vec<String>) {
        let mut warnings = vec![];
        point.choices.retain(|name, value| {
            let Some(objection) = self.objection(name, value) else { return true };
            warnings.push(format!("has `{name}={value}`, which is ignored: {objection}"));
            false
        });
        match self.lower(&point.choices) {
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

    /// What is usable of the entry for this kernel on `platform`. The rest is named in `warnings`.
    pub(super) fn entry(
        &self,
        table: &Table,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Option<Entry> {
        let entry = table.find(&self.identity, VERSION, Some(platform)).ok()?.clone();
        let (points, all): (Vec<_>, Vec<_>) =
            entry.points.into_par_iter().map(|point| self.usable(point)).unzip();
        for warning in all.into_iter().flatten() {
            warnings.extend((!warnings.contains(&warning)).then_some(warning));
        }
        let points: Vec<Point> = points.into_iter().flatten().collect();
        (!points.is_empty()).then_some(Entry { points, ..entry })
    }

    /// Those on which this kernel was measured, each once.
    fn platforms<'t>(&self, table: &'t Table) -> Vec<&'t Platform> {
        let mut platforms = vec![];
        for entry in table.entries.iter().filter(|entry| entry.identity == self.identity) {
            platforms.extend((!platforms.contains(&&entry.platform)).then_some(&entry.platform));
        }
        platforms
    }

    /// What is usable of the entry for each platform.
    pub(crate) fn entries(&self, table: &Table) -> impl Iterator<Item = Entry> {
        self.platforms(table).into_iter().filter_map(|own| self.entry(table, own, &mut vec![]))
    }

    /// What [`compile_for`](Self::compile_for) cannot use of `table`, or with no `platform`, what
    /// [`compile`](Self::compile) cannot. Each warning is in words that follow the table's name.
    pub fn table_warnings(&self, table: &Table, platform: Option<&Platform>) -> Vec<String> {
        if let Err(reason) = table.find(&self.identity, VERSION, platform) {
            return vec![format!("{reason}; using the untuned configuration")];
        }
        let mut warnings = vec![];
        for own in platform.map_or_else(|| self.platforms(table), |platform| vec![platform]) {
            self.entry(table, own, &mut warnings);
        }
        warnings
    }
}
