//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crate::Error;

/// Writes a line to standard error.
pub fn note(line: impl Display) {
    drop(writeln!(io::stderr(), "{line}"));
}

/// Writes a line to standard output. A reader that has seen enough is no error.
pub fn say(line: impl Display) -> Result<(), Error> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new("file", format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
