//! From a kernel and a request to a program, by way of each variant's choices.

mod checking;
mod fitting;
mod planning;
mod tuning;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use tutti_abi::{DType, MAX_WORLD, Number, ScalarRole, Signature};
use tutti_bundle::{Identity, Plan, Program, Settings, Variant, digest};
use tutti_codegen::Stage;
use tutti_ir::{Config, Op, Target, Verified};
use tutti_lower::{Lowered, Options};
use tutti_syntax::{Source, closest};

pub use self::tuning::{Listener, Terms};
use crate::{Error, Kernel};

/// The most combinations of a kernel's tunables.
const MAX_READINGS: usize = 256;
const MAX_TUNABLES: usize = 32;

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
}

impl Request {
    pub fn new(world: u32, target: &str) -> Self {
        Self { world, target: target.into(), settings: Settings::new(), strict: false, check: true }
    }
}

/// The kernel under one value of each of its tunables.
struct Reading {
    tunables: Settings,
    kernel: Verified,
}

impl Reading {
    /// All that decides a variant's code.
    fn choices(&self, config: &Config) -> Settings {
        config
            .choices()
            .into_iter()
            .filter(|(name, _)| name != "blocks")
            .chain(self.tunables.clone())
            .collect()
    }
}

/// A kernel that has passed the front end for one request.
pub struct Compiler {
    identity: Identity,
    source: Source,
    check: bool,
    target: &'static Target,
    signature: Signature,
    /// The first is the default.
    readings: Vec<Reading>,
    /// The choices of [`Config`] that the request fixes.
    fixed: Settings,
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
        let (given, mut readings) = (kernel.with_defaults(&request.settings), vec![]);
        read(kernel, world, &given, &mut readings)?;
        let mut signature = common_signature(&readings);

        let names = kernel.names();
        let (mut settings, mut fixed) = (Settings::new(), Settings::new());
        for (name, value) in given {
            if let Some(scalar) = signature.scalars.iter_mut().find(|scalar| scalar.name == name) {
                let number: Number = value.parse().map_err(|problem| {
                    Error::usage(format!("`{name}` takes a number, and {problem}"))
                })?;
                match scalar.role {
                    ScalarRole::Parameter(_) if number.to_word(scalar.dtype).is_none() => {
                        return Err(Error::usage(format!(
                            "`{name}` is of type {}, which cannot be {value}",
                            scalar.dtype
                        )));
                    }
                    ScalarRole::Parameter(_) => scalar.role = ScalarRole::Parameter(Some(number)),
                    ScalarRole::Specialised(known) => {
                        drop(settings.insert(name, known.to_string()))
                    }
                    ScalarRole::Dimension => {}
                }
            } else if names.constants.contains(&name)
                || names.generics.iter().any(|(_, generic)| *generic == name)
            {
                settings
                    .insert(name, value.parse::<DType>().map_or(value, |dtype| dtype.to_string()));
            } else if Config::NAMES.contains(&name.as_str()) {
                fixed.insert(name, value);
            } else if name != "T"
                && !readings.iter().any(|reading| reading.tunables.contains_key(&name))
            {
                let mut known: Vec<&str> =
                    signature.scalars.iter().map(|scalar| scalar.name.as_str()).collect();
                known.extend(
                    names
                        .generics
                        .iter()
                        .map(|(_, generic)| generic)
                        .chain(&names.constants)
                        .chain(readings[0].tunables.keys())
                        .map(String::as_str),
                );
                return Err(unknown_setting(&name, known));
            }
        }
        Config::untuned(&readings[0].kernel, target, &fixed)?;
        let (source, name) =
            (tutti_bundle::source_digest(kernel.source().text()), readings[0].kernel.name.clone());
        let identity =
            Identity { kernel: name, source, settings, world, target: target.name.into(), strict };
        Ok(Self {
            identity,
            source: kernel.source().clone(),
            check: request.check,
            target,
            signature,
            readings,
            fixed,
            compiled: Mutex::default(),
        })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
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
            wave: self.target.wave,
            shared_bytes: program.shared_bytes,
            overlap: config.overlap,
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

/// Builds the kernel under every value of each tunable that `settings` leaves open. Values under
/// which it does not build are left out, unless they are the defaults.
fn read(
    kernel: &Kernel,
    world: u32,
    settings: &Settings,
    readings: &mut Vec<Reading>,
) -> Result<(), Error> {
    let built = match kernel.build(world, settings) {
        Err(_) if !readings.is_empty() => return Ok(()),
        built => built?,
    };
    let open = built.tunables.iter().filter(|tunable| !settings.contains_key(&tunable.name));
    let combinations =
        open.fold(1, |product: usize, tunable| product.saturating_mul(tunable.options.len()));
    if readings.len().saturating_add(combinations) > MAX_READINGS {
        return Err(Error::new(
            "limit",
            format!("the tunables have over {MAX_READINGS} combinations; fix some with `--set`"),
        ));
    }
    if built.tunables.len() > MAX_TUNABLES {
        return Err(Error::new("limit", format!("the kernel has over {MAX_TUNABLES} tunables")));
    }
    if let Some(open) = built.tunables.iter().find(|tunable| !settings.contains_key(&tunable.name))
    {
        let with = |option: &String| {
            settings.clone().into_iter().chain([(open.name.clone(), option.clone())]).collect()
        };
        return open
            .options
            .iter()
            .try_for_each(|option| read(kernel, world, &with(option), readings));
    }
    let tunables = built
        .tunables
        .into_iter()
        .map(|tunable| (tunable.name.clone(), settings[&tunable.name].clone()))
        .collect();
    readings.push(Reading { tunables, kernel: built.kernel });
    Ok(())
}

/// The parameters, with all that any reading asks of a caller.
fn common_signature(readings: &[Reading]) -> Signature {
    let mut signature = readings[0].kernel.parameters();
    for reading in readings {
        for (common, own) in signature.scalars.iter_mut().zip(&reading.kernel.signature.scalars) {
            common.agreed |= own.agreed;
            common.role = own.specialised().map_or(common.role, ScalarRole::Specialised);
        }
    }
    signature
}

fn unknown_setting(name: &str, mut known: Vec<&str>) -> Error {
    known.extend(Config::NAMES);
    known.sort_unstable();
    known.dedup();
    let help = closest(name, known.iter().copied()).map_or_else(
        || format!("it has {}", known.join(", ")),
        |similar| format!("did you mean `{similar}`?"),
    );
    Error::usage(format!("the kernel has nothing named `{name}` to set; {help}"))
}
