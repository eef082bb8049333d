//! From a kernel and a request to a program, by way of each variant's choices.

mod checking;
mod fitting;
mod planning;
mod readings;
mod settings;
mod tables;
mod tuning;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use tutti_abi::{MAX_WORLD, Signature};
use tutti_bundle::{Identity, Plan, Program, Settings, Variant, digest};
use tutti_codegen::Stage;
use tutti_ir::{Config, EntityRef, Op, Target, Verified};
use tutti_lower::{Lowered, Options};
use tutti_syntax::Source;

use self::checking::Checked;
use self::readings::{Reading, read};
use self::settings::Sorted;
pub(crate) use self::settings::number;
pub use self::tuning::{Listener, Terms};
use crate::{Error, Kernel};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    pub world: u32,
    pub target: String,
    /// Generic dtypes, `Const` parameters, dimensions, scalars' defaults, and tuning choices to fix.
    pub settings: Settings,
    /// Keeps every fence that the target's memory model asks for.
    pub strict: bool,
    /// Looks for races and deadlocks in every variant before it is compiled.
    pub check: bool,
    /// Makes an error of whatever that check leaves undecided, instead of a [warning](Compiler::warnings).
    pub deny_undecided: bool,
}

impl Request {
    pub fn new(world: u32, target: &str) -> Self {
        Self {
            world,
            target: target.into(),
            settings: Settings::new(),
            strict: false,
            check: true,
            deny_undecided: false,
        }
    }
}

/// A kernel that has passed the front end for one request.
pub struct Compiler {
    identity: Identity,
    source: Source,
    check: bool,
    deny_undecided: bool,
    checked: Mutex<Checked>,
    target: &'static Target,
    signature: Signature,
    /// The first is the default.
    readings: Vec<Reading>,
    /// The choices of [`Config`] that the request fixes.
    fixed: Settings,
    /// All that the request sets.
    requested: Settings,
    /// The variants so far, each under its configuration with one block.
    compiled: Mutex<HashMap<(usize, Config), Variant>>,
}

impl Compiler {
    pub fn new(kernel: &Kernel, request: &Request) -> Result<Self, Error> {
        let Request { world, strict, .. } = *request;
        let target = Target::named(&request.target).ok_or_else(|| {
            let names: Vec<&str> = Target::ALL.iter().map(|target| target.name).collect();
            Error::usage(format!(
                "there is no target `{}`; the targets are {}",
                request.target,
                names.join(", ")
            ))
        })?;
        if !(1..=MAX_WORLD).contains(&world) {
            return Err(Error::usage(format!("a world has 1 to {MAX_WORLD} ranks, not {world}")));
        }
        if request.deny_undecided && !request.check {
            return Err(Error::usage(
                "without the checker everything is undecided, so that cannot be denied",
            ));
        }
        let (given, mut readings) = (kernel.with_defaults(&request.settings), vec![]);
        read(kernel, world, &given, &mut readings)?;
        let Sorted { signature, identifying: settings, fixed } =
            settings::sort(kernel, &readings, given)?;
        Config::untuned(&readings[0].kernel, target, &fixed)?;
        let (source, name) =
            (tutti_bundle::source_digest(kernel.source().text()), readings[0].kernel.name.clone());
        let identity =
            Identity { kernel: name, source, settings, world, target: target.name.into(), strict };
        Ok(Self {
            identity,
            source: kernel.source().clone(),
            check: request.check,
            deny_undecided: request.deny_undecided,
            checked: Mutex::default(),
            target,
            signature,
            readings,
            fixed,
            requested: request.settings.clone(),
            compiled: Mutex::default(),
        })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn source_name(&self) -> &str {
        self.source.name()
    }

    /// The tile IR under `choices`, with its tile sizes: what the interpreter runs.
    pub(crate) fn meaning(&self, choices: &Settings) -> Result<Verified, Error> {
        let (reading, config) = self.resolve(choices)?;
        Ok(tutti_lower::schedule(&self.readings[reading].kernel, &config)?)
    }

    pub(crate) fn lower(&self, choices: &Settings) -> Result<Lowered, Error> {
        self.resolve(choices).and_then(|(reading, config)| self.lower_resolved(reading, &config))
    }

    /// The reading and the configuration that `choices` name. What the request fixes comes first.
    fn resolve(&self, choices: &Settings) -> Result<(usize, Config), Error> {
        let (mut own, tunables): (Settings, Settings) = choices
            .clone()
            .into_iter()
            .partition(|(name, _)| Config::NAMES.contains(&name.as_str()));
        own.extend(self.fixed.clone());
        let agreement = |reading: &Reading| {
            reading
                .tunables
                .iter()
                .filter(|(name, value)| tunables.get(*name) == Some(value))
                .count()
        };
        let reading = (0..self.readings.len())
            .rev()
            .max_by_key(|&index| agreement(&self.readings[index]))
            .unwrap_or(0);
        Ok((reading, Config::untuned(&self.readings[reading].kernel, self.target, &own)?))
    }

    fn lower_resolved(&self, reading: usize, config: &Config) -> Result<Lowered, Error> {
        Ok(tutti_lower::lower(
            &self.readings[reading].kernel,
            config,
            self.target,
            Options { strict: self.identity.strict },
        )?)
    }

    /// `lowered` is the kernel under that reading and configuration.
    fn variant(&self, reading: usize, config: &Config, lowered: Lowered) -> Result<Variant, Error> {
        let compiled = || self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (reading, Config { blocks: 1, ..*config });
        let known = compiled().get(&key).cloned();
        let variant = known.map_or_else(|| self.generate(reading, config, lowered), Ok)?;
        Ok(compiled().entry(key).or_insert(variant).clone())
    }

    fn generate(
        &self,
        reading: usize,
        config: &Config,
        lowered: Lowered,
    ) -> Result<Variant, Error> {
        let Lowered { kernel, program, mailboxes, tiles } = lowered;
        let code = tutti_codegen::generate(&program, Stage::Code)?;
        let choices = self.readings[reading].choices(config);
        let tensors = &kernel.signature.tensors;
        let scratch = tensors
            [self.signature.tensors.len()..tensors.len() - usize::from(mailboxes.is_some())]
            .to_vec();
        Ok(Variant {
            choices,
            digest: digest(&code),
            resources: tutti_codegen::resources(&code),
            code,
            threads: program.threads,
            wave: self.target.warp,
            shared_bytes: program.shared_bytes,
            overlap: config.pdl,
            scratch,
            mailboxes,
            tiles,
        })
    }

    fn program(&self, variants: Vec<Variant>, plans: Vec<Plan>) -> Program {
        let kernels = || self.readings.iter().map(|reading| &reading.kernel);
        let mut in_place = tutti_lower::in_place_pairs(&self.readings[0].kernel);
        kernels()
            .map(|kernel| tutti_lower::in_place_pairs(kernel))
            .for_each(|pairs| in_place.retain(|pair| pairs.contains(pair)));
        Program {
            identity: self.identity.clone(),
            source_name: self.source.name().into(),
            signature: self.signature.clone(),
            communicates: kernels().flat_map(|kernel| &kernel.body.ops).any(Op::communicates),
            in_place: in_place
                .into_iter()
                .map(|(input, output)| (input.index(), output.index()))
                .collect(),
            variants,
            plans,
        }
    }
}
