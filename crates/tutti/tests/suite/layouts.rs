//! Random layouts against a table of who holds which element, which is made here from their digits.

use std::collections::BTreeMap;

use fastrand::Rng;
use tutti_bundle::Bundle;
use tutti_codegen::Stage;
use tutti_ir::block::{BlockKernel, verify};
use tutti_ir::layout::{Conversion, Layout, Via};
use tutti_lower::pipeline::{self, Ir};

use crate::harness::{Device, Folder, Suite};

const THREADS: u32 = 128;

/// Each line's shapes have the same number of elements.
const SHAPES: [&[[u32; 2]]; 5] = [
    &[[1, 256], [16, 16], [2, 128], [64, 4]],
    &[[1, 7168], [224, 32], [7, 1024], [56, 128]],
    &[[3, 40], [1, 120], [15, 8], [24, 5]],
    &[[1, 17], [17, 1]],
    &[[96, 128], [384, 32]],
];

pub fn register(suite: &mut Suite) {
    suite.test("layouts::a_layout_holds_what_its_digits_say", holds);
    suite.test("layouts::a_conversion_finds_each_element", conversions);
    suite.test("layouts::views_move_no_element", views);
    suite.test("layouts::a_tensor_core_fragment_is_a_layout", fragment);
    suite.on_each_device("layouts::converted_tiles_arrive_whole", converted);
}

/// A radix, with the stride of a thread's digit, or none for a register's.
type Digit = (u32, Option<u32>);

/// For each dimension, its length and its digits, least significant first.
#[derive(Clone)]
struct Drawn([(u32, Vec<Digit>); 2]);

/// The row-major index in each register of each thread, unless that is padding.
type Table = Vec<Vec<Option<u32>>>;

impl Drawn {
    fn new(rng: &mut Rng, shape: [u32; 2]) -> Self {
        let mut strides: Vec<u32> = (0..THREADS.ilog2()).map(|bit| 1 << bit).rev().collect();
        match rng.u32(..3) {
            0 => rng.shuffle(&mut strides),
            1 => rng.shuffle(&mut strides[2..]),
            _ => {}
        }
        let mut dim = |length: u32| {
            let (mut digits, mut capacity) = (vec![], 1);
            while capacity < length {
                let stride = (rng.u32(..4) > 0).then(|| strides.pop()).flatten();
                let rest = length.div_ceil(capacity);
                let radix = match stride {
                    Some(_) => 2,
                    None if strides.is_empty() => rest,
                    None => rest.min([2, 2, 4, 8, 3][rng.usize(..5)]),
                };
                digits.push((radix, stride));
                capacity *= radix;
            }
            (length, digits)
        };
        let (last, first) = (dim(shape[1]), dim(shape[0]));
        let drawn = Self([first, last]);
        if drawn.table()[0].len() > 256 { Self::new(rng, shape) } else { drawn }
    }

    fn text(&self) -> String {
        let dim = |(length, digits): &(u32, Vec<Digit>)| {
            let digit = |(at, &(radix, stride)): (usize, &Digit)| match stride {
                Some(stride) => format!(" thread/{stride}%{radix}"),
                None => format!(" {}%{radix}", if at == 0 { "vec" } else { "reg" }),
            };
            let digits: String = digits.iter().enumerate().rev().map(digit).collect();
            format!("{length}{}{digits}", if digits.is_empty() { "" } else { ":" })
        };
        format!("[{}, {}]", dim(&self.0[0]), dim(&self.0[1]))
    }

    fn layout(&self) -> Layout {
        self.text().parse().unwrap()
    }

    fn table(&self) -> Table {
        let positions = |(length, digits): &(u32, Vec<Digit>), thread: u32| {
            let append = |above: Vec<u32>, &(radix, stride): &Digit| {
                let own =
                    stride.map_or(0..radix, |stride| thread / stride % 2..thread / stride % 2 + 1);
                above
                    .iter()
                    .flat_map(|above| own.clone().map(move |own| above * radix + own))
                    .collect()
            };
            let all = digits.iter().rev().fold(vec![0], append);
            all.into_iter()
                .map(|position| (position < *length).then_some(position))
                .collect::<Vec<_>>()
        };
        let of = |thread| {
            let (rows, columns) = (positions(&self.0[0], thread), positions(&self.0[1], thread));
            let row = |row: Option<u32>| {
                columns.iter().map(move |&column| Some(row? * self.0[1].0 + column?))
            };
            rows.into_iter().flat_map(row).collect()
        };
        (0..THREADS).map(of).collect()
    }
}

