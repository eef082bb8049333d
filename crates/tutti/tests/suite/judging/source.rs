//! Writes a syntax tree in the language.

use std::fmt::{self, Display, Formatter};

use super::tree::{
    Assignment, Axis, Collective, Expr, Index, Kernel, Memory, Name, Operator, Place, RANK,
    Statement,
};

impl Display for Name {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Name::N => "N",
            Name::M => "M",
            Name::A => "a",
            Name::B => "b",
            Name::P => "p",
            Name::Q => "q",
            Name::Agreed => "agreed",
            Name::Own => "own",
            Name::Round => "i",
            Name::Turn => "j",
            Name::Peer => "r",
            Name::Row => "m",
            Name::Column => "t",
        })
    }
}

impl Display for Operator {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Operator::Add => "+",
            Operator::Subtract => "-",
            Operator::Divide => "//",
            Operator::Remainder => "%",
            Operator::Less => "<",
            Operator::AtMost => "<=",
            Operator::Equal => "==",
            Operator::Unequal => "!=",
            Operator::AtLeast => ">=",
            Operator::Greater => ">",
            Operator::And => "and",
            Operator::Or => "or",
        })
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Expr::Int(value) => write!(f, "{value}"),
            Expr::Rank => f.write_str("rank"),
            Expr::World => f.write_str("world"),
            Expr::Name(name @ (Name::Row | Name::Column)) => write!(f, "{name}.begin"),
            Expr::Name(name) => write!(f, "{name}"),
            Expr::Not(inner) => write!(f, "not {}", operand(inner)),
            Expr::Binary(operator, sides) => {
                write!(f, "{} {operator} {}", operand(&sides.0), operand(&sides.1))
            }
        }
    }
}

fn operand(expr: &Expr) -> String {
    match expr {
        Expr::Not(_) | Expr::Binary(..) => format!("({expr})"),
        _ => expr.to_string(),
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Index::At(position) => write!(f, "{position}"),
            Index::Slice(start, length) => write!(f, "{start}:{} + {length}", operand(start)),
            Index::Tile(name, Expr::Int(0)) => write!(f, "{name}"),
            Index::Tile(name, Expr::Int(shift @ ..0)) => write!(f, "{name} - {}", -shift),
            Index::Tile(name, shift) => write!(f, "{name} + {}", operand(shift)),
            Index::Whole => f.write_str(":"),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let on = self.on.as_ref().map(|rank| format!(".on({rank})")).unwrap_or_default();
        write!(f, "x{}{on}[{}]", self.tensor, list(&self.indices))
    }
}

impl Display for Axis {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match &self.shard {
            None => write!(f, "{}", self.length),
            Some(rank) if *rank == RANK => write!(f, "shard({})", self.length),
            Some(rank) => write!(f, "shard({}, {rank})", self.length),
        }
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn source(kernel: &Kernel) -> String {
    let (mut parameters, mut defaulted, mut opening) = (vec![], vec![], vec![]);
    for (number, tensor) in kernel.tensors.iter().enumerate() {
        let shape = list(&tensor.shape);
        let memory = match tensor.memory {
            Memory::In => "In",
            Memory::Out => "Out",
            Memory::InOut => "InOut",
            Memory::Symm => "Symm",
            Memory::Scratch => {
                opening.push(format!("x{number} = symm(i32, {shape})"));
                continue;
            }
        };
        parameters.push(format!("x{number}: {memory}[i32, {shape}]"));
    }
    parameters.extend(kernel.depends_on_data().then(|| "flag: In[i32, 2]".into()));
    for &(name, default) in &kernel.inputs {
        match (name, default) {
            (Name::Agreed, _) => opening.push(format!("{name} = all_reduce(flag[0], \"max\")")),
            (Name::Own, _) => opening.push(format!("{name} = flag[1]")),
            (Name::P | Name::Q, None) => parameters.push(format!("{name}: bool")),
            (Name::P | Name::Q, Some(0)) => defaulted.push(format!("{name}: bool = False")),
            (Name::P | Name::Q, Some(_)) => defaulted.push(format!("{name}: bool = True")),
            (_, None) => parameters.push(format!("{name}: i32")),
            (_, Some(value)) => defaulted.push(format!("{name}: i32 = {value}")),
        }
    }
    let text = format!("@kernel\ndef generated({}):\n", list(parameters.iter().chain(&defaulted)));
    let mut writer = Writer { kernel, text, variables: 0 };
    opening.iter().for_each(|line| writer.line(1, line));
    writer.block(1, &kernel.body);
    writer.text
}

struct Writer<'a> {
    kernel: &'a Kernel,
    text: String,
    variables: usize,
}

