//! Random kernels with explicit synchronisation, put together from [parts](super::parts).
//!
//! A part is written with care, except where [`Generator::slips`] tells it to make a mistake. Neither
//! is a verdict: a mistake may be harmless, and careful parts may clash. Only the judge decides.

use fastrand::Rng;

use super::conditions::{Sight, nearly, negated};
use super::routes::Route;
use super::tree::{Expr, Kernel, Memory, N, Name, Statement, Tensor, WORLD, tensors_in, when};

pub fn generate(seed: u64) -> Kernel {
    let mut careful = Generator::new(seed, None);
    let kernel = careful.kernel();
    if careful.chance(25) {
        return kernel;
    }
    // The same seed leads to the same chances for a mistake, up to the one that is taken. A kernel gets
    // only one, since a plain flaw would hide a subtle one.
    let slip = careful.random.usize(..careful.chances_to_slip);
    Generator::new(seed, Some(slip)).kernel()
}

pub struct Generator {
    pub random: Rng,
    kernel: Kernel,
    /// The inputs that this kernel may use, besides `N`.
    allowed: Vec<Name>,
    /// The loop indices in scope that are the same on all ranks.
    pub indices: Vec<Name>,
    /// Assertions that have yet to be placed.
    pub assertions: Vec<Statement>,
    /// The kinds of memory in which a part touches peers' copies and leaves the edges to the kernel.
    pub exposed: Vec<Memory>,
    chances_to_slip: usize,
    slip: Option<usize>,
}

