//! Text to kernels, at any level. The result is not yet verified.

use std::collections::HashMap;

use tutti_abi::{Scalar, ScalarRole, Share, Size, SizeOp, Tensor};

use super::kinds::{read_kind, scalar_named};
use super::tokens::{Parsed, Tokens, numbered};
use crate::{
    Axis, Blocks, Dialect, EntityRef, Extent, Kernel, Location, Op, OpKind, Region, TensorId, Type,
    Value,
};

/// Reads what a level of the IR adds to the text of tile IR.
pub trait Reader<K> {
    /// The lines between the axes and the body.
    fn header(&mut self, _tokens: &mut Tokens, _so_far: &Kernel<K>) -> Parsed<()> {
        Ok(())
    }

    /// What follows the type of `value`.
    fn annotation(&mut self, _tokens: &mut Tokens, _value: Value) -> Parsed<()> {
        Ok(())
    }

    /// The next operation's kind, unless it is one of tile IR.
    fn kind(&mut self, _tokens: &mut Tokens) -> Parsed<Option<K>> {
        Ok(None)
    }
}

impl Reader<OpKind> for () {}

pub fn read<K: Dialect>(text: &str, reader: &mut dyn Reader<K>) -> Parsed<Kernel<K>> {
    let (kernel, values) = Default::default();
    let mut parser = Parser { tokens: Tokens::new(text), reader, kernel, values };
    parser.signature()?;
    parser.axes()?;
    parser.reader.header(&mut parser.tokens, &parser.kernel)?;
    parser.tokens.expect("body")?;
    parser.kernel.body = parser.region()?;
    parser.tokens.end().map(|()| parser.kernel)
}

struct Parser<'a, K> {
    tokens: Tokens<'a>,
    reader: &'a mut dyn Reader<K>,
    kernel: Kernel<K>,
    values: HashMap<&'a str, Value>,
}

impl<K: Dialect> Parser<'_, K> {
    fn signature(&mut self) -> Parsed<()> {
        let Self { tokens, kernel, .. } = self;
        tokens.expect("kernel")?;
        kernel.name = tokens.word("a name")?;
        tokens.expect("world")?;
        kernel.world = tokens.word("a number")?;
        while tokens.eat("scalar") {
            let (name, dtype, role) =
                (tokens.word("a name")?, tokens.word("a dtype")?, role(tokens)?);
            let agreed = tokens.eat("agreed");
            kernel.signature.scalars.push(Scalar { name, dtype, role, agreed });
        }
        while tokens.eat("tensor") {
            let (name, access, dtype) =
                (tokens.word("a name")?, tokens.word("an access")?, tokens.word("a dtype")?);
            let (id, mut axis) = (TensorId::new(kernel.signature.tensors.len()), 0);
            let shape = tokens.list("[", "]", |tokens| {
                axis += 1;
                let scalars = &kernel.signature.scalars;
                if scalar_named(scalars, "world").is_some() || !tokens.eat("world") {
                    return size(tokens, scalars);
                }
                kernel.over_ranks.insert((id, axis - 1));
                Ok(Size::Const(kernel.world.into()))
            })?;
            kernel.signature.tensors.push(Tensor { name, access, dtype, shape });
        }
        Ok(())
    }

    fn axes(&mut self) -> Parsed<()> {
        let Self { tokens, kernel, .. } = self;
        while tokens.eat("axis") {
            tokens.take("the next axis", |word| {
                numbered('t', word).filter(|&axis| kernel.axes.next_key() == axis)
            })?;
            let (size, pinned) = (tokens.after("size")?, tokens.eat("pinned"));
            let row_major = tokens.eat("row_major");
            let (first, others) = (read_share(tokens, "first")?, read_share(tokens, "others")?);
            let blocks =
                first.map(Blocks::First).or(others.map(Blocks::Others)).unwrap_or_default();
            kernel.axes.push(Axis { size, pinned, row_major, blocks });
        }
        Ok(())
    }

    /// The values that are defined next, on `line`.
    fn definitions(&mut self, line: usize) -> Parsed<Vec<Value>> {
        let mut values = vec![];
        while self.tokens.peek().starts_with('%') && self.tokens.line() == line {
            let name = self
                .tokens
                .take("a new value", |name| (!self.values.contains_key(name)).then_some(name))?;
            self.tokens.expect(":")?;
            let value = self.kernel.new_value(ty(&mut self.tokens)?);
            self.reader.annotation(&mut self.tokens, value)?;
            self.values.insert(name, value);
            values.push(value);
            self.tokens.eat(",");
        }
        Ok(values)
    }

    fn operands(&mut self) -> Parsed<Vec<Value>> {
        self.tokens.list("(", ")", |tokens| {
            tokens.take("a defined value", |name| self.values.get(name).copied())
        })
    }

    fn region(&mut self) -> Parsed<Region<K>> {
        let line = self.tokens.line();
        self.tokens.open("{")?;
        let mut region = Region { params: self.definitions(line)?, ..Region::default() };
        while !matches!(self.tokens.peek(), "}" | "yield") {
            region.ops.push(self.op()?);
        }
        if self.tokens.eat("yield") {
            region.yields = self.operands()?;
        }
        self.tokens.close("}").map(|()| region)
    }

    fn op(&mut self) -> Parsed<Op<K>> {
        let results = self.definitions(self.tokens.line())?;
        self.tokens.eat("=");
        let dtype = results.first().map(|&result| self.kernel.ty(result).dtype);
        let kind = match self.reader.kind(&mut self.tokens)? {
            Some(own) => own,
            None => read_kind(&mut self.tokens, &self.kernel.signature, dtype)?.into(),
        };
        let mut op = Op::new(kind, self.operands()?, results, Location::default());
        if self.tokens.eat("@") {
            op.location.line = self.tokens.word("a line")?;
            self.tokens.expect(":")?;
            op.location.column = self.tokens.word("a column")?;
        }
        while self.tokens.peek() == "{" {
            op.regions.push(self.region()?);
        }
        Ok(op)
    }
}

