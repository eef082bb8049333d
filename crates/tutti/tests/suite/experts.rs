//! References for the library's kernels that route rows.

use crate::library::{Case, output, unchanged};
use crate::numbers::{Tensor, UNWRITTEN, bits};

const CHOICES: usize = 2;
const EXPERTS: usize = 3;

/// A random routing, with dropped choices and experts that are named twice.
struct Layer {
    world: u32,
    tokens: usize,
    capacity: usize,
    ids: Tensor,
    weights: Tensor,
}

impl Layer {
    fn new(world: u32, tokens: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(tokens as u64);
        let id = |_, _| random.i64(-1..world as i64 * EXPERTS as i64) as u64;
        let ids = Tensor::new("i32", world, &[tokens, CHOICES], id);
        Self {
            world,
            tokens,
            capacity: tokens + 1,
            weights: Tensor::random("f32", world, &ids.shape, 1),
            ids,
        }
    }

    fn sources(&self) -> usize {
        self.world as usize * self.capacity
    }

    /// The rank of a token among all, and its position there.
    fn origin(&self, source: usize) -> (usize, usize) {
        (source / self.capacity, source % self.capacity)
    }

    /// Of `tensor`, which has a value for each choice.
    fn choice(&self, tensor: &Tensor, at: usize) -> Option<f64> {
        let (rank, token) = self.origin(at / CHOICES);
        (token < self.tokens).then(|| tensor.value(rank, token * CHOICES + at % CHOICES))
    }

    /// The expert of a choice, counted from the first of `rank`.
    fn expert(&self, rank: usize, at: usize) -> i64 {
        self.choice(&self.ids, at).unwrap_or(-1.0) as i64 - (rank * EXPERTS) as i64
    }

    /// Whether a token has an expert on `rank`.
    fn reaches(&self, rank: usize, source: usize) -> bool {
        (0..CHOICES).any(|k| (0..EXPERTS as i64).contains(&self.expert(rank, source * CHOICES + k)))
    }

    /// Where a token comes in the order of rows.
    fn order(&self, source: usize) -> (usize, usize) {
        (self.origin(source).1 / 128, source)
    }

    /// The tokens of an expert of `rank`, in that order.
    fn rows(&self, rank: usize, expert: usize) -> Vec<usize> {
        let chooses = |&source: &usize| {
            (0..CHOICES).any(|k| self.expert(rank, source * CHOICES + k) == expert as i64)
        };
        let mut rows: Vec<usize> = (0..self.sources()).filter(chooses).collect();
        rows.sort_by_key(|&source| self.order(source));
        rows
    }

    /// By rank, and then by expert.
    fn all_rows(&self) -> Vec<Vec<usize>> {
        (0..self.world as usize * EXPERTS).map(|at| self.rows(at / EXPERTS, at % EXPERTS)).collect()
    }

    /// `counts`, `places`, `experts` and `gates`.
    fn layout(&self) -> [Tensor; 4] {
        let (world, rows) = (self.world, self.all_rows());
        let choices = [world as usize, self.capacity, CHOICES];
        let place = |rank: usize, at: usize| {
            let own: &[usize] = &rows[rank * EXPERTS + at / self.sources()];
            let before = own
                .partition_point(|&source| self.order(source) <= self.order(at % self.sources()));
            (before as u64).wrapping_sub(1)
        };
        [
            Tensor::new("i32", world, &[EXPERTS], |rank, at| {
                rows[rank * EXPERTS + at].len() as u64
            }),
            Tensor::new("i32", world, &[EXPERTS, world as usize, self.capacity], place),
            Tensor::new("i32", world, &choices, |rank, at| self.expert(rank, at) as u64),
            Tensor::new("f32", world, &choices, |_, at| {
                bits("f32", self.choice(&self.weights, at).unwrap_or(0.0))
            }),
        ]
    }

    /// The scalars of a kernel that has a slot of `h` elements for each token.
    fn slots(&self, h: usize) -> Vec<(&'static str, usize)> {
        vec![("M", self.tokens), ("C", self.capacity), ("H", h)]
    }

