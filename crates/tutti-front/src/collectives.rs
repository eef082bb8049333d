//! Collectives on tiles.

use tutti_abi::DType;
use tutti_ir::{Extent, OpKind, Pattern, ReduceOp, Type, Value};
use tutti_syntax::Kind;

use crate::arguments::Arguments;
use crate::builder::{Front, Outcome};
use crate::value::Val;

impl<'a> Front<'a> {
    pub fn collective(
        &mut self,
        pattern: Pattern,
        arguments: &mut Arguments<'a>,
    ) -> Outcome<Val<'a>> {
        let given = self.required(arguments, "v")?;
        let items =
            if let Val::Tuple(items) = &given { &items[..] } else { std::slice::from_ref(&given) };
        let mut operands =
            items.iter().map(|item| self.typed(item)).collect::<Outcome<Vec<_>>>()?;
        let root = pattern
            .has_root()
            .then(|| self.required(arguments, "root").and_then(|root| self.peer(&root)))
            .transpose()?;
        let fold =
            pattern.reduces().then(|| self.fold_named(arguments.optional("op"))).transpose()?;
        let types = operands
            .iter()
            .map(|&operand| self.exchanged(pattern, fold, operand))
            .collect::<Outcome<Vec<_>>>()?;
        if types.is_empty() {
            return Ok(given);
        }
        operands.extend(root);
        let mut results: Vec<Val> = self
            .emit(OpKind::Collective(pattern, fold), operands, types, vec![])
            .into_iter()
            .map(Val::Tile)
            .collect();
        Ok(if let Val::Tuple(_) = given { Val::Tuple(results) } else { results.remove(0) })
    }

    fn fold_named(&self, op: Option<Val<'a>>) -> Outcome<ReduceOp> {
        match op {
            None => Ok(ReduceOp::Sum),
            Some(Val::Str(name)) if let Ok(fold) = name.parse() => Ok(fold),
            Some(val) => Err(self.expected(
                "a reduction",
                &val,
                r#"`op` is "sum", "prod", "max", "min" or "avg""#,
            )),
        }
    }

    /// The type that `operand` has after the exchange.
    fn exchanged(&self, pattern: Pattern, fold: Option<ReduceOp>, operand: Value) -> Outcome<Type> {
        let (mut ty, ranks) = (self.ty(operand), Extent::Fixed(self.kernel.world));
        if fold == Some(ReduceOp::Avg) && ty.dtype == DType::Bool {
            return Err(self.error(
                Kind::Type,
                "bool has no average",
                "convert it with `.to(f32)`",
            ));
        }
        if pattern.scatters() {
            if ty.shape.first() != Some(&ranks) {
                let message = format!(
                    "`{pattern}` needs a first axis of {}, the world, but the shape is {}",
                    self.kernel.world,
                    self.show_shape(&ty.shape)
                );
                return Err(self.error(
                    Kind::Shape,
                    message,
                    "load one row for each rank, as in `x[:, t]` from `x: In[T, world, N]`",
                ));
            }
            ty.shape.remove(0);
        }
        ty.shape.splice(..0, pattern.gathers().then_some(ranks));
        Ok(ty)
    }
}
