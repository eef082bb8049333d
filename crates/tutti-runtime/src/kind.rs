//! The kinds of hardware, and which module serves each.

use crate::device::{Devices, Placement};
use crate::error::Error;
use crate::options::Options;
use crate::{cpu, cuda};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    Cpu,
    Cuda,
    /// It needs the feature `hip`.
    Hip,
}

impl std::str::FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            "hip" => Ok(Self::Hip),
            _ => Err(Error::Call(format!(
                "there is no device `{name}`; the devices are cuda, hip and cpu"
            ))),
        }
    }
}

impl DeviceKind {
    /// The number of the GPU that is current on this thread.
    pub fn current(self) -> Result<u32, Error> {
        match self {
            Self::Cuda => cuda::current(),
            #[cfg(feature = "hip")]
            Self::Hip => crate::hip::current(),
            _ => Ok(0),
        }
    }

    pub(crate) fn open(self, placement: Placement, options: &Options) -> Result<Devices, Error> {
        match self {
            Self::Cpu => cpu::open(placement, options),
            Self::Cuda => cuda::open(placement, options),
            #[cfg(feature = "hip")]
            Self::Hip => crate::hip::open(placement),
            #[cfg(not(feature = "hip"))]
            Self::Hip => Err(Error::Unavailable(
                "HIP is not available: this Tutti was built without the feature `hip`".into(),
            )),
        }
    }
}
