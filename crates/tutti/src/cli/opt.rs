//! `tutti opt`

use std::path::PathBuf;

use clap::Args;
use clap::builder::PossibleValuesParser;
use tutti_lower::pipeline::{self, Ir};

use super::options::assignment;
use super::output::say;
use crate::Error;

#[derive(Args)]
pub struct Opt {
    /// A file of tile IR, sync IR or block IR, as `compile --emit` prints them
    file: PathBuf,
    /// The passes to run, in this order; with none, the file is only verified
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(pipeline::names()))]
    pass: Vec<String>,
    /// The target, for IR before block IR [default: host]
    #[arg(long)]
    target: Option<String>,
    /// Fix a tuning choice, for IR before block IR
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Keep every fence that the target's memory model asks for
    #[arg(long)]
    strict: bool,
}

impl Opt {
    pub fn execute(self) -> Result<(), Error> {
        let choices = self.set.into_iter().collect();
        let ir = tutti_driver::read_ir(&self.file, self.target.as_deref(), &choices, self.strict)?;
        say(self.pass.iter().map(String::as_str).try_fold(ir, Ir::run)?.to_string().trim_end())
    }
}
