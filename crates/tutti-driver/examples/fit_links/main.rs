//! Fits each link's constants to published times, and sets Tutti's modelled times beside those.
//! `cargo xtask fit-links` runs it on what `xtask/benchmarks/links/published.py` prints.

mod host_link;

use std::error::Error;
use std::path::Path;

use serde::Deserialize;
use tutti_abi::Number;
use tutti_bundle::Settings;
use tutti_driver::costs::timed;
use tutti_driver::{Builder, Instance, Kernel, Request};
use tutti_ir::spelling::{stored_name, stored_value};
use tutti_plan::{Calibration, Link, Scalars, Timed};

type Outcome<T> = Result<T, Box<dyn Error>>;

const PEERS: &str = include_str!("../../../../xtask/benchmarks/links/peers.tutti");
/// Each machine, its target, where its fit starts, and its worlds. Beyond two GPUs the L40S machine has no peer access.
const SYSTEMS: [(&str, &str, Link, &[u32]); 3] = [
    ("h100_sxm", "sm_90", Link::H100, &[2, 4, 8]),
    ("b200_sxm", "sm_100", Link::B200, &[2, 4, 8]),
    ("l40s", "sm_80", Link::PCIE, &[2]),
];
const NEWEST: [&str; 4] = ["trtllm 1.3.0rc20", "sglang 0.5.14", "vllm 0.24.0", "nccl 2.29.2"];
const KIB: u64 = 1 << 10;

#[derive(Deserialize)]
struct Row {
    system: String,
    library: String,
    world: u32,
    bytes: u64,
    microseconds: f64,
}

impl Row {
    /// The kernel of `PEERS` and the choices that the library's source gives this call, if it is one of those.
    fn algorithm(&self) -> Option<(&'static str, &'static str)> {
        let by_world = |limits: [u64; 3]| limits[self.world.ilog2() as usize - 1] * KIB;
        let pulled = "threads=512 tile_size=4096 blocks=36";
        match &*self.library {
            _ if self.bytes < 8 * KIB => None,
            "sglang 0.5.10" | "vllm 0.14.0" if self.bytes <= 4096 * KIB => {
                let is_small = self.bytes < by_world([8192, 512, 256]);
                Some((if is_small { "pulled_once" } else { "pulled_twice" }, pulled))
            }
            "trtllm 1.3.0rc20"
                if self.system != "l40s" && self.bytes <= by_world([4096, 1024, 256]) =>
            {
                Some((
                    "pushed",
                    "algorithm=one_shot protocol=sentinel threads=512 tile_size=4096 blocks=132",
                ))
            }
            _ => None,
        }
    }

    /// The others are held out: every other size, and all of four GPUs.
    fn is_fitted(&self) -> bool {
        self.world != 4 && self.bytes.ilog2().is_multiple_of(2)
    }

    fn timed(&self, target: &str, link: Link) -> Outcome<Option<Timed>> {
        let Some((kernel, choices)) = self.algorithm() else { return Ok(None) };
        let instance = Instance::new(
            &Kernel::parse("peers.tutti", PEERS, Some(kernel))?,
            &request(self.world, target),
        )?;
        let choices = stored(&format!("{choices} pdl=false"));
        let shards = if kernel == "pulled_twice" { self.world.into() } else { 1 };
        Ok(timed(
            instance.configure(&choices)?,
            link,
            words(&instance, self.bytes / shards)?,
            self.microseconds,
        ))
    }
}

/// The most GB/s that anyone has been seen to reach. Between two GPUs every algorithm moves the whole message each way.
fn highest_rate(rows: &[&Row]) -> f64 {
    let pairs = || rows.iter().filter(|row| row.world == 2);
    let least = pairs().map(|row| row.microseconds).fold(f64::INFINITY, f64::min);
    let large = pairs().filter(|row| row.bytes >= 8192 * KIB);
    large.map(|row| row.bytes as f64 / (row.microseconds - least) / 1e3).fold(0.0, f64::max)
}

/// Choices such as `a=1 b=2`, as users spell them.
fn stored(choices: &str) -> Settings {
    let pairs = choices.split(' ').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(name, value)| (stored_name(name).into(), stored_value(name, value).into()))
        .collect()
}

fn request(world: u32, target: &str) -> Request {
    let mut request = Request::new(world, target);
    request.settings.insert("T".into(), "bf16".into());
    request
}

fn words(instance: &Instance, bytes: u64) -> Outcome<Vec<u64>> {
    Ok(instance.signature.words(&Scalars::from([("N".into(), Number::Int((bytes / 2).into()))]))?)
}

/// The modelled time of a library kernel's untuned plan at each of `sizes`.
fn untuned(name: &str, request: &Request, found: Calibration, sizes: &[u64]) -> Outcome<Vec<f64>> {
    let builder = Builder::new(&Kernel::open(Path::new(name), None)?, request)?;
    let (chart, instance) = (builder.untuned(Some(found.link.cautious()))?, &builder.instance);
    let time = |&bytes: &u64| {
        let words = words(instance, bytes)?;
        let call = timed(instance.configure(chart.at(&words, bytes))?, found.link, words, 0.0);
        Ok(found.predict(&call.ok_or("a plan's variant has no cost")?))
    };
    sizes.iter().map(time).collect()
}

fn main() -> Outcome<()> {
    let rows: Vec<Row> = serde_json::from_reader(std::io::stdin().lock())?;
    for (system, target, start, worlds) in SYSTEMS {
        let rows: Vec<&Row> =
            rows.iter().filter(|row| row.system == system && worlds.contains(&row.world)).collect();
        let (mut fitted, mut held_out) = (vec![], vec![]);
        for row in &rows {
            if row.is_fitted() { &mut fitted } else { &mut held_out }
                .extend(row.timed(target, start)?);
        }
        let found = Calibration::of(start, highest_rate(&rows), &fitted);
        println!("\n{system}: {found:.2?}");
        for (calls, name) in [(&fitted, "fitted"), (&held_out, "held out")] {
            println!(
                "  median error on {} rows {name}: {:.0}%",
                calls.len(),
                100.0 * found.median_error(calls)
            );
        }
        println!(
            "  GPUs       KiB  best published  all_reduce  all_reduce_direct  (µs; Tutti's are modelled)"
        );
        let sizes: Vec<u64> = (3..=16).map(|bits| KIB << bits).collect();
        for &world in worlds {
            let request = request(world, target);
            let plain = untuned("all_reduce", &request, found, &sizes)?;
            let direct = untuned("all_reduce_direct", &request, found, &sizes)?;
            for (at, &bytes) in sizes.iter().enumerate() {
                let rivals = rows.iter().filter(|row| {
                    (row.world, row.bytes) == (world, bytes) && NEWEST.contains(&&*row.library)
                });
                let Some(best) = rivals.min_by(|a, b| a.microseconds.total_cmp(&b.microseconds))
                else {
                    continue;
                };
                let (time, plain, direct) = (best.microseconds, plain[at], direct[at]);
                let behind = if plain.min(direct) > time {
                    format!("behind {}", best.library)
                } else {
                    String::new()
                };
                println!(
                    "  {world:>4} {:>9} {time:>15.1} {plain:>11.1} {direct:>18.1}  {behind}",
                    bytes / KIB
                );
            }
        }
    }
    host_link::report()
}
