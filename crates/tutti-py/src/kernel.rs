//! A kernel of a group, with a loaded program for each kind of call that it has met.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyDict, PyTuple};
use tutti::bundle::{Identity, Settings, Table, Variant, digest};
use tutti::runtime;
use tutti_abi::{Access, Signature};
use tutti_driver::{Usage, assembly};

use crate::error::{Failure, refuse, warn};
use crate::group::Group;
use crate::memo::Memo;
use crate::origin::{Aids, Origin};
use crate::parameters::Parameters;
use crate::script::Script;
use crate::shipped;

#[pyclass(frozen, module = "tutti._native")]
pub struct Kernel {
    pub group: Py<Group>,
    pub origin: Origin,
    pub script: Option<Script>,
    pub settings: Settings,
    /// It serves while the user has no table.
    pub shipped: Table,
    /// The parameters, with no dimension compiled in.
    pub open: Signature,
    /// The positions of the tensors that are not `In`.
    pub written: Vec<usize>,
    /// A digest of all that it was loaded from. It is the same in every process.
    #[pyo3(get)]
    content: String,
    forms: Vec<Vec<String>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub table: Table,
    pub loaded: Vec<runtime::Kernel>,
    /// Those from before a tuning, which graphs may still launch.
    pub retired: Vec<runtime::Kernel>,
    pub memo: Memo,
    warned: HashSet<String>,
}

impl State {
    /// Shows each of `warnings` once, however many dtypes and dimensions are compiled.
    pub fn warn(&mut self, py: Python, warnings: Vec<String>) -> PyResult<()> {
        let mut news = warnings.iter().filter(|&warning| self.warned.insert(warning.clone()));
        news.try_for_each(|warning| warn(py, warning))
    }
}

impl Kernel {
    pub fn state(&self, py: Python) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Kernel {
    /// It fails on all ranks unless all have the same kernel, settings and table. `tables` are the package's own.
    #[new]
    fn new(
        py: Python,
        group: Py<Group>,
        source: (PathBuf, Option<String>, Option<String>),
        mut settings: Settings,
        tuning: Option<PathBuf>,
        tables: Vec<PathBuf>,
        aids: Aids,
    ) -> Result<Self, Failure> {
        let (place, text, name) = source;
        let decorated = name.as_deref().filter(|_| text.is_some());
        let ((origin, script, [table, shipped], (open, forms)), task) =
            group.get().waiting(py, |ranks| {
                let opened = Origin::open(
                    (ranks.world(), ranks.targets()),
                    place.clone(),
                    text,
                    name.as_deref(),
                    &mut settings,
                    aids,
                )
                .and_then(|origin| {
                    if tuning.is_some() && matches!(origin, Origin::Programs(_)) {
                        return Err(refuse(
                            "a bundle's tuning is fixed; give the table to `tutti compile`",
                        ));
                    }
                    let mut table =
                        tuning.as_deref().map(Table::read).transpose()?.unwrap_or_default();
                    let script =
                        decorated.and_then(|name| Script::of(origin.source()?, &place, name));
                    script.iter().for_each(|own| own.adopt(&mut table));
                    let forms = origin.forms(ranks.world(), &settings)?;
                    let shipped = shipped::entries(&tables, &origin, &settings, ranks.world())?;
                    Ok((origin, script, [table, shipped], forms))
                });
                let task = opened.as_ref().map_or_else(
                    |failure| {
                        format!("give up on a kernel that it cannot open: {}", failure.first_line())
                    },
                    |(origin, _, [table, _], _)| {
                        let tuning = tuning.map_or("no table".into(), |_| {
                            format!("table {}", &digest(format!("{table:?}").as_bytes())[..12])
                        });
                        let chosen =
                            name.as_ref().map_or(String::new(), |name| format!(", `{name}`"));
                        format!(
                            "open {}{chosen}, {settings:?}, with {tuning}",
                            origin.fingerprint()
                        )
                    },
                );
                let agreed = ranks.agree(&task, &[]);
                opened.and_then(|opened| Ok(agreed.map(|_| (opened, task))?))
            })?;
        let is_written = |&position: &usize| open.tensors[position].access != Access::In;
        Ok(Self {
            written: (0..open.tensors.len()).filter(is_written).collect(),
            content: digest(task.as_bytes())[..16].into(),
            group,
            origin,
            script,
            settings,
            shipped,
            open,
            forms,
            state: Mutex::new(State { table, ..State::default() }),
        })
    }

    #[getter]
    fn parameters(&self) -> Parameters {
        Parameters { open: self.open.clone(), forms: self.forms.clone() }
    }

    /// Its name in the library, if it is from there.
    #[getter]
    fn library_name(&self) -> Option<&'static str> {
        self.origin.source()?.library_name()
    }

    /// Those that are loaded so far. `ptxas` is an assembler to ask, if there is no other.
    fn variants(&self, py: Python, ptxas: Option<PathBuf>) -> Vec<Described> {
        let programs: Vec<_> =
            self.state(py).loaded.iter().map(|own| own.program().clone()).collect();
        let all = programs
            .iter()
            .flat_map(|program| program.variants.iter().map(|own| (&program.identity, own)));
        let describe = |(identity, variant): (&Identity, &Variant)| {
            let usage = Usage::of(identity, variant, ptxas.as_deref());
            let figures = usage.map(|own| (own.registers, own.spill_bytes, own.occupancy));
            let text =
                tutti::on_deep_stacks(|| assembly(identity, variant, self.origin.source())).ok();
            let shared_bytes = usage.map_or(variant.shared_bytes, |own| own.shared_bytes);
            (
                identity.settings.clone(),
                tutti_ir::spelling::shown(&variant.choices)
                    .into_iter()
                    .map(|(name, value)| (name.into(), value))
                    .collect(),
                variant.threads,
                shared_bytes,
                figures,
                text,
            )
        };
        py.detach(|| all.map(describe).collect())
    }

    #[pyo3(signature = (tensors, scalars, prepared = false, /))]
    fn launch(
        &self,
        tensors: &Bound<PyTuple>,
        scalars: &Bound<PyDict>,
        prepared: bool,
    ) -> Result<bool, Failure> {
        self.call(tensors, scalars, prepared)
    }

    /// Gives each call's bytes, microseconds and choices, and what to say if the search is unfinished.
    fn tune(
        &self,
        py: Python,
        settings: Settings,
        ranges: Ranges,
        limits: Limits,
        output: Option<PathBuf>,
    ) -> Result<(Vec<Timing>, Option<String>), Failure> {
        let tuned = self.search(py, settings, ranges, limits, output)?;
        // What the trials have printed is of no use.
        self.group.get().waiting(py, |ranks| Ok(ranks.printed()?))?;
        let (unfinished, points) =
            (tuned.unfinished(), tuned.findings.into_iter().map(|own| own.point));
        Ok((points.map(|own| (own.bytes, own.microseconds, own.choices)).collect(), unfinished))
    }
}

/// A variant's settings, choices, threads and shared bytes; its registers, spills and occupancy; and its assembly.
type Described = (Settings, Settings, u32, u32, Option<(u32, u32, f64)>, Option<String>);
type Timing = (u64, f64, Settings);
/// The sizes, and each dimension that varies with its lengths, as the command takes them; and the bounds of random integers.
pub type Ranges = (Option<String>, Vec<(String, String)>, BTreeMap<String, u64>);
/// The budget in seconds, the most blocks, and whether the search is fresh and back to back.
pub type Limits = (f64, Option<u32>, bool, bool);
