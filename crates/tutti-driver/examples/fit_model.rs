//! Fits the cost model's constants to the trials in a folder that a benchmark has
//! filled, and prints them. Run it as `cargo xtask fit-model FOLDER [CONSTANT...]`.
//!
//! Beside each `NAME.csv` from `tutti tune --trials` lies a `NAME.json` that says what was tuned.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use tutti_abi::Signature;
use tutti_bundle::Settings;
use tutti_driver::costs::{costs, model};
use tutti_driver::{Instance, Kernel, Request};
use tutti_ir::spelling::{stored_name, stored_value};
use tutti_plan::{Cost, Fit, Model, Scalars, descend};

type Outcome<T> = Result<T, Box<dyn Error>>;

const SWEEPS: usize = 30;
/// Times that differ by about this part count as tied when the model's favourite is taken.
const TIE: f64 = 0.04;

#[derive(Deserialize)]
struct Subject {
    source: String,
    world: u32,
    target: String,
    settings: Settings,
    /// Of the GPU, in GB/s.
    memory_bandwidth: f64,
    held_out: bool,
}

/// The trials of one call.
struct Call {
    name: String,
    held_out: bool,
    model: Model,
    signature: Signature,
    words: Vec<u64>,
    /// Each with the logarithm of its time, fastest first.
    trials: Vec<(Cost, f64)>,
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(' ').filter_map(|pair| pair.split_once('='))
}

fn read(path: &Path) -> Outcome<Vec<Call>> {
    let subject: Subject = serde_json::from_slice(&fs::read(path.with_extension("json"))?)?;
    let mut request = Request::new(subject.world, &subject.target);
    request.settings = subject.settings;
    let (name, text) = (path.file_stem().unwrap_or_default().display(), fs::read_to_string(path)?);
    let instance = Instance::new(&Kernel::parse("kernel.tutti", &subject.source, None)?, &request)?;
    let mut model = model(&instance, None);
    model.hardware.memory_bandwidth = subject.memory_bandwidth;
    let mut by_shape = BTreeMap::<&str, Vec<_>>::new();
    for line in text.lines().skip(1) {
        let [_, time, _, choices, shape] = line.split(',').collect::<Vec<_>>()[..] else {
            return Err(format!("{} has the line `{line}`", path.display()).into());
        };
        let choices = pairs(choices)
            .map(|(name, value)| (stored_name(name).into(), stored_value(name, value).into()));
        by_shape
            .entry(shape)
            .or_default()
            .push((instance.configure(&choices.collect())?, time.parse::<f64>()?.ln()));
    }
    let call = |(shape, trials): (&str, Vec<_>)| {
        let lengths = pairs(shape).map(|(name, length)| Ok((name.into(), length.parse()?)));
        let words = instance.signature.words(&lengths.collect::<Outcome<Scalars>>()?)?;
        let (variants, times): (Vec<_>, Vec<f64>) = trials.into_iter().unzip();
        let mut trials: Vec<_> = costs(&variants)
            .into_iter()
            .zip(times)
            .filter_map(|(cost, time)| Some((cost?, time)))
            .collect();
        trials.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (name, signature) = (format!("{name} {shape}"), instance.signature.clone());
        Ok(Call { name, held_out: subject.held_out, model, signature, words, trials })
    };
    by_shape.into_iter().map(call).collect()
}

impl Call {
    /// The logarithm of each trial's modelled time.
    fn modelled(&self, fit: Fit) -> Vec<f64> {
        let model = Model { fit, ..self.model };
        self.trials
            .iter()
            .map(|(cost, _)| model.microseconds(cost, &self.signature, &self.words).ln())
            .collect()
    }

    /// What matters most is that the model's favourites are fast, then that it has the fast trials in the right
    /// proportions, and least that it has their common level.
    fn loss(&self, fit: Fit) -> f64 {
        let (modelled, best) = (self.modelled(fit), self.trials[0].1);
        let least = modelled.iter().copied().fold(f64::INFINITY, f64::min);
        let mean = |weight: &dyn Fn(f64, f64) -> f64, term: &dyn Fn(f64, f64) -> f64| {
            let each = || modelled.iter().zip(&self.trials).map(|(&own, trial)| (own, trial.1));
            each().map(|(a, b)| weight(a, b) * term(a, b)).sum::<f64>()
                / each().map(|(a, b)| weight(a, b)).sum::<f64>()
        };
        let nearness = |_, measured: f64| (best - measured).exp();
        let level = mean(&nearness, &|own, measured| own - measured);
        let spread = mean(&nearness, &|own, measured| (own - measured - level).powi(2));
        let regret = mean(&|own, _| ((least - own) / TIE).exp(), &|_, measured| measured - best);
        spread + 0.25 * level * level + 0.3 * regret
    }
}

/// Only the `free` constants change, or all if none is named.
fn fitted(calls: &[&Call], free: &[String]) -> Outcome<Fit> {
    let all: BTreeMap<String, f64> = serde_json::from_value(serde_json::to_value(Fit::HOPPER)?)?;
    let free: Vec<&String> =
        if free.is_empty() { all.keys().collect() } else { free.iter().collect() };
    let as_fit = |constants: &[f64]| {
        let named: BTreeMap<_, _> = all.iter().chain(free.iter().copied().zip(constants)).collect();
        serde_json::to_value(named).and_then(serde_json::from_value::<Fit>)
    };
    let first = |name| all.get(name).copied().ok_or(format!("there is no constant `{name}`"));
    let start = free.iter().copied().map(first).collect::<Result<Vec<f64>, _>>()?;
    let loss = |constants: &[f64]| {
        let Ok(fit) = as_fit(constants) else { return f64::INFINITY };
        // A constant that the trials say little about stays near where it was.
        let drift: f64 =
            constants.iter().zip(&start).map(|(own, first)| (own / first).ln().powi(2)).sum();
        calls.par_iter().map(|call| call.loss(fit)).sum::<f64>() / calls.len() as f64 + 1e-4 * drift
    };
    Ok(as_fit(&descend(&start, SWEEPS, loss))?)
}

fn main() -> Outcome<()> {
    let (folder, mut calls) = (std::env::args().nth(1).ok_or("name the folder of trials")?, vec![]);
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Outcome<Vec<_>>>()?;
    paths.sort();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|own| own == "csv")) {
        calls.extend(read(path)?);
    }
    let free: Vec<String> = std::env::args().skip(2).collect();
    let fit = fitted(&calls.iter().filter(|call| !call.held_out).collect::<Vec<_>>(), &free)?;
    println!(
        "The time of the model's favourite over the best trial's, and its modelled time over its own:"
    );
    for call in &calls {
        let pairs = call.modelled(fit).into_iter().zip(call.trials.iter().map(|trial| trial.1));
        if let Some((modelled, measured)) = pairs.min_by(|a, b| a.0.total_cmp(&b.0)) {
            let ratios = [measured - call.trials[0].1, modelled - measured].map(f64::exp);
            println!(
                "{:6.2} {:6.2}  {}{}",
                ratios[0],
                ratios[1],
                call.name,
                if call.held_out { ", held out" } else { "" }
            );
        }
    }
    for (name, value) in
        serde_json::from_value::<BTreeMap<String, f64>>(serde_json::to_value(fit)?)?
    {
        println!("{name}: {value:.2e},");
    }
    Ok(())
}
