//! Appending instructions. Equal pure operations are one register, and trivial ones fold, so that
//! callers can write the general case and pay only for what a kernel has.

use rustc_hash::FxHashMap;
use tutti_ir::thread::{Effect, Inst, Memory, Pure, Reg, Sign, Ty, Var};
use tutti_ir::{Compare, PrimaryMap};

use super::Emitter;

/// A list of instructions being filled, and the pure operations in it.
#[derive(Default)]
struct List {
    insts: Vec<Inst>,
    known: FxHashMap<(Pure, [Option<Reg>; 3], Ty), Reg>,
}

pub struct Code {
    registers: PrimaryMap<Reg, Ty>,
    variables: PrimaryMap<Var, Ty>,
    /// The open lists, outermost first.
    lists: Vec<List>,
    constants: FxHashMap<Reg, u64>,
    /// For each register that was cut out of a word: that word, and the bit at which it starts.
    pub cuts: FxHashMap<Reg, (Reg, u32)>,
}

impl Code {
    pub fn new() -> Self {
        Self {
            registers: PrimaryMap::new(),
            variables: PrimaryMap::new(),
            lists: vec![List::default()],
            constants: FxHashMap::default(),
            cuts: FxHashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.registers.len()
    }

    pub fn finish(mut self) -> (PrimaryMap<Reg, Ty>, PrimaryMap<Var, Ty>, Vec<Inst>) {
        (self.registers, self.variables, self.lists.remove(0).insts)
    }

    fn list(&mut self) -> &mut List {
        self.lists.last_mut().expect("the body's list stays until the end")
    }

    fn register(&mut self, ty: Ty) -> Reg {
        self.registers.push(ty)
    }
}

fn ones(ty: Ty) -> u64 {
    u64::MAX >> (64 - ty.bits())
}

impl Emitter<'_> {
    pub fn ty(&self, reg: Reg) -> Ty {
        self.code.registers[reg]
    }

    pub fn known(&self, reg: Reg) -> Option<u64> {
        self.code.constants.get(&reg).copied()
    }

    pub fn pure(&mut self, op: Pure, args: &[Reg], ty: Ty) -> Reg {
        if let Some(folded) = self.fold(op, args, ty) {
            return folded;
        }
        let key = (op, [0, 1, 2].map(|index| args.get(index).copied()), ty);
        if let Some(&known) = self.code.lists.iter().find_map(|list| list.known.get(&key)) {
            return known;
        }
        let result = self.code.register(ty);
        if let Pure::Const(bits) = op {
            self.code.constants.insert(result, bits);
        }
        self.code.list().insts.push(Inst::Pure { op, args: args.to_vec(), result });
        self.code.list().known.insert(key, result);
        result
    }

    fn fold(&mut self, op: Pure, args: &[Reg], ty: Ty) -> Option<Reg> {
        let known = |index: usize| args.get(index).and_then(|&arg| self.known(arg));
        let (a, b, all) = (known(0), known(1), Some(ones(ty)));
        let from = self.ty(*args.first()?);
        let signed = |bits: u64, sign| {
            if sign == Sign::Signed {
                i128::from((bits << (64 - from.bits())) as i64 >> (64 - from.bits()))
            } else {
                bits.into()
            }
        };
        let bits = match op {
            Pure::Select if args[1] == args[2] => return Some(args[1]),
            Pure::Select => return a.map(|condition| args[2 - condition as usize]),
            Pure::Cast(_) | Pure::Bitcast if from == ty => return Some(args[0]),
            _ if from.is_float() || ty.is_float() => return None,
            Pure::Add | Pure::Sub | Pure::Or | Pure::Xor | Pure::Shl | Pure::Shr(_)
                if b == Some(0) =>
            {
                return Some(args[0]);
            }
            Pure::Add | Pure::Or if a == Some(0) => return Some(args[1]),
            Pure::Mul | Pure::Div(_) if b == Some(1) => return Some(args[0]),
            Pure::Mul if a == Some(1) => return Some(args[1]),
            Pure::And | Pure::Or if args[0] == args[1] => return Some(args[0]),
            Pure::And if b == all => return Some(args[0]),
            Pure::And if a == all => return Some(args[1]),
            Pure::Mul | Pure::And if a == Some(0) || b == Some(0) => 0,
            Pure::Cast(sign) => signed(a?, sign) as u64,
            Pure::Add => a?.wrapping_add(b?),
            Pure::Sub => a?.wrapping_sub(b?),
            Pure::Mul => a?.wrapping_mul(b?),
            Pure::And => a? & b?,
            Pure::Xor => a? ^ b?,
            Pure::Max(sign) => signed(a?, sign).max(signed(b?, sign)) as u64,
            Pure::Min(sign) => signed(a?, sign).min(signed(b?, sign)) as u64,
            Pure::Compare(compare, sign) => {
                compare.holds(signed(a?, sign), signed(b?, sign)).into()
            }
            _ => return None,
        };
        Some(self.constant(ty, bits))
    }

