//! `tutti run` on files, against sums made here.

use crate::harness::{Device, Folder, Suite, is_thorough};
use crate::numbers::{Tensor, open, save};

/// Written by `safetensors.numpy.save_file` in Python: `x`, bf16, four ranks of 129.
const FROM_PYTHON: &[u8] = include_bytes!("../fixtures/from_python.safetensors");

pub fn register(suite: &mut Suite) {
    for (turn, dtype) in (0..).zip(["bf16", "f16", "f32", "i32"]) {
        for world in [1, 2, 3, 5, 8] {
            suite.on_each_device_if(
                world == 3,
                &format!("sums::one_shot_{dtype}_world_{world}"),
                move |device| {
                    // On the CPU, the dtypes take turns at the longest.
                    let long = device == Device::Gpu || world % 4 == turn || is_thorough();
                    for count in [0, 1, 7, 129, if long { 1_000_003 } else { 50_003 }] {
                        let x = Tensor::random(dtype, world, &[count], count as u64);
                        run(device, "one_shot", &x, "out")
                            .assert_equals(&x.summed(), &format!("{count} elements"));
                    }
                },
            );
        }
    }
    for world in [1, 3, 16] {
        suite.on_each_device(&format!("sums::two_shot_world_{world}"), move |device| {
            for count in [1, 70_001] {
                let x = Tensor::random("bf16", world, &[count], 1);
                run(device, "two_shot", &x, "x")
                    .assert_equals(&x.summed(), &format!("{count} elements"));
            }
        });
        suite.on_each_device(&format!("sums::ring_shift_world_{world}"), move |device| {
            let x = Tensor::random("u8", world, &[70_001], 2);
            let mut shifted = x.clone();
            shifted.ranks.rotate_right(1);
            run(device, "ring_shift", &x, "out")
                .assert_equals(&shifted, "the previous rank's input");
        });
    }
    suite.on_each_device("sums::a_file_saved_by_python_world_4", |device| {
        let folder = Folder::new();
        folder.write("in.safetensors", FROM_PYTHON);
        folder.succeeds(&format!(
            "run one_shot --world 4 --device {} --input in.safetensors --output out.safetensors",
            device.name()
        ));
        let (input, output) =
            (open(&folder.path("in.safetensors")), open(&folder.path("out.safetensors")));
        assert_eq!(output.keys().collect::<Vec<_>>(), ["out", "x"]);
        output["out"].assert_equals(&input["x"].summed(), "the sum");
        output["x"].assert_equals(&input["x"], "the input");
    });
}

fn run(device: Device, kernel: &str, x: &Tensor, result: &str) -> Tensor {
    let (folder, poison) = (Folder::new(), Tensor::poison(x.dtype, x.world(), &x.shape));
    save(
        &folder.path("in.safetensors"),
        &[("x", x), ("out", &poison)][..if result == "out" { 2 } else { 1 }],
    );
    folder.succeeds(&format!(
        "run {kernel} --world {} --device {} --input in.safetensors --output out.safetensors",
        x.world(),
        device.name()
    ));
    open(&folder.path("out.safetensors")).remove(result).unwrap()
}
