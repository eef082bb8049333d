//! Text to kernels. The result is not yet verified.

use std::collections::HashMap;
use std::str::FromStr;

use tutti_abi::{Scalar, ScalarRole, Size, SizeOp, Tensor};

use crate::{
    Axis, AxisId, Counter, Extent, Index, Kernel, Location, Mail, Op, OpKind, Place, Region, Sync,
    TensorId, Type, Value,
};

const MAX_DEPTH: u32 = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}, found `{found}`")]
pub struct ParseError {
    pub line: usize,
    pub expected: &'static str,
    pub found: String,
}

type Parsed<T> = Result<T, ParseError>;

/// Parses the [text form](super). `#` starts a comment.
pub fn parse(text: &str) -> Parsed<Kernel> {
    let mut tokens = vec![];
    for (number, mut line) in (1..).zip(text.lines()) {
        while let Some(token) = first_token(line.trim_start()) {
            tokens.push((token, number));
            line = &line.trim_start()[token.len()..];
        }
    }
    let mut parser =
        Parser { tokens, at: 0, depth: 0, kernel: Kernel::default(), values: HashMap::new() };
    parser.kernel()?;
    Ok(parser.kernel)
}

/// The word, mark or JSON string that `line` starts with, if more than a comment is left of it.
fn first_token(line: &str) -> Option<&str> {
    let is_mark = |c: char| "()[]{},:=@#".contains(c);
    let length = match line.chars().next().filter(|&first| first != '#')? {
        '"' => {
            let mut strings = serde_json::Deserializer::from_str(line).into_iter::<String>();
            if let Some(Ok(_)) = strings.next() { strings.byte_offset() } else { line.len() }
        }
        first if is_mark(first) => 1,
        _ => line.find(|c: char| c.is_whitespace() || is_mark(c)).unwrap_or(line.len()),
    };
    Some(&line[..length])
}