fn role(tokens: &mut Tokens) -> Parsed<ScalarRole> {
    Ok(if tokens.eat("dimension") {
        ScalarRole::Dimension
    } else if tokens.eat("specialised") {
        ScalarRole::Specialised(tokens.word("a number")?)
    } else if tokens.eat("default") {
        ScalarRole::Parameter(Some(tokens.word("a number")?))
    } else {
        tokens.expect("parameter").map(|()| ScalarRole::Parameter(None))?
    })
}

fn size(tokens: &mut Tokens, scalars: &[Scalar]) -> Parsed<Size> {
    if tokens.peek() != "(" {
        return tokens.take("a size", |word| {
            word.parse().ok().map(Size::Const).or(scalar_named(scalars, word).map(Size::Scalar))
        });
    }
    tokens.open("(")?;
    let a = size(tokens, scalars)?;
    let op = tokens
        .take("an operator", |word| SizeOp::ALL.into_iter().find(|op| op.symbol() == word))?;
    let b = size(tokens, scalars)?;
    tokens.close(")").map(|()| Size::Binary(op, Box::new(a), Box::new(b)))
}

fn ty(tokens: &mut Tokens) -> Parsed<Type> {
    let extent = |tokens: &mut Tokens| {
        tokens.take("an extent", |word| {
            numbered('t', word).map(Extent::Tile).or(word.parse().ok().map(Extent::Fixed))
        })
    };
    let dtype = tokens.word("a dtype")?;
    Ok(Type {
        dtype,
        shape: if tokens.peek() == "[" { tokens.list("[", "]", extent)? } else { vec![] },
    })
}

fn read_share(tokens: &mut Tokens, name: &str) -> Parsed<Option<Share>> {
    let share = |word: &str| word.parse().ok().filter(|&share| share <= Share::MOST).map(Share);
    tokens.eat(name).then(|| tokens.take("a share of the grid", share)).transpose()
}
