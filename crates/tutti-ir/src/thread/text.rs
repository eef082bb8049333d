//! Thread IR as text, for people to read. Constants stand where they are used, and what has no
//! effect and no use is left out.

use std::fmt::{self, Debug, Display, Formatter};

use cranelift_entity::{EntitySet, SecondaryMap};

use super::program::{Inst, Program, Pure, Reg};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Program { target, threads, words, shared_bytes, .. } = self;
        writeln!(
            f,
            "program {} threads {threads} arguments {words} shared {shared_bytes}",
            target.name
        )?;
        let mut printer =
            Printer { program: self, used: EntitySet::new(), constants: SecondaryMap::new() };
        printer.survey(&self.body);
        printer.list(f, &self.body, 0)
    }
}

/// `Load(Relaxed(System))` as `load.relaxed.system`.
fn mnemonic(op: impl Debug) -> String {
    let name = format!("{op:?}");
    let parts = name.split(['(', ')', ',', ' ']).filter(|part| !part.is_empty());
    parts.map(heck::ToSnakeCase::to_snake_case).collect::<Vec<_>>().join(".")
}

struct Printer<'a> {
    program: &'a Program,
    used: EntitySet<Reg>,
    constants: SecondaryMap<Reg, Option<u64>>,
}

impl Printer<'_> {
    fn survey(&mut self, insts: &[Inst]) {
        for inst in insts.iter().rev() {
            match inst {
                Inst::Pure { op: Pure::Const(bits), result, .. } => {
                    self.constants[*result] = Some(*bits)
                }
                Inst::Pure { result, .. } if !self.used.contains(*result) => {}
                Inst::Pure { args, .. } | Inst::Effect { args, .. } => {
                    self.used.extend(args.iter().copied())
                }
                Inst::If { condition, then, otherwise } => {
                    self.used.insert(*condition);
                    [then, otherwise].into_iter().for_each(|side| self.survey(side));
                }
                Inst::Repeat { body, again } => {
                    self.used.insert(*again);
                    self.survey(body);
                }
            }
        }
    }

    fn uses(&self, regs: &[Reg]) -> String {
        let name = |&reg: &Reg| match self.constants[reg] {
            Some(bits) if bits < 1 << 20 => bits.to_string(),
            Some(bits) => format!("{bits:#x}"),
            None => reg.to_string(),
        };
        regs.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    fn line(&self, results: &[Reg], op: impl Debug, args: &[Reg]) -> String {
        let typed = |&reg: &Reg| format!("{reg}: {}", mnemonic(self.program.registers[reg]));
        let results = results.iter().map(typed).collect::<Vec<_>>().join(", ");
        let sign = if results.is_empty() { "" } else { " = " };
        format!("{results}{sign}{} ({})", mnemonic(op), self.uses(args))
    }

    fn list(&self, f: &mut Formatter<'_>, insts: &[Inst], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for inst in insts {
            match inst {
                Inst::Pure { result, .. }
                    if self.constants[*result].is_some() || !self.used.contains(*result) => {}
                Inst::Pure { op, args, result } => {
                    writeln!(f, "{indent}{}", self.line(&[*result], op, args))?
                }
                Inst::Effect { op, args, results } => {
                    writeln!(f, "{indent}{}", self.line(results, op, args))?
                }
                Inst::If { condition, then, otherwise } => {
                    writeln!(f, "{indent}if {} {{", self.uses(&[*condition]))?;
                    self.list(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{indent}}} else {{")?;
                        self.list(f, otherwise, depth + 1)?;
                    }
                    writeln!(f, "{indent}}}")?;
                }
                Inst::Repeat { body, again } => {
                    writeln!(f, "{indent}repeat {{")?;
                    self.list(f, body, depth + 1)?;
                    writeln!(f, "{indent}}} while {}", self.uses(&[*again]))?;
                }
            }
        }
        Ok(())
    }
}
