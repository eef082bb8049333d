//! Where a kernel's programs come from: a source, compiled for what a call needs, or a bundle.

use std::path::PathBuf;

use tutti::bundle::{Bundle, MANIFEST, Program, Settings, Table, digest, source_digest};
use tutti::runtime::Group;
use tutti::{Compiler, Request, on_deep_stacks};
use tutti_abi::{DType, ScalarRole, Signature};

use crate::error::{Failure, refuse};

const DENY: &str = "deny";

/// Whether the code is strict, reports indices outside their axes, and has the source's lines.
pub type Aids = (bool, bool, bool);

/// The ranks that a kernel is for, and the targets that they run, best first.
pub type Machine<'a> = (u32, &'a [&'a str]);

pub enum Origin {
    Source {
        kernel: Box<tutti::Kernel>,
        aids: Aids,
        deny_undecided: bool,
    },
    /// Those for this group that fit the settings.
    Programs(Vec<Program>),
}

/// The dtype and the shape of each tensor that a call gives.
pub type Given = [Option<(DType, Vec<u64>)>];

/// The dimensions that `given` shows, with `None` for the other scalars.
pub fn dimensions(signature: &Signature, given: &Given) -> Result<Vec<Option<i64>>, Failure> {
    let mut values: Vec<_> = signature.scalars.iter().map(|scalar| scalar.specialised()).collect();
    let shapes: Vec<_> = signature
        .tensors
        .iter()
        .zip(given)
        .filter_map(|(tensor, given)| Some((tensor, &given.as_ref()?.1[..])))
        .collect();
    signature.infer(&shapes, &mut values)?;
    Ok(values)
}

pub fn has_dtypes(signature: &Signature, given: &Given) -> bool {
    signature
        .tensors
        .iter()
        .zip(given)
        .all(|(tensor, given)| given.as_ref().is_none_or(|given| tensor.dtype.admits(given.0)))
}

fn check_dtypes(signature: &Signature, given: &Given) -> Result<(), Failure> {
    let mut pairs = signature
        .tensors
        .iter()
        .zip(given)
        .filter_map(|(tensor, given)| Some((tensor, given.as_ref()?.0)));
    match pairs.find(|(tensor, dtype)| !tensor.dtype.admits(*dtype)) {
        Some((tensor, dtype)) => Err(refuse(format!(
            "the argument `{}` is {dtype}, but must be {} in this call",
            tensor.name, tensor.dtype
        ))),
        None => Ok(()),
    }
}

impl Origin {
    /// With `text`, `place` only names it. `deny=undecided` is taken out of `settings`, unless the
    /// kernel has a `Const` of that name.
    pub fn open(
        (world, targets): Machine,
        place: PathBuf,
        text: Option<String>,
        name: Option<&str>,
        settings: &mut Settings,
        aids: Aids,
    ) -> Result<Self, Failure> {
        let denies = settings.get(DENY).is_some_and(|value| value == "undecided");
        if text.is_some() || !place.join(MANIFEST).exists() {
            let open = || match &text {
                Some(text) => tutti::Kernel::parse(&place.to_string_lossy(), text, name),
                None => tutti::Kernel::open(&place, name),
            };
            let kernel = Box::new(on_deep_stacks(open)?);
            let deny_undecided = denies && !kernel.names().constants.iter().any(|own| own == DENY);
            if deny_undecided {
                settings.remove(DENY);
            }
            return Ok(Self::Source { kernel, aids, deny_undecided });
        }
        let (strict, false, false) = aids else {
            return Err(refuse("a bundle's code is fixed; debug its source instead"));
        };
        let bundle = Bundle::read(&place)?;
        let mut programs = bundle.runnable(targets, world);
        if denies && !programs.iter().any(|program| program.identity.settings.contains_key(DENY)) {
            return Err(refuse(
                "a bundle is not checked again; give `--deny undecided` to `tutti compile`",
            ));
        }
        programs.retain(|program| {
            let identity = &program.identity;
            settings.iter().all(|(name, value)| identity.has(name, value))
                && (identity.strict || !strict)
        });
        if programs.is_empty() {
            return Err(refuse(format!(
                "{} has no such program for {} ranks of {}; it has{}",
                place.display(),
                world,
                targets[0],
                bundle.contents()
            )));
        }
        Ok(Self::Programs(programs.into_iter().cloned().collect()))
    }

    pub fn source(&self) -> Option<&tutti::Kernel> {
        if let Self::Source { kernel, .. } = self { Some(kernel) } else { None }
    }

    /// What ranks compare before any call, and what tells one kernel from another.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Source { kernel, aids: (strict, indices, lines), deny_undecided } => {
                let aids = [(indices, ", reporting indices"), (lines, ", with lines")];
                let aids: String = aids.iter().filter(|own| *own.0).map(|own| own.1).collect();
                let source = source_digest(kernel.source().text());
                let denied = if *deny_undecided { ", denying what is undecided" } else { "" };
                format!("source {}, strict {strict}{denied}{aids}", &source[..12])
            }
            Self::Programs(programs) => {
                let describe = |Program { identity, signature, variants, plans, .. }: &Program| {
                    let code: Vec<_> = variants.iter().map(|variant| &variant.digest).collect();
                    format!("{identity:?}{signature:?}{code:?}{plans:?}")
                };
                let all: String = programs.iter().map(describe).collect();
                format!("bundle {}", &digest(all.as_bytes())[..12])
            }
        }
    }

    /// The parameters, and each way in which the tensors can be typed: by a dtype, or by a generic's name.
    pub fn forms(
        &self,
        world: u32,
        settings: &Settings,
    ) -> Result<(Signature, Vec<Vec<String>>), Failure> {
        let dtypes = |signature: &Signature| {
            signature.tensors.iter().map(|tensor| tensor.dtype.to_string()).collect::<Vec<_>>()
        };
        let kernel = match self {
            Self::Source { kernel, .. } => kernel,
            Self::Programs(programs) => {
                let mut open = programs[0].signature.clone();
                open.scalars
                    .iter_mut()
                    .filter(|scalar| scalar.is_dimension())
                    .for_each(|scalar| scalar.role = ScalarRole::Dimension);
                return Ok((
                    open,
                    programs.iter().map(|program| dtypes(&program.signature)).collect(),
                ));
            }
        };
        let (generics, mut bound) = (kernel.names().generics, settings.clone());
        for (_, generic) in &generics {
            bound.entry(generic.clone()).or_insert("f32".into());
        }
        let signature = on_deep_stacks(|| kernel.signature(world, &bound))?;
        let mut form = dtypes(&signature);
        for (tensor, dtype) in signature.tensors.iter().zip(&mut form) {
            let open = generics
                .iter()
                .find(|(name, generic)| *name == tensor.name && !settings.contains_key(generic));
            if let Some((_, generic)) = open {
                dtype.clone_from(generic);
            }
        }
        Ok((signature, vec![form]))
    }

    /// `settings`, with the generic dtypes and the dimensions of a call. A bundle has no compiler.
    pub fn compiler(
        &self,
        (world, targets): Machine,
        mut settings: Settings,
        given: &Given,
        open: &Signature,
    ) -> Result<Compiler, Failure> {
        let Self::Source { kernel, aids, deny_undecided } = self else {
            return Err(refuse("a bundle is fixed; tune its source, and compile it again"));
        };
        for (name, generic) in kernel.names().generics {
            let own = open.tensors.iter().zip(given).find(|(tensor, _)| tensor.name == name);
            if let Some((_, Some((dtype, _)))) = own {
                settings.entry(generic).or_insert(dtype.to_string());
            }
        }
        let signature = on_deep_stacks(|| kernel.signature(world, &settings))?;
        check_dtypes(&signature, given)?;
        for (scalar, value) in signature.scalars.iter().zip(dimensions(&signature, given)?) {
            settings.extend(value.map(|value| (scalar.name.clone(), value.to_string())));
        }
        let mut request = Request::new(world, targets[0]).with_users_cache();
        (request.settings, request.deny_undecided) = (settings, *deny_undecided);
        (request.strict, request.debug_indices, request.line_info) = *aids;
        Ok(on_deep_stacks(|| Compiler::new(kernel, &request))?)
    }

    /// The program for a call, with the compiler's warnings, and one about what of `table` does not apply.
    /// The `shipped` table serves if the user has none.
    pub fn program(
        &self,
        group: &Group,
        settings: &Settings,
        [table, shipped]: [&Table; 2],
        given: &Given,
        open: &Signature,
    ) -> Result<(Program, Vec<String>), Failure> {
        if let Self::Programs(programs) = self {
            let typed = || programs.iter().filter(|program| has_dtypes(&program.signature, given));
            let program = typed()
                .find(|program| dimensions(&program.signature, given).is_ok())
                .or(typed().next())
                .unwrap_or(&programs[0]);
            check_dtypes(&program.signature, given)?;
            return dimensions(&program.signature, given).map(|_| (program.clone(), vec![]));
        }
        let compiler =
            self.compiler((group.world(), group.targets()), settings.clone(), given, open)?;
        let unused = on_deep_stacks(|| Ok(compiler.table_warnings(table, Some(group.platform()))))?;
        let warning = (!table.entries.is_empty() && !unused.is_empty())
            .then(|| format!("the tuning table {}", unused.join("; it ")));
        let table = if table.entries.is_empty() { shipped } else { table };
        let program = on_deep_stacks(|| compiler.compile_for(table, group.platform()))?;
        Ok((program, warning.into_iter().chain(compiler.warnings()).collect()))
    }
}
