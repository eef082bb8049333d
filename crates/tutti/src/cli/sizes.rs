//! The calls that `tune` and `bench` time.

use clap::Args;
use tutti_abi::Signature;
use tutti_plan::{DispatchKey, with_dimension};
use tutti_tune::{Scalars, TuneError, calls_for};

use super::options::assignment;
use super::units::{self, Sizes};
use crate::Error;

const DEFAULT_SIZES: &str = "1KiB..1MiB";

fn dimensions(text: &str) -> Result<(String, Sizes), String> {
    assignment(text).and_then(|(name, values)| Ok((name, units::sizes(&values)?)))
}

#[derive(Args)]
pub struct SizeOptions {
    /// Bytes on each rank: sizes and doubling ranges, as in `4KiB,1MiB..16MiB` [default: 1KiB..1MiB]
    #[arg(long, value_name = "RANGE", value_parser = units::sizes)]
    sizes: Option<Sizes>,
    /// Fix dimensions, and let the sizes vary the one that is left; or give one a range instead
    #[arg(long, value_name = "M=1..256,H=4096", value_delimiter = ',', value_parser = dimensions)]
    shape: Vec<(String, Sizes)>,
}

impl SizeOptions {
    fn ranges(&self) -> impl Iterator<Item = &(String, Sizes)> {
        self.shape.iter().filter(|(_, values)| values.0.len() > 1)
    }

    /// The dimensions that have one value, as settings.
    pub fn fixed(&self) -> Result<Vec<(String, String)>, Error> {
        if self.ranges().count() + usize::from(self.sizes.is_some()) > 1 {
            return Err(Error::usage(
                "only one thing can vary: `--sizes`, or one dimension of `--shape`",
            ));
        }
        let single = self.shape.iter().filter(|(_, values)| values.0.len() == 1);
        Ok(single.map(|(name, values)| (name.clone(), values.0[0].to_string())).collect())
    }

    /// The scalars of one call for each size, leaving out those that come to the same.
    pub fn calls(&self, signature: &Signature, given: &Scalars) -> Result<Vec<Scalars>, TuneError> {
        let Some((name, values)) = self.ranges().next() else {
            let sizes = self
                .sizes
                .clone()
                .map_or_else(|| units::sizes(DEFAULT_SIZES), Ok)
                .map_err(TuneError::Sizes)?;
            return calls_for(signature, given, &sizes.0);
        };
        let open = DispatchKey::of(signature).open_dimensions(signature, given);
        if !open.contains(&name.as_str()) {
            let rule =
                "a range needs a dimension of the message that is neither set nor compiled in";
            return Err(TuneError::Sizes(format!(
                "`{name}` cannot vary: {rule}, and those are [{}]",
                open.join(", ")
            )));
        }
        Ok(values.0.iter().map(|&length| with_dimension(given, name, length)).collect())
    }
}