/// Two layouts of the same elements. Often the second differs only in two of its digits.
fn pair(rng: &mut Rng) -> [Drawn; 2] {
    let shapes = SHAPES[rng.usize(..SHAPES.len())];
    let [mut first, mut second] = [(); 2].map(|()| {
        let shape = shapes[rng.usize(..shapes.len())];
        Drawn::new(rng, shape)
    });
    if rng.u32(..3) > 0 {
        second = first.clone();
        let all = second.0.iter_mut().flat_map(|(_, digits)| digits);
        let mut binary: Vec<&mut Digit> = all.filter(|digit| digit.0 == 2).collect();
        rng.shuffle(&mut binary);
        if let [a, b, ..] = &mut binary[..]
            && rng.u32(..4) > 0
        {
            std::mem::swap(*a, *b);
        }
    }
    // Where the first has in registers what the second has in threads, each thread selects.
    let all = first.0.iter_mut().flat_map(|(_, digits)| digits);
    all.filter(|_| rng.u32(..16) == 0).take(2).for_each(|digit| digit.1 = None);
    [first, second]
}

fn table_of(layout: &Layout) -> Table {
    let of =
        |thread| (0..layout.registers()).map(|register| layout.element(thread, register)).collect();
    (0..THREADS).map(of).collect()
}

fn holds() {
    let mut rng = Rng::with_seed(1);
    for [drawn, _] in (0..200).map(|_| pair(&mut rng)) {
        let layout = drawn.layout();
        assert!(table_of(&layout) == drawn.table(), "{layout}");
        assert_eq!(layout.to_string().parse::<Layout>().unwrap(), layout);
    }
}

fn conversions() {
    let (mut rng, mut ways) = (Rng::with_seed(2), BTreeMap::<_, u32>::new());
    for [from, to] in (0..600).map(|_| pair(&mut rng)) {
        let Some(conversion) = Conversion::between(&from.layout(), &to.layout()) else { continue };
        let (held, via, case) =
            (from.table(), conversion.via(32), from.text() + " to " + &to.text());
        *ways.entry(via).or_default() += 1;
        for (thread, wanted) in (0..).zip(to.table()) {
            for (register, element) in
                wanted.into_iter().enumerate().filter(|(_, own)| own.is_some())
            {
                let (source, own) = conversion.source(thread, register);
                assert_eq!(held[source as usize][own], element, "{case}");
                assert_eq!(
                    own,
                    conversion.source(thread & conversion.selecting_bits(), register).1,
                    "{case}"
                );
                let reach = via.map_or(THREADS, |via| if via == Via::Registers { 1 } else { 32 });
                assert_eq!(source / reach, thread / reach, "{case}");
            }
        }
    }
    assert!(ways.len() == 3 && ways.values().all(|&count| count > 15), "{ways:?}");
}

fn views() {
    let (mut rng, mut found) = (Rng::with_seed(3), [0; 2]);
    for _ in 0..300 {
        let [drawn, other] = pair(&mut rng);
        let (layout, table, [rows, columns]) =
            (drawn.layout(), drawn.table(), [drawn.0[0].0, drawn.0[1].0]);
        if let Some(reshaped) = layout.reshaped(&other.layout().lengths()) {
            assert!(table_of(&reshaped) == table, "{layout} as {reshaped}");
            found[0] += u32::from(reshaped != layout);
        }
        // `index` gives an element of the view its index in the first tile.
        let check = |view: tutti_ir::layout::View, index: &dyn Fn(u32) -> u32| {
            for (own, held) in table_of(&view.layout).into_iter().zip(&table) {
                for (element, &register) in own.into_iter().zip(&view.registers) {
                    assert!(element.is_none() || element.map(index) == held[register], "{layout}");
                }
            }
        };
        check(layout.permuted(&[1, 0]), &|element| element % rows * columns + element / rows);
        let start = [0, columns / 2, columns / 7][rng.usize(..3)];
        let length = rng.u32(1..=columns - start);
        if let Some(view) = layout.sliced(1, start, length) {
            check(view, &|element| element / length * columns + start + element % length);
            found[1] += u32::from(start > 0);
        }
    }
    assert!(found.iter().all(|&count| count > 5), "{found:?}");
}