struct Parser<'a> {
    /// Each with its line.
    tokens: Vec<(&'a str, usize)>,
    at: usize,
    depth: u32,
    kernel: Kernel,
    values: HashMap<&'a str, Value>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.0)
    }

    fn line(&self, at: usize) -> usize {
        self.tokens.get(at).or(self.tokens.last()).map_or(1, |token| token.1)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    /// Takes the next token if `read` makes something of it.
    fn take<T>(
        &mut self,
        expected: &'static str,
        read: impl FnOnce(&Self, &'a str) -> Option<T>,
    ) -> Parsed<T> {
        let found = self.peek();
        let value = read(self, found).filter(|_| self.at < self.tokens.len());
        let value = value.ok_or_else(|| ParseError {
            line: self.line(self.at),
            expected,
            found: found.into(),
        })?;
        self.at += 1;
        Ok(value)
    }

    fn word<T: FromStr>(&mut self, expected: &'static str) -> Parsed<T> {
        self.take(expected, |_, word| word.parse().ok())
    }

    fn expect(&mut self, token: &'static str) -> Parsed<()> {
        self.take(token, |_, found| (found == token).then_some(()))
    }

    fn nested<T>(
        &mut self,
        open: &'static str,
        inner: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<T> {
        self.take("less nesting", |parser, _| (parser.depth < MAX_DEPTH).then_some(()))?;
        self.at -= 1;
        self.expect(open)?;
        self.depth += 1;
        let value = inner(self)?;
        self.depth -= 1;
        Ok(value)
    }

    fn list<T>(
        &mut self,
        open: &'static str,
        close: &str,
        item: impl Fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = vec![];
        while !self.eat(close) {
            items.push(item(self)?);
            self.eat(",");
        }
        Ok(items)
    }

    fn kernel(&mut self) -> Parsed<()> {
        self.expect("kernel")?;
        self.kernel.name = self.word("a name")?;
        self.expect("world")?;
        self.kernel.world = self.word("a number")?;
        while self.eat("scalar") {
            let (name, dtype, role) = (self.word("a name")?, self.word("a dtype")?, self.role()?);
            let agreed = self.eat("agreed");
            self.kernel.signature.scalars.push(Scalar { name, dtype, role, agreed });
        }
        while self.eat("tensor") {
            let (name, access, dtype) =
                (self.word("a name")?, self.word("an access")?, self.word("a dtype")?);
            let shape = self.list("[", "]", Self::size)?;
            self.kernel.signature.tensors.push(Tensor { name, access, dtype, shape });
        }
        while self.eat("axis") {
            self.take("the next axis", |parser, word| {
                (word == format!("t{}", parser.kernel.axes.len())).then_some(())
            })?;
            let size = if self.eat("size") { Some(self.word("a number")?) } else { None };
            let pinned = self.eat("pinned");
            self.kernel.axes.push(Axis { size, pinned });
        }
        self.expect("body")?;
        self.kernel.body = self.region()?;
        if self.at < self.tokens.len() { self.take("the end", |_, _| None) } else { Ok(()) }
    }

    fn role(&mut self) -> Parsed<ScalarRole> {
        Ok(if self.eat("dimension") {
            ScalarRole::Dimension
        } else if self.eat("specialised") {
            ScalarRole::Specialised(self.word("a number")?)
        } else if self.eat("default") {
            ScalarRole::Parameter(Some(self.word("a number")?))
        } else {
            self.expect("parameter").map(|()| ScalarRole::Parameter(None))?
        })
    }

    fn scalar(&self, name: &str) -> Option<u32> {
        self.kernel
            .signature
            .scalars
            .iter()
            .position(|scalar| scalar.name == name)
            .map(|index| index as u32)
    }

    fn size(&mut self) -> Parsed<Size> {
        if self.peek() != "(" {
            return self.take("a size", |parser, word| {
                word.parse().ok().map(Size::Const).or(parser.scalar(word).map(Size::Scalar))
            });
        }
        self.nested("(", |parser| {
            let a = parser.size()?;
            let op = parser.take("an operator", |_, word| {
                SizeOp::ALL.into_iter().find(|op| op.symbol() == word)
            })?;
            let b = parser.size()?;
            parser.expect(")").map(|()| Size::Binary(op, Box::new(a), Box::new(b)))
        })
    }

    fn ty(&mut self) -> Parsed<Type> {
        let extent = |parser: &mut Self| {
            parser.take("an extent", |_, word| {
                axis(word).map(Extent::Tile).or(word.parse().ok().map(Extent::Fixed))
            })
        };
        let dtype = self.word("a dtype")?;
        Ok(Type {
            dtype,
            shape: if self.peek() == "[" { self.list("[", "]", extent)? } else { vec![] },
        })
    }

    /// The values that are defined next, on `line`.
    fn definitions(&mut self, line: usize) -> Parsed<Vec<Value>> {
        let mut values = vec![];
        while self.peek().starts_with('%') && self.line(self.at) == line {
            let name = self.take("a new value", |parser, name| {
                (!parser.values.contains_key(name)).then_some(name)
            })?;
            self.expect(":")?;
            let ty = self.ty()?;
            let value = self.kernel.new_value(ty);
            self.values.insert(name, value);
            values.push(value);
            self.eat(",");
        }
        Ok(values)
    }

    fn operands(&mut self) -> Parsed<Vec<Value>> {
        self.list("(", ")", |parser| {
            parser.take("a defined value", |parser, name| parser.values.get(name).copied())
        })
    }

    fn region(&mut self) -> Parsed<Region> {
        let line = self.line(self.at);
        self.nested("{", |parser| {
            let mut region = Region { params: parser.definitions(line)?, ..Region::default() };
            while !matches!(parser.peek(), "}" | "yield") {
                region.ops.push(parser.op()?);
            }
            if parser.eat("yield") {
                region.yields = parser.operands()?;
            }
            parser.expect("}").map(|()| region)
        })
    }

    fn op(&mut self) -> Parsed<Op> {
        let results = self.definitions(self.line(self.at))?;
        self.eat("=");
        let mut op = Op::new(self.kind(&results)?, self.operands()?, results, Location::default());
        if self.eat("@") {
            op.location.line = self.word("a line")?;
            self.expect(":")?;
            op.location.column = self.word("a column")?;
        }
        while self.peek() == "{" {
            op.regions.push(self.region()?);
        }
        Ok(op)
    }

    fn kind(&mut self, results: &[Value]) -> Parsed<OpKind> {
        let name: String = self.word("an operation")?;
        Ok(match name.as_str() {
            "const" => OpKind::Const(self.take("a typed constant", |parser, word| {
                match word.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16).ok(),
                    None => {
                        Some(parser.kernel.ty(*results.first()?).dtype.wrap(word.parse().ok()?))
                    }
                }
            })?),
            "rank" => OpKind::Rank,
            "scalar" => OpKind::Scalar(self.take("a scalar", Self::scalar)?),
            "blocks" => OpKind::Blocks,
            "owner" => OpKind::Owner,
            "length" => OpKind::Length(self.take("an axis", |_, word| axis(word))?),
            "reduce" => OpKind::Reduce(self.word("an operation")?, self.word("a dimension")?),
            "pick" => OpKind::Pick(self.word("a dimension")?),
            "stack" => OpKind::Stack,
            "collective" => {
                OpKind::Collective(self.word("a collective")?, self.optional("a fold")?)
            }
            "step" => OpKind::Step(Counter {
                number: self.word("a number")?,
                round: self.optional("a number")?,
            }),
            "send" => OpKind::Send(self.mail()?),
            "take" => OpKind::Take(self.mail()?, self.optional("a fold")?),
            "relay" => OpKind::Relay(self.mail()?, self.word("a fold")?),
            "iota" => OpKind::Iota,
            "select" => OpKind::Select,
            "convert" => OpKind::Convert,
            "bitcast" => OpKind::Bitcast,
            "broadcast" => OpKind::Broadcast,
            "reshape" => OpKind::Reshape,
            "load" => OpKind::Load(self.place()?),
            "store" => OpKind::Store(self.place()?),
            "if" => OpKind::If,
            "for" => OpKind::For,
            "tiles" => OpKind::Tiles(self.attributes("an axis", axis)?),
            "check_rank" => OpKind::CheckRank,
            "assert" => {
                OpKind::Assert(self.take("a string", |_, word| serde_json::from_str(word).ok())?)
            }
            "barrier" => OpKind::Barrier(self.sync()?),
            "signal" => OpKind::Signal(self.sync()?),
            "wait" => OpKind::Wait(self.sync()?),
            "converge" => OpKind::Converge(self.word("a scope")?),
            _ => {
                self.at -= 1;
                self.take("an operation", |_, name| {
                    let unary = name.parse().map(OpKind::Unary);
                    unary
                        .or(name.parse().map(OpKind::Binary))
                        .or(name.parse().map(OpKind::Compare))
                        .ok()
                })?
            }
        })
    }

    /// The words up to the operands.
    fn attributes<T>(
        &mut self,
        expected: &'static str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Parsed<Vec<T>> {
        let mut attributes = vec![];
        while self.peek() != "(" {
            attributes.push(self.take(expected, |_, word| read(word))?);
        }
        Ok(attributes)
    }

    /// A last word before the operands, if there is one.
    fn optional<T: FromStr>(&mut self, expected: &'static str) -> Parsed<Option<T>> {
        (self.peek() != "(").then(|| self.word(expected)).transpose()
    }

    fn mail(&mut self) -> Parsed<Mail> {
        let (mailbox, protocol) = (self.word("a number")?, self.word("a protocol")?);
        self.expect("slots")?;
        Ok(Mail { mailbox, protocol, slots: self.word("a number")?, route: self.word("a route")? })
    }

    fn sync(&mut self) -> Parsed<Sync> {
        Ok(Sync {
            scope: self.word("a scope")?,
            release: self.eat("release"),
            acquire: self.eat("acquire"),
        })
    }

    fn place(&mut self) -> Parsed<Place> {
        let tensor = self.take("a tensor", |parser, name| {
            parser.kernel.signature.tensors.iter().position(|tensor| tensor.name == name)
        })?;
        let remote = self.eat("remote");
        let indices = self.attributes("an index", |word| match word {
            "at" => Some(Index::Scalar),
            "gather" => Some(Index::Gather),
            _ => word.strip_prefix("run")?.parse().ok().map(Index::Run),
        })?;
        Ok(Place { tensor: TensorId(tensor as u32), remote, indices })
    }
}

fn axis(word: &str) -> Option<AxisId> {
    word.strip_prefix('t')?.parse().ok().map(AxisId)
}
