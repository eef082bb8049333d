//! Tuning a kernel on all ranks together.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use tutti::bundle::{Entry, FormatError, Settings, Table};
use tutti::cli::units;
use tutti::{Listener, Terms, on_deep_stacks};
use tutti_tune::{Event, Scalars, calls_for, show_choices};

use crate::error::{Failure, refuse, warn};
use crate::kernel::Kernel;

struct Warnings(Vec<String>);

impl Listener for Warnings {
    fn warn(&mut self, warning: String) {
        self.0.push(warning);
    }

    fn event(&mut self, event: &Event) {
        if let Event::Skipped { choices, reason } = event {
            self.warn(format!("skipped {}: {reason}", show_choices(choices)));
        }
    }

    /// A rank that failed to write would leave the others waiting, so the table is written at the end.
    fn store(&mut self, _: &Entry) -> Result<(), FormatError> {
        Ok(())
    }
}

impl Kernel {
    /// Later calls use what it finds. Rank 0 also adds that to the table at `output`.
    pub fn search(
        &self,
        py: Python,
        more: Settings,
        sizes: &str,
        (budget, most_blocks, fresh): (f64, Option<u32>, bool),
        output: Option<PathBuf>,
    ) -> Result<Entry, Failure> {
        let budget = Duration::try_from_secs_f64(budget)
            .ok()
            .filter(|budget| !budget.is_zero())
            .ok_or_else(|| refuse("the budget must be above zero"))?;
        let (group, sizes, mut warnings) =
            (self.group.get(), units::sizes(sizes).map_err(refuse)?, Warnings(vec![]));
        let settings: Settings = self.settings.clone().into_iter().chain(more).collect();
        let (entry, doubts) = group.waiting(py, |ranks| {
            let compiler = self.origin.compiler(ranks, settings.clone(), &[], &self.open)?;
            let signature = compiler.signature();
            let number = |scalar: &tutti_abi::Scalar| {
                Some((scalar.name.clone(), settings.get(&scalar.name)?.parse().ok()?))
            };
            let given: Scalars = signature.scalars.iter().filter_map(number).collect();
            let calls = calls_for(signature, &given, &sizes.0)?;
            let terms =
                Terms { calls, budget, most_blocks: most_blocks.map(|most| most.max(1)), fresh };
            let entry = on_deep_stacks(|| compiler.tune(ranks, &terms, &mut warnings))?;
            Ok((entry, compiler.warnings()))
        })?;
        let mut state = self.state(py);
        state.table.merge(&entry);
        let stale = std::mem::take(&mut state.loaded);
        state.retired.extend(stale);
        state.memo = Default::default();
        state.warn(py, doubts)?;
        drop(state);
        warnings.0.iter().try_for_each(|warning| warn(py, warning))?;
        output
            .filter(|_| group.rank == 0)
            .map(|path| Table::merge_into(&path, &entry))
            .transpose()?;
        Ok(entry)
    }
}