/// The accumulator of `mma.m16n8k16`, as the PTX manual gives it.
fn fragment() {
    let layout: Layout = "[16: reg%2 thread/4%8, 8: thread%4 vec%2]".parse().unwrap();
    for (lane, register) in (0..32).flat_map(|lane| (0..4).map(move |register| (lane, register))) {
        let (row, column) = (lane / 4 + register / 2 * 8, lane % 4 * 2 + register % 2);
        assert_eq!(layout.element(lane, register as usize), Some(row * 8 + column));
    }
}

/// Puts a copy that goes from one random layout to another in place of a compiled plain copy, and
/// has `tutti run` compare it with the interpreter.
fn converted(device: Device) {
    let (mut rng, folder, mut ways) = (Rng::with_seed(4), Folder::new(), BTreeMap::<_, u32>::new());
    let target = device.target();
    for ([from, to], dtype) in
        (0..60).map(|_| pair(&mut rng)).zip(["f32", "bf16", "u8", "i64"].iter().cycle())
    {
        let [shape, reshaped] =
            [&from, &to].map(|drawn| format!("{}, {}", drawn.0[0].0, drawn.0[1].0));
        let source = format!(
            "@kernel\ndef copy(x: In[{dtype}, {shape}], out: Out[{dtype}, {reshaped}]):\n    out[:, :] = x[:, :].reshape([{reshaped}])\n"
        );
        folder.write("copy.tutti", source);
        folder.succeeds(&format!(
            "compile copy.tutti --target {target} --world 1 --set threads={THREADS} --set pdl=false --no-check -o copy"
        ));
        let text = format!(
            "kernel copy world 1\ntensor x In {dtype} [{shape}]\ntensor out Out {dtype} [{reshaped}]
            target {target} threads {THREADS} loads 32\nlayout $0 {}\nlayout $1 {}
            body {{\n%0: i64 = const 0 ()\n%1: {dtype}[{shape}] in $0 = load x range0 range1 (%0, %0)
            %2: {dtype}[{reshaped}] in $1 = convert_layout (%1)\nstore out range0 range1 (%2, %0, %0)\n}}",
            from.text(),
            to.text()
        );
        let kernel: BlockKernel = text.parse().unwrap();
        verify(&kernel).unwrap();
        let mut ir = Ir::Block(kernel);
        for pass in pipeline::names().skip_while(|&pass| pass != "lower-conversions") {
            for way in ["registers", "shuffles", "swizzle", "buffer b1"] {
                *ways.entry(way).or_default() += u32::from(ir.to_string().contains(way));
            }
            ir = ir.run(pass).unwrap();
        }
        let Ir::Threads(program) = ir else { panic!("the last pass gives thread IR") };
        let mut bundle = Bundle::read(&folder.path("copy")).unwrap();
        for variant in &mut bundle.programs[0].variants {
            variant.code = tutti_codegen::generate(&program, Stage::Code).unwrap();
            variant.digest = tutti_bundle::digest(&variant.code);
            variant.shared_bytes = program.shared_bytes;
        }
        // SAFETY: the code is this compiler's, for the same tensors and as many threads.
        unsafe { bundle.programs[0].seal() };
        bundle.write(&folder.path("copy")).unwrap();
        let output = folder.tutti(&format!("run copy --world 1 --device {}", device.name()));
        assert!(output.stdout.contains("matches the interpreter"), "{text}\n{}", output.stderr);
    }
    assert!(ways.values().all(|&count| count > 0), "{ways:?}");
}
