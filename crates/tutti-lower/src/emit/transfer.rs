//! Loads and stores of tiles, each in three forms of which a block-wide branch picks one.
//!
//! A load never branches around one access: it takes zeros from the rank's protocol state instead.
//! So in every form all the loads of a batch are in flight together.

use tutti_abi::{ArgumentLayout, state};
use tutti_ir::thread::{Memory, Pure, Reg, Ty, Var};
use tutti_ir::{Compare, Op};

use super::Emitter;
use super::access::{Access, Vector};

#[derive(Clone, Copy)]
enum Form {
    /// A whole tile, aligned: wide accesses with no masks.
    Whole,
    /// An aligned tile that ends between vectors: wide accesses, each under a mask.
    Vectors,
    /// Anything else: a loop over the elements of a vector.
    Elements,
}

impl Form {
    fn memory(self, access: &Access) -> Memory {
        if let Form::Whole = self { access.memory } else { Memory::Global }
    }
}

impl<'a> Emitter<'a> {
    fn in_each_form(&mut self, accesses: &[Access], mut emit: impl FnMut(&mut Self, Form)) {
        let (mut whole, mut skew) = (self.bool(true), self.i32(0));
        for access in accesses {
            let own = self.is_whole(access);
            (whole, skew) = (self.and(whole, own), self.or(skew, access.skew));
        }
        let aligned = self.test(skew, Compare::Eq, 0);
        let fast = self.and(whole, aligned);
        self.either(fast, |emitter, fast| {
            if fast {
                return emit(emitter, Form::Whole);
            }
            let ragged = accesses.iter().fold(skew, |ragged, access| {
                let own = emitter.raggedness(access);
                emitter.or(ragged, own)
            });
            let even = emitter.test(ragged, Compare::Eq, 0);
            emitter.either(even, |emitter, even| {
                emit(emitter, if even { Form::Vectors } else { Form::Elements })
            });
        });
    }

    /// Whether `vector` is there, and its address.
    fn vector(&mut self, form: Form, access: &Access, vector: &Vector) -> (Reg, Reg) {
        let (first, zero) = (self.i32(0), self.i64(0));
        match form {
            Form::Whole => (self.present_in_whole(access, vector), self.address(vector, zero)),
            _ => self.element(access, vector, first),
        }
    }

    /// Whether the element that is `step` into `vector` is there, and its address.
    fn element(&mut self, access: &Access, vector: &Vector, step: Reg) -> (Reg, Reg) {
        let (zero, bytes) = (self.i64(0), self.i64(access.dtype.bytes().into()));
        let bytes = self.advance(zero, step, bytes);
        (self.present(access, vector, step), self.address(vector, bytes))
    }

    fn load_or_zeros(
        &mut self,
        memory: Memory,
        present: Reg,
        address: Reg,
        bytes: u32,
    ) -> Vec<Reg> {
        let state = self.argument(ArgumentLayout::STATE);
        let zeros = self.with(Pure::Add, state, state::ZEROS.into());
        let address = self.select(present, address, zeros);
        self.load_words(memory, address, bytes)
    }

    pub fn loads(&mut self, ops: &'a [Op]) {
        let accesses: Vec<Access> = ops.iter().map(|op| self.access(op)).collect();
        let vectors = accesses
            .iter()
            .flat_map(|access| access.vectors.iter().map(move |vector| (access, vector)));
        let words = |emitter: &mut Self, access: &Access| {
            (0..access.vector_bytes().div_ceil(4)).map(|_| emitter.zeroed(Ty::I32)).collect()
        };
        let loads: Vec<(&Access, &Vector, Vec<Var>)> =
            vectors.map(|(access, vector)| (access, vector, words(self, access))).collect();
        self.in_each_form(&accesses, |emitter, form| match form {
            Form::Whole | Form::Vectors => {
                for (access, vector, vars) in &loads {
                    let (present, address) = emitter.vector(form, access, vector);
                    let words = emitter.load_or_zeros(
                        form.memory(access),
                        present,
                        address,
                        access.vector_bytes(),
                    );
                    emitter.set_all(vars, &words);
                }
            }
            Form::Elements => emitter.load_elements(&loads),
        });

        let mut loads = loads.iter();
        for (op, access) in ops.iter().zip(&accesses) {
            let mut placed = vec![];
            for (_, vector, vars) in loads.by_ref().take(access.vectors.len()) {
                let words = self.get_all(vars);
                placed.extend(vector.registers.iter().zip(self.unpack(
                    &words,
                    access.dtype,
                    access.width as usize,
                )));
            }
            placed.sort_unstable();
            self.define(op.results[0], placed.into_iter().map(|(_, reg)| reg).collect());
        }
    }

