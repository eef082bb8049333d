//! Calling the driver.

use cudarc::driver::DriverError;

use crate::error::Error;

pub fn failed(call: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| Error::Device {
        call,
        reason: error
            .error_string()
            .map_or(format!("{:?}", error.0), |text| text.to_string_lossy().into()),
    }
}

/// Calls the driver in a context.
macro_rules! driver {
    ($context:expr, $call:ident($($argument:expr),*)) => {
        $context.enter().and_then(|_entered| sys::$call($($argument),*).result()).map_err(failed(stringify!($call)))
    };
}

pub(super) use driver;