    fn scalars(&self, more: &[(&'static str, usize)]) -> Vec<(&'static str, usize)> {
        [&[("M", self.tokens), ("C", self.capacity), ("L", EXPERTS)], more].concat()
    }
}

/// From no tokens to more than are counted together.
pub fn route(world: u32, hidden: usize) -> Case {
    let layer = Layer::new(world, hidden / 32);
    let inputs = [&layer.ids, &layer.weights].map(unchanged);
    let tensors = inputs.into_iter().chain(layer.layout().map(|own| output(own, 0.0))).collect();
    Case { scalars: layer.scalars(&[]), tensors }
}

/// Each group has whole numbers that fp8 holds, and 448, under a scale that is a power of two.
pub fn dispatch(world: u32, hidden: usize) -> Case {
    let (layer, groups) = (Layer::new(world, hidden % 9), hidden / 2048 + 1);
    let code = |rank: usize, at: usize| {
        if at % 128 == 5 { -448.0 } else { ((at * at / 3 + rank) % 16) as f64 }
    };
    let scale = |rank: usize, group: usize| f64::from(1 << ((rank + group) % 5)) / 4.0;
    let x = Tensor::new("bf16", world, &[layer.tokens, groups, 128], |rank, at| {
        bits("bf16", code(rank, at) * scale(rank, at / 128))
    });
    let (rows, [_, places, experts, _]) = (layer.all_rows(), layer.layout());
    let packed = |dtype, row: &[usize], element: &dyn Fn(usize, usize) -> f64| {
        let (shape, length) =
            ([&[EXPERTS, layer.sources()], row].concat(), row.iter().product::<usize>());
        let own = Tensor::new(dtype, world, &shape, |rank, at| {
            let source = rows[rank * EXPERTS + at / length / layer.sources()]
                .get(at / length % layer.sources());
            source.map(|&own| layer.origin(own)).map_or(UNWRITTEN, |(from, token)| {
                bits(dtype, element(from, token * length + at % length))
            })
        });
        output(own, 0.0)
    };
    let outputs = [packed("f8e4m3", &[groups, 128], &code), packed("f32", &[groups], &scale)];
    let tensors =
        [&x, &layer.ids, &places, &experts].map(unchanged).into_iter().chain(outputs).collect();
    Case { scalars: layer.scalars(&[("G", groups)]), tensors }
}

pub fn combine(world: u32, hidden: usize) -> Case {
    let (layer, h) = (Layer::new(world, hidden % 9), hidden / 32 + 1);
    let (rows, [_, places, experts, gates]) =
        (Tensor::random("bf16", world, &[EXPERTS, layer.sources(), h], 2), layer.layout());
    let part = |holder: usize, source: usize, column: usize| {
        let term = |at: usize| {
            let expert =
                usize::try_from(layer.expert(holder, at)).ok().filter(|&own| own < EXPERTS)?;
            let place = places.value(holder, expert * layer.sources() + source) as usize;
            Some(
                rows.value(holder, (expert * layer.sources() + place) * h + column) as f32
                    * gates.value(holder, at) as f32,
            )
        };
        let total =
            (source * CHOICES..(source + 1) * CHOICES).filter_map(term).fold(0.0, |a, b| a + b);
        half::bf16::from_f32(total).to_f32()
    };
    let out = Tensor::new("bf16", world, &[layer.tokens, h], |rank, at| {
        let parts =
            (0..world as usize).map(|holder| part(holder, rank * layer.capacity + at / h, at % h));
        bits("bf16", parts.fold(0.0, |a, b| a + b).into())
    });
    let mut tensors: Vec<_> = [&rows, &layer.ids, &places, &experts, &gates].map(unchanged).into();
    tensors.push(output(out, 0.0));
    Case { scalars: layer.scalars(&[("H", h)]), tensors }
}

pub fn dispatch_direct(world: u32, hidden: usize) -> Case {
    let (layer, h) = (Layer::new(world, hidden % 9), hidden / 8 + 1);
    let x = Tensor::random("bf16", world, &[layer.tokens, h], 2);
    let rows = Tensor::new("bf16", world, &[world as usize, layer.capacity, h], |rank, at| {
        let (from, token) = layer.origin(at / h);
        if layer.reaches(rank, at / h) { x.bits(from, token * h + at % h) } else { UNWRITTEN }
    });
    let [.., gates] = layer.layout();
    let experts = Tensor::new("i32", world, &gates.shape, |_, at| layer.expert(0, at) as u64);
    let outputs = [rows, experts, gates].map(|own| output(own, 0.0));
    let tensors = [&x, &layer.ids, &layer.weights].map(unchanged).into_iter().chain(outputs);
    Case { scalars: layer.slots(h), tensors: tensors.collect() }
}

pub fn combine_direct(world: u32, hidden: usize) -> Case {
    let (layer, h) = (Layer::new(world, hidden % 9), hidden / 8 + 1);
    let rows = Tensor::random("bf16", world, &[world as usize, layer.capacity, h], 2);
    let out = Tensor::new("bf16", world, &[layer.tokens, h], |rank, at| {
        let source = rank * layer.capacity + at / h;
        let holders = (0..world as usize).filter(|&holder| layer.reaches(holder, source));
        let parts = holders.map(|holder| rows.value(holder, source * h + at % h) as f32);
        bits("bf16", parts.fold(0.0, |a, b| a + b).into())
    });
    let tensors = vec![unchanged(&rows), unchanged(&layer.ids), output(out, 0.0)];
    Case { scalars: layer.slots(h), tensors }
}

/// The factors are small whole numbers and the scales powers of two, so that each sum is exact.
pub fn grouped_product(world: u32, hidden: usize) -> Case {
    const CODES: [u64; 4] = [0, 0x38, 0xc0, 0x44];
    let (r, n, k) = (5, hidden / 512 + 1, 128 * (hidden / 4096 + 1));
    let count = |rank: usize, expert: usize| (rank + 2 * expert) % (r + 1);
    let rows =
        Tensor::new("f8e4m3", world, &[EXPERTS, r, k], |rank, at| CODES[(at * at / 5 + rank) % 4]);
    let scales = Tensor::new("f32", world, &[EXPERTS, r, k / 128], |_, at| {
        bits("f32", f64::from(1 << (at % 3)))
    });
    let (counts, w) = (
        Tensor::new("i32", world, &[EXPERTS], |rank, at| count(rank, at) as u64),
        Tensor::new("f8e4m3", world, &[EXPERTS, n, k], |rank, at| {
            CODES[(at / 3 + at / 7 + rank) % 4]
        }),
    );
    let w_scales =
        Tensor::new("f32", world, &[EXPERTS, n], |_, at| bits("f32", f64::from(1 << (at % 4))));
    let out = Tensor::new("bf16", world, &[EXPERTS, r, n], |rank, at| {
        let (row, expert) = (at / n, at / n / r);
        let term = |depth| {
            rows.value(rank, row * k + depth)
                * scales.value(rank, (row * k + depth) / 128)
                * w.value(rank, (expert * n + at % n) * k + depth)
        };
        if row % r < count(rank, expert) {
            bits(
                "bf16",
                (0..k).map(term).sum::<f64>() * w_scales.value(rank, expert * n + at % n) + 0.0,
            )
        } else {
            UNWRITTEN
        }
    });
    let mut tensors: Vec<_> = [&rows, &scales, &counts, &w, &w_scales].map(unchanged).into();
    tensors.push(output(out, 0.0));
    Case { scalars: vec![("L", EXPERTS), ("R", r), ("N", n), ("K", k)], tensors }
}

pub fn uneven(world: u32, hidden: usize) -> Case {
    let (count, capacity, h) = (world as usize, 3, hidden / 16);
    let split = |from: usize, to: usize| (from * from + 3 * to + hidden) % (capacity + 1);
    let x = Tensor::random("bf16", world, &[count * capacity, h], 3);
    let out = Tensor::new("bf16", world, &x.shape, |rank, at| {
        let rows_from = |from| {
            let first: usize = (0..rank).map(|to| split(from, to)).sum();
            (first..first + split(from, rank)).map(move |row| (from, row))
        };
        (0..count)
            .flat_map(rows_from)
            .nth(at / h)
            .map_or(UNWRITTEN, |(from, row)| x.bits(from, row * h + at % h))
    });
    let sent = Tensor::new("i32", world, &[count], |rank, to| split(rank, to) as u64);
    let received = Tensor::new("i32", world, &[count], |rank, from| split(from, rank) as u64);
    Case {
        scalars: vec![("M", count * capacity), ("H", h), ("C", capacity)],
        tensors: vec![unchanged(&x), unchanged(&sent), output(out, 0.0), output(received, 0.0)],
    }
}