    pub fn constant(&mut self, ty: Ty, bits: u64) -> Reg {
        self.pure(Pure::Const(bits & ones(ty)), &[], ty)
    }

    pub fn i32(&mut self, value: u32) -> Reg {
        self.constant(Ty::I32, value.into())
    }

    pub fn i64(&mut self, value: u64) -> Reg {
        self.constant(Ty::I64, value)
    }

    pub fn bool(&mut self, value: bool) -> Reg {
        self.constant(Ty::I1, value.into())
    }

    pub fn float(&mut self, ty: Ty, value: f64) -> Reg {
        self.constant(
            ty,
            if ty == Ty::F32 { (value as f32).to_bits().into() } else { value.to_bits() },
        )
    }

    /// An operation on two registers whose result has their type.
    pub fn op2(&mut self, op: Pure, a: Reg, b: Reg) -> Reg {
        self.pure(op, &[a, b], self.ty(a))
    }

    /// As [`Emitter::op2`], with an integer constant on the right.
    pub fn with(&mut self, op: Pure, a: Reg, b: u64) -> Reg {
        let b = self.constant(self.ty(a), b);
        self.op2(op, a, b)
    }

    pub fn add(&mut self, a: Reg, b: Reg) -> Reg {
        self.op2(Pure::Add, a, b)
    }

    pub fn sub(&mut self, a: Reg, b: Reg) -> Reg {
        self.op2(Pure::Sub, a, b)
    }

    pub fn mul(&mut self, a: Reg, b: Reg) -> Reg {
        self.op2(Pure::Mul, a, b)
    }

    pub fn and(&mut self, a: Reg, b: Reg) -> Reg {
        self.op2(Pure::And, a, b)
    }

    pub fn or(&mut self, a: Reg, b: Reg) -> Reg {
        self.op2(Pure::Or, a, b)
    }

    pub fn not(&mut self, a: Reg) -> Reg {
        self.with(Pure::Xor, a, u64::MAX)
    }

    pub fn compare(&mut self, compare: Compare, sign: Sign, a: Reg, b: Reg) -> Reg {
        self.pure(Pure::Compare(compare, sign), &[a, b], Ty::I1)
    }

    /// Compares signed integers, or floats.
    pub fn is(&mut self, a: Reg, compare: Compare, b: Reg) -> Reg {
        self.compare(compare, Sign::Signed, a, b)
    }

    /// Compares an unsigned integer with a constant.
    pub fn test(&mut self, a: Reg, compare: Compare, b: u64) -> Reg {
        let b = self.constant(self.ty(a), b);
        self.compare(compare, Sign::Unsigned, a, b)
    }

    pub fn select(&mut self, condition: Reg, a: Reg, b: Reg) -> Reg {
        self.pure(Pure::Select, &[condition, a, b], self.ty(a))
    }

    /// An integer cut down, or extended with zeros, to `ty`.
    pub fn resize(&mut self, a: Reg, ty: Ty) -> Reg {
        self.pure(Pure::Cast(Sign::Unsigned), &[a], ty)
    }