impl Generator {
    fn new(seed: u64, slip: Option<usize>) -> Self {
        let mut random = Rng::with_seed(seed);
        // Each input multiplies the judge's work by about this much.
        let mut costs = [
            (Name::A, 13),
            (Name::B, 13),
            (Name::P, 2),
            (Name::Q, 2),
            (Name::M, 25),
            (Name::Agreed, 5),
            (Name::Own, 20),
        ];
        // Both integer scalars rarely fit by chance, so some kernels take them first.
        let first = if random.u8(..4) == 0 { 2 } else { 0 };
        random.shuffle(&mut costs[first..]);
        let (mut budget, mut allowed) = (400, vec![]);
        for (name, cost) in costs {
            if cost <= budget && random.u8(..8) > 0 {
                budget /= cost;
                allowed.push(name);
            }
        }
        let tensors = vec![Tensor { memory: Memory::In, shape: vec![N] }];
        Self {
            random,
            kernel: Kernel { tensors, ..Kernel::default() },
            allowed,
            indices: vec![],
            assertions: vec![],
            exposed: vec![],
            chances_to_slip: 0,
            slip,
        }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())].clone()
    }

    /// Whether to make the kernel's mistake here.
    pub fn slips(&mut self) -> bool {
        self.chances_to_slip += 1;
        self.slip == Some(self.chances_to_slip - 1)
    }

    /// One of `names`, if the kernel may use any.
    pub fn input(&mut self, names: &[Name]) -> Option<Expr> {
        let names: Vec<Name> =
            names.iter().copied().filter(|name| self.allowed.contains(name)).collect();
        let name = self.random.choice(names)?;
        if name == Name::M {
            // A size exists only if a parameter has it.
            self.existing(Memory::In, &[name.into(), N])
                .unwrap_or_else(|| self.new_tensor(Memory::In, &[name.into(), N]));
        } else if self.kernel.inputs.iter().all(|&(known, _)| known != name) {
            let default = self.chance(50).then(|| self.random.i64(0..3));
            self.kernel.inputs.push((name, default));
        }
        Some(name.into())
    }

    pub fn scalar(&mut self) -> Option<Expr> {
        self.input(&[Name::A, Name::B])
    }

    /// Often one that an earlier part has used.
    pub fn tensor(&mut self, memories: &[Memory], shape: &[Expr]) -> usize {
        let memory = self.pick(memories);
        match self.existing(memory, shape) {
            Some(tensor) if memory == Memory::In || self.chance(60) => tensor,
            _ => self.new_tensor(memory, shape),
        }
    }

    pub fn new_tensor(&mut self, memory: Memory, shape: &[Expr]) -> usize {
        self.kernel.tensors.push(Tensor { memory, shape: shape.into() });
        self.kernel.tensors.len() - 1
    }

    fn existing(&self, memory: Memory, shape: &[Expr]) -> Option<usize> {
        self.tensors().iter().rposition(|tensor| tensor.memory == memory && tensor.shape == shape)
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.kernel.tensors
    }

    /// Makes something in the scope of the loop indices `names`.
    pub fn within<T>(&mut self, names: &[Name], make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.indices.len();
        self.indices.extend(names);
        let made = make(self);
        self.indices.truncate(outer);
        made
    }

    /// A bound for `range` that is the same on all ranks.
    pub fn rounds(&mut self) -> Expr {
        let names: &[Name] = if self.chance(75) { &[Name::A, Name::B, Name::Agreed] } else { &[] };
        match self.input(names) {
            Some(scalar @ Expr::Name(Name::A | Name::B)) if self.chance(70) => scalar % 4,
            Some(input) => input,
            None => self.pick(&[2.into(), 3.into(), WORLD - 1, N % 3]),
        }
    }

    /// `needed`, as it is or under conditions that let every call reach it. A slip loses some calls.
    pub fn always(&mut self, needed: Vec<Statement>, sight: Sight) -> Vec<Statement> {
        let slips = self.slips() | self.slips();
        if !slips && self.chance(80) {
            return needed;
        }
        match self.random.u8(..6) {
            0 if slips => vec![],
            0 | 1 => {
                let condition = self.condition(sight);
                vec![Statement::If(condition, needed.clone(), if slips { vec![] } else { needed })]
            }
            2 if self.assertions.is_empty() => {
                let condition = self.condition(Sight::Call);
                let asserted = if slips { nearly(&condition) } else { condition.clone() };
                self.assertions.push(Statement::Assert(asserted));
                vec![when(condition, needed)]
            }
            3 => {
                let (outer, inner) = (self.condition(sight), self.condition(sight));
                let last = if slips { vec![] } else { needed.clone() };
                vec![Statement::If(outer, needed.clone(), vec![Statement::If(inner, needed, last)])]
            }
            _ => {
                let condition = self.condition(sight);
                let rest = negated(&if slips { nearly(&condition) } else { condition.clone() });
                vec![when(condition, needed.clone()), when(rest, needed)]
            }
        }
    }

    /// A barrier, or signals that do its job. A slip may write something that only looks like one.
    pub fn barrier(&mut self) -> Vec<Statement> {
        if self.slips() {
            return if self.chance(50) { self.collective() } else { self.ring().handshake() };
        }
        let barrier =
            if self.chance(8) { Route::everyone().handshake() } else { vec![Statement::Barrier] };
        self.always(barrier, Sight::AllRanks)
    }

    fn kernel(&mut self) -> Kernel {
        let mut parts: Vec<Statement> = vec![];
        for _ in 0..self.pick(&[1, 1, 1, 2, 2, 3]) {
            let part = self.steered(2);
            let is_shared = |&(tensor, _): &(usize, bool)| {
                self.kernel.tensors[tensor].memory != Memory::In
                    && tensors_in(&parts).iter().any(|&(earlier, _)| earlier == tensor)
            };
            if tensors_in(&part).iter().any(is_shared) || (!parts.is_empty() && self.chance(25)) {
                parts.extend(self.barrier());
            }
            parts.extend(part);
        }
        // Arguments need a barrier at both edges of a call, and scratch at either.
        let edges = if self.exposed.contains(&Memory::Symm) {
            [true, true]
        } else if self.exposed.contains(&Memory::Scratch) {
            self.pick(&[[true, false], [true, false], [false, true]])
        } else {
            [self.chance(15), self.chance(15)]
        };
        let [entry, exit] = edges.map(|is_needed| if is_needed { self.barrier() } else { vec![] });
        let stray = if self.slips() { self.stray() } else { vec![] };
        self.kernel.body =
            [std::mem::take(&mut self.assertions), entry, parts, stray, exit].concat();
        std::mem::take(&mut self.kernel)
    }

    /// A part, under up to `depth` branches and loops that all ranks take alike.
    fn steered(&mut self, depth: u32) -> Vec<Statement> {
        match if depth == 0 { 99 } else { self.random.u8(..100) } {
            0..12 => {
                let condition = self.condition(Sight::AllRanks);
                let (then, has_else) = (self.steered(depth - 1), self.chance(40));
                vec![Statement::If(condition, then, if has_else { self.part() } else { vec![] })]
            }
            // Only here, where no data steers, may an assertion stay in its branch.
            12..22 if depth == 2 => {
                let (condition, outer) = (self.condition(Sight::Call), self.assertions.len());
                let then = self.steered(depth - 1);
                vec![when(condition, [self.assertions.split_off(outer), then].concat())]
            }
            22..30 if !self.indices.contains(&Name::Round) => {
                let rounds = self.rounds();
                let body = self.within(&[Name::Round], |this| {
                    let mut halves = [this.steered(depth - 1), this.barrier()];
                    this.random.shuffle(&mut halves);
                    halves.concat()
                });
                vec![Statement::Range(Name::Round, rounds, body)]
            }
            _ => self.part(),
        }
    }
}