impl Writer<'_> {
    fn line(&mut self, depth: usize, line: impl Display) {
        self.text += &format!("{}{line}\n", "    ".repeat(depth));
    }

    fn block(&mut self, depth: usize, body: &[Statement]) {
        if body.is_empty() {
            self.line(depth, "pass");
        }
        body.iter().for_each(|statement| self.statement(depth, statement));
    }

    fn statement(&mut self, depth: usize, statement: &Statement) {
        match statement {
            Statement::Assign(assignment) => self.assignment(depth, assignment),
            Statement::Barrier => self.line(depth, "barrier()"),
            Statement::Signal(rank) => self.line(depth, format!("signal({rank})")),
            Statement::Wait(rank) => self.line(depth, format!("wait({rank})")),
            Statement::Assert(condition) => {
                self.line(depth, format!("assert {condition}, \"not such a call\""))
            }
            Statement::If(condition, then, otherwise) => {
                self.line(depth, format!("if {condition}:"));
                self.block(depth + 1, then);
                if !otherwise.is_empty() {
                    self.line(depth, "else:");
                    self.block(depth + 1, otherwise);
                }
            }
            Statement::Range(name, bound, body) => {
                self.line(depth, format!("for {name} in range({bound}):"));
                self.block(depth + 1, body);
            }
            Statement::Tiles(axes, body) => {
                let size = |axis: &Axis| axis.block.map_or("None".into(), |size| size.to_string());
                let block = match axes.iter().any(|axis| axis.block.is_some()) {
                    true if axes.len() == 1 => format!(", block={}", size(&axes[0])),
                    true => format!(", block=({})", list(axes.iter().map(size))),
                    false => String::new(),
                };
                let names = list(axes.iter().map(|axis| axis.name));
                self.line(depth, format!("for {names} in tile({}{block}):", list(axes)));
                self.block(depth + 1, body);
            }
        }
    }

    fn assignment(&mut self, depth: usize, assignment: &Assignment) {
        let Assignment { to, from, collective, meanwhile } = assignment;
        // A load that does not broadcast to the store is summed to a scalar, which does.
        let term = |place| match self.shape(to).ends_with(&self.shape(place)) {
            true => place.to_string(),
            false => format!("sum({place})"),
        };
        let terms: Vec<String> = from.iter().map(term).collect();
        let loaded = if terms.is_empty() { "rank".into() } else { terms.join(" + ") };
        let mut value = match collective {
            None => loaded,
            Some(Collective::AllReduce) => format!("all_reduce({loaded})"),
            Some(Collective::AllGather) => format!("all_gather({loaded})[0]"),
            Some(Collective::Broadcast) => format!("broadcast({loaded}, world - 1)"),
        };
        if !meanwhile.is_empty() {
            let variable = format!("v{}", self.variables);
            self.variables += 1;
            self.line(depth, format!("{variable} = {value}"));
            self.block(depth, meanwhile);
            value = variable;
        }
        self.line(depth, format!("{to} = {value}"));
    }

    /// The extents of the tile at `place`.
    fn shape(&self, place: &Place) -> Vec<Expr> {
        let extent = |(index, length): (&Index, &Expr)| match index {
            Index::At(_) => None,
            Index::Slice(_, length) => Some(Expr::Int(*length)),
            Index::Tile(name, _) => Some(Expr::Name(*name)),
            Index::Whole => Some(length.clone()),
        };
        let lengths = &self.kernel.tensors[place.tensor].shape;
        place.indices.iter().zip(lengths).filter_map(extent).collect()
    }
}
