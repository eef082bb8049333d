//! The functions that every kernel can call.

use strum::{Display, EnumString, VariantNames};
use tutti_abi::{Access, DType, Tensor};
use tutti_ir::{Binary, OpKind, Pattern, Scope, Sync, Type, Unary};
use tutti_syntax::Kind;
use tutti_syntax::ast::BinaryOp;

use crate::arguments::Arguments;
use crate::builder::{Front, Outcome};
use crate::value::Val;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    Tile,
    Shard,
    Range,
    Len,
    Tunable,
    Symm,
    Zeros,
    Full,
    Arange,
    Abs,
    Exp,
    Log,
    Sqrt,
    Rsqrt,
    Tanh,
    Sigmoid,
    Round,
    Floor,
    Ceil,
    Maximum,
    Minimum,
    Clamp,
    Where,
    Sum,
    Max,
    Min,
    Mean,
    Argmax,
    AllReduce,
    AllGather,
    AllToAll,
    ReduceScatter,
    Broadcast,
    Reduce,
    Barrier,
    Signal,
    Wait,
}

impl Builtin {
    /// The operation by which the function folds a generator, if it takes one.
    pub fn fold(self) -> Option<Binary> {
        match self {
            Self::Sum => Some(Binary::Add),
            Self::Max => Some(Binary::Max),
            Self::Min => Some(Binary::Min),
            _ => None,
        }
    }
}