    /// Shifts each vector in an element at a time, with one loop for all vectors of one width.
    fn load_elements(&mut self, loads: &[(&Access, &Vector, Vec<Var>)]) {
        let widths: std::collections::BTreeSet<u32> =
            loads.iter().map(|(access, ..)| access.width).collect();
        for width in widths {
            self.times(width, |emitter, step| {
                let loads = || loads.iter().filter(|(access, ..)| access.width == width);
                let load = |(access, vector, _): &(&Access, &Vector, _)| {
                    let (present, address) = emitter.element(access, vector, step);
                    emitter.load_or_zeros(Memory::Global, present, address, access.dtype.bytes())
                };
                let loaded: Vec<Vec<Reg>> = loads().map(load).collect();
                for ((access, _, vars), incoming) in loads().zip(loaded) {
                    let words = emitter.get_all(vars);
                    let words = emitter.shift_in(
                        &words,
                        &incoming,
                        access.dtype.bytes(),
                        access.vector_bytes(),
                    );
                    emitter.set_all(vars, &words);
                }
            });
        }
    }

    /// Stores that the same threads make.
    pub fn stores(&mut self, ops: &'a [Op]) {
        let accesses: Vec<Access> = ops.iter().map(|op| self.access(op)).collect();
        let mut words: Vec<Vec<Vec<Reg>>> = vec![];
        for (op, access) in ops.iter().zip(&accesses) {
            let regs = self.operand(op.moved(), self.layouts.of(op.moved()));
            let elements = |vector: &Vector| {
                vector.registers.iter().map(|&register| regs[register]).collect::<Vec<_>>()
            };
            words.push(
                access
                    .vectors
                    .iter()
                    .map(|vector| self.pack(&elements(vector), access.dtype))
                    .collect(),
            );
        }

        // One thread stores each element. Outside parallel loops every block holds the same tile.
        let block = if self.in_parallel_loop { self.i32(0) } else { self.block() };
        let spare_bits = self.layouts.of(ops[0].moved()).spare_bits(self.layouts.threads);
        let (first_block, first_thread) =
            (self.test(block, Compare::Eq, 0), self.is_first_copy(spare_bits));
        let first_copy = self.and(first_block, first_thread);
        self.when(first_copy, |emitter| {
            emitter.in_each_form(&accesses, |emitter, form| {
                for (access, words) in accesses.iter().zip(&words) {
                    match form {
                        Form::Whole | Form::Vectors => emitter.store_vectors(form, access, words),
                        Form::Elements => emitter.store_elements(access, words),
                    }
                }
            });
        });
    }

    fn store_vectors(&mut self, form: Form, access: &Access, words: &[Vec<Reg>]) {
        for (vector, words) in access.vectors.iter().zip(words) {
            let (present, address) = self.vector(form, access, vector);
            self.when(present, |emitter| {
                emitter.store_words(form.memory(access), address, words, access.vector_bytes())
            });
        }
    }

    fn store_elements(&mut self, access: &Access, words: &[Vec<Reg>]) {
        let vars: Vec<Vec<Var>> = words
            .iter()
            .map(|words| words.iter().map(|&word| self.variable(word)).collect())
            .collect();
        let bytes = access.dtype.bytes();
        self.times(access.width, |emitter, step| {
            for (vector, vars) in access.vectors.iter().zip(&vars) {
                let (words, (present, address)) =
                    (emitter.get_all(vars), emitter.element(access, vector, step));
                emitter.when(present, |emitter| {
                    emitter.store_words(Memory::Global, address, &words, bytes)
                });
                let zeros = vec![emitter.i32(0); bytes.div_ceil(4) as usize];
                let words = emitter.shift_in(&words, &zeros, bytes, access.vector_bytes());
                emitter.set_all(vars, &words);
            }
        });
    }
}
