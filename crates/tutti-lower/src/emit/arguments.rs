//! What a launch tells a thread: its arguments, and its place in the grid.

use tutti_abi::{ArgumentLayout, DType};
use tutti_ir::thread::{Pure, Reg, Ty};

use super::Emitter;

impl Emitter<'_> {
    pub fn argument(&mut self, word: u32) -> Reg {
        let word = self.i32(word);
        self.pure(Pure::Argument, &[word], Ty::I64)
    }

    /// The argument that is `index` words after `first`.
    pub fn indexed_argument(&mut self, first: u32, index: Reg) -> Reg {
        let index = self.resize(index, Ty::I32);
        let word = self.with(Pure::Add, index, first.into());
        self.pure(Pure::Argument, &[word], Ty::I64)
    }

    pub fn scalar_argument(&mut self, index: u32, dtype: DType) -> Reg {
        let word = self.argument(self.arguments.scalars + index);
        let bits = self.resize(word, Ty::int(Ty::of(dtype).bits()));
        self.bitcast(bits, Ty::of(dtype))
    }

    pub fn thread(&mut self) -> Reg {
        self.pure(Pure::Thread, &[], Ty::I32)
    }

    pub fn block(&mut self) -> Reg {
        self.pure(Pure::Block, &[], Ty::I32)
    }

    pub fn blocks(&mut self) -> Reg {
        let blocks = self.argument(ArgumentLayout::BLOCKS);
        self.resize(blocks, Ty::I32)
    }
}
