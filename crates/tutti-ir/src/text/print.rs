//! Kernels to text. Values are numbered afresh, in order of definition.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use tutti_abi::ScalarRole;

use crate::{Extent, Index, Kernel, Location, Mail, Op, OpKind, Place, Region, Sync, Type, Value};

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let extent = |extent: &Extent| match extent {
            Extent::Tile(axis) => format!("t{}", axis.0),
            Extent::Fixed(length) => length.to_string(),
        };
        match self.shape.iter().map(extent).collect::<Vec<_>>().join(", ") {
            shape if shape.is_empty() => write!(f, "{}", self.dtype),
            shape => write!(f, "{}[{shape}]", self.dtype),
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {} world {}", self.name, self.world)?;
        for scalar in &self.signature.scalars {
            let role = match scalar.role {
                ScalarRole::Dimension => "dimension".into(),
                ScalarRole::Specialised(value) => format!("specialised {value}"),
                ScalarRole::Parameter(None) => "parameter".into(),
                ScalarRole::Parameter(Some(default)) => format!("default {default}"),
            };
            writeln!(
                f,
                "scalar {} {} {role}{}",
                scalar.name,
                scalar.dtype,
                flag(scalar.agreed, " agreed")
            )?;
        }
        for tensor in &self.signature.tensors {
            writeln!(
                f,
                "tensor {} {} {} {}",
                tensor.name,
                tensor.access,
                tensor.dtype,
                self.signature.show_shape(tensor)
            )?;
        }
        for (index, axis) in self.axes.iter().enumerate() {
            let size = axis.size.map_or(String::new(), |size| format!(" size {size}"));
            writeln!(f, "axis t{index}{size}{}", flag(axis.pinned, " pinned"))?;
        }
        write!(f, "body")?;
        Printer { kernel: self, numbers: HashMap::new() }.region(f, &self.body, 0)?;
        writeln!(f)
    }
}

impl Display for Mail {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} slots {} {}", self.mailbox, self.protocol, self.slots, self.route)
    }
}

fn optional(word: &Option<impl Display>) -> String {
    word.as_ref().map_or(String::new(), |word| format!(" {word}"))
}

fn flag(set: bool, word: &'static str) -> &'static str {
    if set { word } else { "" }
}

struct Printer<'a> {
    kernel: &'a Kernel,
    numbers: HashMap<Value, usize>,
}

impl Printer<'_> {
    fn name(&mut self, value: Value) -> String {
        let next = self.numbers.len();
        format!("%{}", self.numbers.entry(value).or_insert(next))
    }

    fn uses(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).collect::<Vec<_>>().join(", ")
    }

    fn definitions(&mut self, values: &[Value]) -> String {
        values
            .iter()
            .map(|&value| format!("{}: {}", self.name(value), self.kernel.ty(value)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn region(&mut self, f: &mut Formatter<'_>, region: &Region, depth: usize) -> fmt::Result {
        writeln!(
            f,
            " {{{}{}",
            flag(!region.params.is_empty(), " "),
            self.definitions(&region.params)
        )?;
        region.ops.iter().try_for_each(|op| self.op(f, op, depth + 1))?;
        let indent = "  ".repeat(depth);
        if !region.yields.is_empty() {
            writeln!(f, "{indent}  yield ({})", self.uses(&region.yields))?;
        }
        write!(f, "{indent}}}")
    }

    fn op(&mut self, f: &mut Formatter<'_>, op: &Op, depth: usize) -> fmt::Result {
        let results = self.definitions(&op.results);
        write!(f, "{}{results}{}", "  ".repeat(depth), flag(!results.is_empty(), " = "))?;
        write!(f, "{} ({})", self.kind(op), self.uses(&op.operands))?;
        if op.location != Location::default() {
            write!(f, " @{}:{}", op.location.line, op.location.column)?;
        }
        op.regions.iter().try_for_each(|region| self.region(f, region, depth))?;
        writeln!(f)
    }

    fn kind(&self, op: &Op) -> String {
        let fenced = |name: &str, sync: &Sync| {
            format!(
                "{name} {}{}{}",
                sync.scope,
                flag(sync.release, " release"),
                flag(sync.acquire, " acquire")
            )
        };
        match &op.kind {
            OpKind::Const(bits) if self.kernel.ty(op.results[0]).dtype.is_float() => {
                format!("const {bits:#x}")
            }
            OpKind::Const(bits) => {
                format!("const {}", self.kernel.ty(op.results[0]).dtype.integer(*bits))
            }
            OpKind::Rank => "rank".into(),
            OpKind::Scalar(index) => {
                format!("scalar {}", self.kernel.signature.scalars[*index as usize].name)
            }
            OpKind::Blocks => "blocks".into(),
            OpKind::Owner => "owner".into(),
            OpKind::Length(axis) => format!("length t{}", axis.0),
            OpKind::Reduce(op, dimension) => format!("reduce {op} {dimension}"),
            OpKind::Pick(dimension) => format!("pick {dimension}"),
            OpKind::Stack => "stack".into(),
            OpKind::Collective(pattern, fold) => format!("collective {pattern}{}", optional(fold)),
            OpKind::Step(counter) => format!("step {}{}", counter.number, optional(&counter.round)),
            OpKind::Send(mail) => format!("send {mail}"),
            OpKind::Take(mail, fold) => format!("take {mail}{}", optional(fold)),
            OpKind::Relay(mail, fold) => format!("relay {mail} {fold}"),
            OpKind::Iota => "iota".into(),
            OpKind::Unary(op) => op.to_string(),
            OpKind::Binary(op) => op.to_string(),
            OpKind::Compare(op) => op.to_string(),
            OpKind::Select => "select".into(),
            OpKind::Convert => "convert".into(),
            OpKind::Bitcast => "bitcast".into(),
            OpKind::Broadcast => "broadcast".into(),
            OpKind::Reshape => "reshape".into(),
            OpKind::Load(place) => format!("load {}", self.place(place)),
            OpKind::Store(place) => format!("store {}", self.place(place)),
            OpKind::If => "if".into(),
            OpKind::For => "for".into(),
            OpKind::Tiles(axes) => {
                axes.iter().fold("tiles".into(), |text, axis| format!("{text} t{}", axis.0))
            }
            OpKind::CheckRank => "check_rank".into(),
            OpKind::Assert(message) => format!("assert {}", serde_json::Value::from(&**message)),
            OpKind::Barrier(sync) => fenced("barrier", sync),
            OpKind::Signal(sync) => fenced("signal", sync),
            OpKind::Wait(sync) => fenced("wait", sync),
            OpKind::Converge(scope) => format!("converge {scope}"),
        }
    }

    fn place(&self, place: &Place) -> String {
        let tensor =
            format!("{}{}", self.kernel.tensor(place.tensor).name, flag(place.remote, " remote"));
        place.indices.iter().fold(tensor, |text, index| match index {
            Index::Scalar => format!("{text} at"),
            Index::Run(dimension) => format!("{text} run{dimension}"),
            Index::Gather => format!("{text} gather"),
        })
    }
}
