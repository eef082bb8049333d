//! Elements packed into 32-bit words, which is how they move through memory.

use tutti_abi::DType;
use tutti_ir::Compare;
use tutti_ir::thread::{Effect, Memory, Pure, Reg, Sign, Ty};

use crate::builder::Builder;

impl Builder {
    /// The `ty` that starts at `bit` of `word`.
    pub fn cut(&mut self, word: Reg, bit: u32, ty: Ty) -> Reg {
        let shifted = self.with(Pure::Shr(Sign::Unsigned), word, bit.into());
        let part = self.resize(shifted, ty);
        if part != word && self.known(part).is_none() {
            self.cuts.insert(part, (word, bit));
        }
        part
    }

    /// Integers of one type side by side in a `ty`, the first lowest.
    pub fn concatenate(&mut self, parts: &[Reg], ty: Ty) -> Reg {
        let bits = self.ty(parts[0]).bits();
        if let Some(&(word, 0)) = self.cuts.get(&parts[0])
            && self.ty(word).bits() == bits * parts.len() as u32
            && (0..)
                .zip(parts)
                .all(|(index, part)| self.cuts.get(part) == Some(&(word, index * bits)))
        {
            return self.resize(word, ty);
        }
        let zero = self.constant(ty, 0);
        (0..).zip(parts).fold(zero, |word, (index, &part)| {
            let wide = self.resize(part, ty);
            let placed = self.with(Pure::Shl, wide, index * u64::from(bits));
            self.or(word, placed)
        })
    }

    /// The bytes of `elements` as words, the last filled up with zeros.
    pub fn pack(&mut self, elements: &[Reg], dtype: DType) -> Vec<Reg> {
        let ty = Ty::int(dtype.bits());
        let bits = |&element| {
            if dtype == DType::Bool { self.resize(element, ty) } else { self.bitcast(element, ty) }
        };
        let integers: Vec<Reg> = elements.iter().map(bits).collect();
        match ty {
            Ty::I64 => integers
                .iter()
                .flat_map(|&integer| [0, 32].map(|bit| self.cut(integer, bit, Ty::I32)))
                .collect(),
            _ => integers
                .chunks((32 / dtype.bits()) as usize)
                .map(|parts| self.concatenate(parts, Ty::I32))
                .collect(),
        }
    }

    /// The first `count` elements in `words`.
    pub fn unpack(&mut self, words: &[Reg], dtype: DType, count: usize) -> Vec<Reg> {
        let element = |index: usize| {
            let bit = index * dtype.bits() as usize;
            let integer = match Ty::int(dtype.bits()) {
                Ty::I64 => self.concatenate(&words[bit / 32..][..2], Ty::I64),
                ty => self.cut(words[bit / 32], (bit % 32) as u32, ty),
            };
            if dtype == DType::Bool {
                self.test(integer, Compare::Ne, 0)
            } else {
                self.bitcast(integer, Ty::of(dtype))
            }
        };
        (0..count).map(element).collect()
    }

    /// One access of `bytes`, a power of two to which `address` is aligned.
    pub fn load_words(&mut self, memory: Memory, address: Reg, bytes: u32) -> Vec<Reg> {
        let types = vec![Ty::int(bytes.min(4) * 8); bytes.div_ceil(4) as usize];
        self.observe(Effect::Load(memory), &[address], &types)
            .into_iter()
            .map(|part| self.resize(part, Ty::I32))
            .collect()
    }

    pub fn store_words(&mut self, memory: Memory, address: Reg, words: &[Reg], bytes: u32) {
        let parts = words[..bytes.div_ceil(4) as usize]
            .iter()
            .map(|&word| self.resize(word, Ty::int(bytes.min(4) * 8)));
        let args: Vec<Reg> = [address].into_iter().chain(parts).collect();
        self.effect(Effect::Store(memory), &args);
    }

    /// What `shuffle` gives for a register of any type, a word at a time.
    pub fn shuffle(&mut self, shuffle: Effect, reg: Reg, lane: Option<Reg>) -> Reg {
        let ty = self.ty(reg);
        let integer = self.bitcast(reg, Ty::int(ty.bits()));
        let half = |index: u32| {
            let word = self.cut(integer, 32 * index, Ty::I32);
            self.observe(shuffle, &[&[word], lane.as_slice()].concat(), &[Ty::I32])[0]
        };
        let halves: Vec<Reg> = (0..ty.bits().div_ceil(32)).map(half).collect();
        let integer = self.concatenate(&halves, Ty::int(ty.bits()));
        self.bitcast(integer, ty)
    }

    /// `words` moved down by one element of `bytes`, with `incoming` as the last element of a
    /// vector of `vector_bytes`.
    pub fn shift_in(
        &mut self,
        words: &[Reg],
        incoming: &[Reg],
        bytes: u32,
        vector_bytes: u32,
    ) -> Vec<Reg> {
        if bytes >= 4 {
            return [&words[incoming.len()..], incoming].concat();
        }
        let above = words[1..].iter().chain(incoming);
        let word = |(&low, &high)| {
            let low = self.with(Pure::Shr(Sign::Unsigned), low, (bytes * 8).into());
            let high = self.with(Pure::Shl, high, ((vector_bytes.min(4) - bytes) * 8).into());
            self.or(low, high)
        };
        words.iter().zip(above).map(word).collect()
    }
}