impl<'a> Front<'a> {
    pub fn builtin(
        &mut self,
        builtin: Builtin,
        arguments: &mut Arguments<'a>,
        named: Option<&str>,
    ) -> Outcome<Val<'a>> {
        let unary = |front: &mut Self, arguments: &mut Arguments<'a>, op| {
            front.function(op, &front.required(arguments, "v")?)
        };
        match builtin {
            Builtin::Tile => Err(self.error(
                Kind::Type,
                "`tile` is not a value",
                "use it in a loop, as in `for t in tile(N):`",
            )),
            Builtin::Shard => self.shard(arguments),
            Builtin::Range => self.range(arguments),
            Builtin::Len => match self.required(arguments, "tuple")? {
                Val::Tuple(items) => Ok(Val::Int(items.len() as i128)),
                val => {
                    Err(self.expected("a tuple", &val, "a tensor's lengths are in its `.shape`"))
                }
            },
            Builtin::Tunable => self.tunable(arguments.rest(), named),
            Builtin::Symm => self.scratch(arguments, named),
            Builtin::Zeros | Builtin::Full => self.filled(builtin, arguments),
            Builtin::Arange => {
                let shape = self.shape(&[self.required(arguments, "n")?])?;
                Ok(Val::Tile(self.pure(OpKind::Iota, &[], Type { dtype: DType::I64, shape })))
            }
            Builtin::Abs => unary(self, arguments, Unary::Abs),
            Builtin::Sqrt => unary(self, arguments, Unary::Sqrt),
            Builtin::Exp => unary(self, arguments, Unary::Exp),
            Builtin::Log => unary(self, arguments, Unary::Log),
            Builtin::Rsqrt => unary(self, arguments, Unary::Rsqrt),
            Builtin::Tanh => unary(self, arguments, Unary::Tanh),
            Builtin::Sigmoid => unary(self, arguments, Unary::Sigmoid),
            Builtin::Round => unary(self, arguments, Unary::Round),
            Builtin::Floor => unary(self, arguments, Unary::Floor),
            Builtin::Ceil => unary(self, arguments, Unary::Ceil),
            Builtin::Maximum | Builtin::Minimum => {
                let op = if builtin == Builtin::Maximum { Binary::Max } else { Binary::Min };
                self.extreme(op, &self.required(arguments, "a")?, &self.required(arguments, "b")?)
            }
            Builtin::Clamp => {
                let val = self.required(arguments, "v")?;
                let bounds = [
                    (Binary::Max, arguments.optional("min")),
                    (Binary::Min, arguments.optional("max")),
                ];
                bounds.into_iter().try_fold(val, |val, (op, bound)| match bound {
                    None | Some(Val::None) => Ok(val),
                    Some(bound) => self.extreme(op, &val, &bound),
                })
            }
            Builtin::Where => self.select(
                &self.required(arguments, "condition")?,
                &self.required(arguments, "a")?,
                &self.required(arguments, "b")?,
            ),
            Builtin::Sum | Builtin::Max | Builtin::Min | Builtin::Mean | Builtin::Argmax => {
                self.reduction(builtin, arguments)
            }
            Builtin::AllReduce => self.collective(Pattern::AllReduce, arguments),
            Builtin::AllGather => self.collective(Pattern::AllGather, arguments),
            Builtin::AllToAll => self.collective(Pattern::AllToAll, arguments),
            Builtin::ReduceScatter => self.collective(Pattern::ReduceScatter, arguments),
            Builtin::Broadcast => self.collective(Pattern::Broadcast, arguments),
            Builtin::Reduce => self.collective(Pattern::Reduce, arguments),
            Builtin::Barrier | Builtin::Signal | Builtin::Wait => {
                self.synchronise(builtin, arguments)
            }
        }
    }

    fn shard(&mut self, arguments: &mut Arguments<'a>) -> Outcome<Val<'a>> {
        let length = self.required(arguments, "n")?;
        let part = arguments.optional("rank").unwrap_or_else(|| self.rank());
        let mut number = |val: Val<'a>, what| {
            let value = self.index_scalar(&val, what)?;
            Ok(if matches!(val, Val::Int(_) | Val::Size(_)) { val } else { Val::Number(value) })
                as Outcome<Val>
        };
        let (length, part) = (number(length, "the length to shard")?, number(part, "a rank")?);
        let world = i128::from(self.kernel.world);
        let padded = self.binary(BinaryOp::Add, &length, &Val::Int(world - 1))?;
        let share = self.binary(BinaryOp::FloorDiv, &padded, &Val::Int(world))?;
        let offset = self.binary(BinaryOp::Mul, &part, &share)?;
        let begin = self.extreme(Binary::Min, &offset, &length)?;
        let rest = self.binary(BinaryOp::Sub, &length, &begin)?;
        // In this form the size has a bound that is the same on every rank, which sizes the grid.
        let size = self.extreme(Binary::Min, &share, &rest)?;
        Ok(Val::Shard(Box::new([begin, size])))
    }

    fn range(&mut self, arguments: &mut Arguments<'a>) -> Outcome<Val<'a>> {
        let first = self.required(arguments, "start")?;
        let bounds = match (arguments.optional("stop"), arguments.optional("step")) {
            (_, Some(Val::Int(0))) => {
                return Err(self.error(
                    Kind::Value,
                    "a range cannot have a step of zero",
                    "leave the step out",
                ));
            }
            (None, step) => [Val::Int(0), first, step.unwrap_or(Val::Int(1))],
            (Some(stop), step) => [first, stop, step.unwrap_or(Val::Int(1))],
        };
        bounds.iter().try_for_each(|bound| self.index_scalar(bound, "a loop bound").map(drop))?;
        Ok(Val::Range(Box::new(bounds)))
    }

    fn scratch(&mut self, arguments: &mut Arguments<'a>, named: Option<&str>) -> Outcome<Val<'a>> {
        let dtype = self.dtype(&self.required(arguments, "dtype")?)?;
        let shape = arguments
            .spread()
            .iter()
            .map(|length| self.dimension(length))
            .collect::<Outcome<_>>()?;
        let sites = self
            .kernel
            .signature
            .tensors
            .iter()
            .filter(|tensor| tensor.access == Access::Scratch)
            .count();
        self.new_tensor(Tensor {
            name: format!("{}.{sites}", named.unwrap_or("scratch")),
            access: Access::Scratch,
            dtype,
            shape,
        })
    }

    fn filled(&mut self, builtin: Builtin, arguments: &mut Arguments<'a>) -> Outcome<Val<'a>> {
        let shape = match self.required(arguments, "shape")? {
            Val::Tuple(lengths) => self.shape(&lengths)?,
            length => self.shape(&[length])?,
        };
        let fill = if builtin == Builtin::Full {
            self.required(arguments, "value")?
        } else {
            Val::Float(0.0)
        };
        if !self.class(&fill)?.ty.is_scalar() {
            return Err(self.expected(
                "a scalar to fill with",
                &fill,
                "add a tile to `zeros(...)` to broadcast it",
            ));
        }
        let value = match arguments.optional("dtype") {
            Some(dtype) => self.materialise(&fill, self.dtype(&dtype)?)?,
            None => self.typed(&fill)?,
        };
        Ok(Val::Tile(self.broadcast(value, &shape)))
    }

    /// Every step starts out fully fenced. Lowering drops the fences that order nothing.
    fn synchronise(&mut self, builtin: Builtin, arguments: &mut Arguments<'a>) -> Outcome<Val<'a>> {
        let scope = if self.tile_depth > 0 { Scope::Block } else { Scope::Grid };
        let sync =
            Sync { scope, release: builtin != Builtin::Wait, acquire: builtin != Builtin::Signal };
        if builtin == Builtin::Barrier {
            self.effect(OpKind::Barrier(sync), vec![]);
        } else {
            let peer = self.peer(&self.required(arguments, "rank")?)?;
            self.effect(
                if builtin == Builtin::Signal { OpKind::Signal(sync) } else { OpKind::Wait(sync) },
                vec![peer],
            );
        }
        Ok(Val::None)
    }
}
