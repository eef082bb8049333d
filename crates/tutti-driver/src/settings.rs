//! What each of a request's settings is about.

use tutti_abi::{DType, Number, ScalarRole, Signature};
use tutti_bundle::Settings;
use tutti_ir::spelling::RENAMED;
use tutti_ir::{Config, spelling};
use tutti_syntax::closest;

use crate::error::Error;
use crate::kernel::Kernel;
use crate::readings::{Reading, common_signature};

pub struct Sorted {
    /// With the scalars' values as their defaults.
    pub signature: Signature,
    /// The generic dtypes, the constants and the specialised dimensions.
    pub identifying: Settings,
    /// The choices of [`Config`].
    pub fixed: Settings,
}

/// The value of the scalar or the dimension `name`.
pub fn number(name: &str, value: &str) -> Result<Number, Error> {
    value.parse().map_err(|problem| Error::usage(format!("`{name}` takes a number, and {problem}")))
}

pub fn sort(kernel: &Kernel, readings: &[Reading], given: Settings) -> Result<Sorted, Error> {
    let (mut signature, names) = (common_signature(readings), kernel.names());
    let bound = || names.generics.iter().map(|(_, generic)| generic).chain(&names.constants);
    let (mut identifying, mut fixed) = (Settings::new(), Settings::new());
    for (name, value) in given {
        if let Some(scalar) = signature.scalars.iter_mut().find(|scalar| scalar.name == name) {
            let number = number(&name, &value)?;
            match scalar.role {
                ScalarRole::Parameter(_) if number.to_word(scalar.dtype).is_none() => {
                    return Err(Error::usage(format!(
                        "`{name}` is of type {}, which cannot be {value}",
                        scalar.dtype
                    )));
                }
                ScalarRole::Parameter(_) => scalar.role = ScalarRole::Parameter(Some(number)),
                ScalarRole::Specialised(known) => drop(identifying.insert(name, known.to_string())),
                ScalarRole::Dimension => {}
            }
        } else if bound().any(|own| *own == name) {
            identifying.insert(name, DType::respelt(&value));
        } else if readings.iter().any(|reading| reading.tunables.contains_key(&name)) {
            continue;
        } else if Config::NAMES.contains(&spelling::stored_name(&name)) {
            let (stored, text) =
                (spelling::stored_name(&name), spelling::stored_value(&name, &value));
            if fixed.insert(stored.into(), text.into()).is_some_and(|other| other != text) {
                return Err(Error::usage(format!(
                    "`{name}` and `{stored}` are the same choice, and have different values"
                )));
            }
        } else if name != "T" {
            let scalars = signature.scalars.iter().map(|scalar| &scalar.name);
            let known = scalars.chain(bound()).chain(readings[0].tunables.keys());
            return Err(unknown_setting(&name, known.map(String::as_str).collect()));
        }
    }
    Ok(Sorted { signature, identifying, fixed })
}

fn unknown_setting(name: &str, mut known: Vec<&str>) -> Error {
    known.extend(
        Config::NAMES.iter().filter(|name| RENAMED.iter().all(|(_, stored)| stored != *name)),
    );
    known.extend(RENAMED.map(|(usual, _)| usual));
    known.sort_unstable();
    known.dedup();
    let help = closest(name, known.iter().copied()).map_or_else(
        || format!("it has {}", known.join(", ")),
        |similar| format!("did you mean `{similar}`?"),
    );
    Error::usage(format!("the kernel has nothing named `{name}` to set; {help}"))
}
