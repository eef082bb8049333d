//! Kernels to text, at any level. Values are numbered afresh, in order of definition.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use tutti_abi::ScalarRole;

use super::kinds::show_kind;
use crate::{
    Blocks, Dialect, EntityRef, Extent, Kernel, Location, Op, OpKind, Region, TensorId, Type, Value,
};

/// Writes what a level of the IR adds to the text of tile IR.
pub trait Writer<K> {
    /// The lines between the axes and the body.
    fn header(&self, f: &mut Formatter<'_>) -> fmt::Result;

    /// What follows the type of `value`.
    fn annotation(&self, value: Value) -> String;

    /// `tile` writes the kinds of tile IR.
    fn kind(&self, kind: &K, tile: &dyn Fn(&OpKind) -> String) -> String;
}

impl Writer<OpKind> for () {
    fn header(&self, _: &mut Formatter<'_>) -> fmt::Result {
        Ok(())
    }

    fn annotation(&self, _: Value) -> String {
        String::new()
    }

    fn kind(&self, kind: &OpKind, tile: &dyn Fn(&OpKind) -> String) -> String {
        tile(kind)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let extent = |extent: &Extent| match extent {
            Extent::Tile(axis) => axis.to_string(),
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
        write(f, self, &())
    }
}

pub fn write<K: Dialect>(
    f: &mut Formatter<'_>,
    kernel: &Kernel<K>,
    writer: &dyn Writer<K>,
) -> fmt::Result {
    writeln!(f, "kernel {} world {}", kernel.name, kernel.world)?;
    for scalar in &kernel.signature.scalars {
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
    for (id, tensor) in kernel.signature.tensors.iter().enumerate() {
        let size = |(axis, size): (usize, &tutti_abi::Size)| match kernel
            .over_ranks
            .contains(&(TensorId::new(id), axis))
        {
            true => "world".into(),
            false => size.show(&kernel.signature.scalars),
        };
        let shape: Vec<String> = tensor.shape.iter().enumerate().map(size).collect();
        writeln!(
            f,
            "tensor {} {} {} [{}]",
            tensor.name,
            tensor.access,
            tensor.dtype,
            shape.join(", ")
        )?;
    }
    for (id, axis) in &kernel.axes {
        let size = axis.size.map_or(String::new(), |size| format!(" size {size}"));
        let blocks = match axis.blocks {
            Blocks::All => String::new(),
            Blocks::First(share) => format!(" first {}", share.0),
            Blocks::Others(share) => format!(" others {}", share.0),
        };
        let (pinned, order) = (flag(axis.pinned, " pinned"), flag(axis.row_major, " row_major"));
        writeln!(f, "axis {id}{size}{pinned}{order}{blocks}")?;
    }
    writer.header(f)?;
    write!(f, "body")?;
    Printer { kernel, writer, numbers: HashMap::new() }.region(f, &kernel.body, 0)?;
    writeln!(f)
}

pub fn flag(set: bool, word: &'static str) -> &'static str {
    if set { word } else { "" }
}

struct Printer<'a, K> {
    kernel: &'a Kernel<K>,
    writer: &'a dyn Writer<K>,
    numbers: HashMap<Value, usize>,
}

impl<K: Dialect> Printer<'_, K> {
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
            .map(|&value| {
                format!(
                    "{}: {}{}",
                    self.name(value),
                    self.kernel.ty(value),
                    self.writer.annotation(value)
                )
            })
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn region(&mut self, f: &mut Formatter<'_>, region: &Region<K>, depth: usize) -> fmt::Result {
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

    fn op(&mut self, f: &mut Formatter<'_>, op: &Op<K>, depth: usize) -> fmt::Result {
        let results = self.definitions(&op.results);
        write!(f, "{}{results}{}", "  ".repeat(depth), flag(!results.is_empty(), " = "))?;
        let dtype = op.results.first().map(|&result| self.kernel.ty(result).dtype);
        let kind =
            self.writer.kind(&op.kind, &|kind| show_kind(kind, &self.kernel.signature, dtype));
        write!(f, "{kind} ({})", self.uses(&op.operands))?;
        if op.location != Location::default() {
            write!(f, " @{}:{}", op.location.line, op.location.column)?;
        }
        op.regions.iter().try_for_each(|region| self.region(f, region, depth))?;
        writeln!(f)
    }
}