    pub fn bitcast(&mut self, a: Reg, ty: Ty) -> Reg {
        self.pure(Pure::Bitcast, &[a], ty)
    }

    pub fn effect(&mut self, op: Effect, args: &[Reg]) {
        self.observe(op, args, &[]);
    }

    /// An effect with results of these types.
    pub fn observe(&mut self, op: Effect, args: &[Reg], types: &[Ty]) -> Vec<Reg> {
        let results: Vec<Reg> = types.iter().map(|&ty| self.code.register(ty)).collect();
        self.code.list().insts.push(Inst::Effect {
            op,
            args: args.to_vec(),
            results: results.clone(),
        });
        results
    }

    /// Loads one `ty` from `offset` bytes after `base`.
    pub fn load(&mut self, memory: Memory, base: Reg, offset: u32, ty: Ty) -> Reg {
        let address = self.with(Pure::Add, base, offset.into());
        self.observe(Effect::Load(memory), &[address], &[ty])[0]
    }

    pub fn store(&mut self, memory: Memory, base: Reg, offset: u32, value: Reg) {
        let address = self.with(Pure::Add, base, offset.into());
        self.effect(Effect::Store(memory), &[address, value]);
    }

    /// A variable with no value yet.
    pub fn declare(&mut self, ty: Ty) -> Var {
        self.code.variables.push(ty)
    }

    pub fn variable(&mut self, initial: Reg) -> Var {
        let var = self.declare(self.ty(initial));
        self.set(var, initial);
        var
    }

    pub fn zeroed(&mut self, ty: Ty) -> Var {
        let zero = self.constant(ty, 0);
        self.variable(zero)
    }

    pub fn get(&mut self, var: Var) -> Reg {
        self.observe(Effect::Get(var), &[], &[self.code.variables[var]])[0]
    }

    pub fn set(&mut self, var: Var, value: Reg) {
        self.effect(Effect::Set(var), &[value]);
    }

    pub fn get_all(&mut self, vars: &[Var]) -> Vec<Reg> {
        vars.iter().map(|&var| self.get(var)).collect()
    }

    pub fn set_all(&mut self, vars: &[Var], values: &[Reg]) {
        vars.iter().zip(values).for_each(|(&var, &value)| self.set(var, value));
    }

    fn nested<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> (Vec<Inst>, T) {
        self.code.lists.push(List::default());
        let result = fill(self);
        (self.code.lists.pop().unwrap_or_default().insts, result)
    }

    /// An `if`, whose two sides `fill` makes in turn. It is told which side it is on.
    pub fn either(&mut self, condition: Reg, mut fill: impl FnMut(&mut Self, bool)) {
        if let Some(known) = self.known(condition) {
            return fill(self, known == 1);
        }
        let [then, otherwise] =
            [true, false].map(|side| self.nested(|emitter| fill(emitter, side)).0);
        self.code.list().insts.push(Inst::If { condition, then, otherwise });
    }

    pub fn when(&mut self, condition: Reg, fill: impl FnOnce(&mut Self)) {
        let mut fill = Some(fill);
        self.either(condition, |emitter, side| {
            fill.take_if(|_| side).map_or((), |fill| fill(emitter))
        });
    }

    /// Runs `body`, and again for as long as it returns true.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Self) -> Reg) {
        let (body, again) = self.nested(body);
        self.code.list().insts.push(Inst::Repeat { body, again });
    }

    /// A loop that tells `body` each number below `count`, as `I32`.
    pub fn times(&mut self, count: u32, body: impl FnOnce(&mut Self, Reg)) {
        let counter = self.zeroed(Ty::I32);
        self.repeat(|emitter| {
            let index = emitter.get(counter);
            body(emitter, index);
            let next = emitter.with(Pure::Add, index, 1);
            emitter.set(counter, next);
            emitter.test(next, Compare::Lt, count.into())
        });
    }
}
