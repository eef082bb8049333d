//! Tests of the whole product, as a user meets it: through the `tutti` command and the runtime.
//!
//! Tests that need a device run as `cpu::`, as `cpu64::` with AMD's waves and choices, and as `cuda::`
//! or `hip::`. Those with products also run as `cpu90::`, with the pipelines of sm_90. `cargo xtask gpu` packs this binary for another machine.

mod amd;
mod assertions;
mod atomics;
mod bindings;
mod bundles;
mod cache;
mod calls;
mod checker;
mod codegen;
mod collectives;
mod command;
mod compatibility;
mod examples;
mod experts;
mod failures;
mod fused;
mod fuzz;
mod generator;
mod harness;
mod hip;
mod inputs;
mod integers;
mod joining;
mod judging;
mod layouts;
mod leaks;
mod library;
mod links;
mod long_rows;
mod machines;
mod mutation;
mod numbers;
mod outputs;
mod overlap;
mod printing;
mod products;
mod profiling;
mod quantised;
mod reductions;
mod relays;
mod routing;
mod scripts;
mod search;
mod shortcuts;
mod soak;
mod staging;
mod stand_in;
mod sums;
mod sweeps;
mod tuning;
mod warnings;

use harness::{Device, Suite};

fn main() -> std::process::ExitCode {
    for name in ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"] {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, "32") };
    }
    if let Ok(role) = std::env::var(harness::ROLE) {
        match role.as_str() {
            "hip::join" => hip::join(),
            "machines::member" => return machines::member(),
            "leaks::cpu" => leaks::come_and_go(Device::Cpu),
            "leaks::gpu" => leaks::come_and_go(Device::Gpu),
            _ => panic!("there is no role {role}"),
        }
        return std::process::ExitCode::SUCCESS;
    }
    let mut suite = Suite::new();
    for register in [
        amd::register,
        assertions::register,
        atomics::register,
        bindings::register,
        bundles::register,
        cache::register,
        calls::register,
        checker::register,
        codegen::register,
        collectives::register,
        command::register,
        compatibility::register,
        fused::register,
        fuzz::register,
        hip::register,
        inputs::register,
        integers::register,
        joining::register,
        judging::register,
        mutation::register,
        leaks::register,
        layouts::register,
        library::register,
        links::register,
        long_rows::register,
        machines::register,
        examples::register,
        failures::register,
        outputs::register,
        overlap::register,
        products::register,
        printing::register,
        profiling::register,
        scripts::register,
        reductions::register,
        relays::register,
        routing::register,
        search::register,
        shortcuts::register,
        soak::register,
        staging::register,
        sums::register,
        tuning::register,
        sweeps::register,
        warnings::register,
    ] {
        register(&mut suite);
    }
    suite.run()
}
