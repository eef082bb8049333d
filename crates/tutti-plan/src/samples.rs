//! What the tests plan for.

use tutti_abi::{Access, DType, Scalar, ScalarRole, Signature, Size, Tensor};

use crate::{Cost, Fit, Hardware, Link, Loop, Model, Plan, Profile, ScratchLimit, Step};

/// `(fixed: [8], own: [K], x: [M, H])` in f32, where ranks need not agree on `K`. Its scalars are `M`, `H` and `K`.
pub fn rows() -> Signature {
    let scalar = |(name, agreed): (&str, _)| Scalar {
        name: name.into(),
        dtype: DType::I64,
        role: ScalarRole::Dimension,
        agreed,
    };
    let tensor = |(name, shape): (&str, _)| Tensor {
        name: name.into(),
        access: Access::In,
        dtype: DType::F32,
        shape,
    };
    let [m, h, k] = [0, 1, 2].map(Size::Scalar);
    let tensors = [("fixed", vec![Size::Const(8)]), ("own", vec![k]), ("x", vec![m, h])];
    Signature {
        scalars: [("M", true), ("H", true), ("K", false)].map(scalar).into(),
        tensors: tensors.map(tensor).into(),
        ..Signature::default()
    }
}

/// Each step is its size, its variant and its blocks.
pub fn plan(steps: &[(u64, usize, u32)]) -> Plan {
    let step = |&(from_bytes, variant, blocks)| Step { from_bytes, variant, blocks };
    Plan { steps: steps.iter().map(step).collect(), ..Plan::default() }
}

/// Eight separate GPUs, about as large as an H100.
pub fn model() -> Model {
    let hardware = Hardware {
        multiprocessors: 128,
        cache_bytes: 5e7,
        memory_bandwidth: 3000.0,
        teraflops: 1000.0,
        link: Link::H100,
    };
    Model {
        fit: Fit::HOPPER,
        hardware,
        warp: 32,
        block_registers: 65536,
        link: Some(hardware.link),
        world: 8,
        side_by_side: 1,
        scratch: ScratchLimit::NONE,
    }
}

/// A loop over the rows of [`rows`], which sends each so many times and crosses so many links in turn.
pub fn exchange(copies: f64, crossings: f64) -> Cost {
    let row = 16384.0;
    let body = Profile {
        tensor_bytes: row,
        loaded_words: 16.0,
        message_bytes: copies * row,
        link_bytes: copies * row,
        footprint_bytes: copies * row,
        crossings,
        ..Profile::default()
    };
    let rows = Loop {
        axes: vec![(Some(Size::Scalar(0)), 1)],
        body,
        splitting: None,
        only_reads: false,
        share: None,
        factors: vec![],
        staged_along: vec![],
    };
    Cost {
        profile: Profile { loops: vec![rows], ..Profile::default() }.into(),
        live_words: 16.0,
        threads: 256,
        team: 1,
        residents: None,
        thread_registers: 255,
        batch_words: 128,
        poll_words: 64,
        blocks: 1024,
        pdl: false,
        is_wait_free: false,
        lean: false,
        streaming: false,
        split: false,
    }
}
