//! Layouts as text, written and read.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use super::dim::{Digit, Dim, Unit};
use super::shape::{Layout, Swizzle};
use crate::text::tokens::{ParseError, Parsed, Tokens};

impl Display for Digit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, stride) = match self.unit {
            Unit::Vector => ("vec", 1),
            Unit::Register => ("reg", 1),
            Unit::Thread(stride) => ("thread", stride),
            Unit::Offset(stride) => ("offset", stride),
        };
        match stride {
            1 => write!(f, "{name}%{}", self.radix),
            _ => write!(f, "{name}/{stride}%{}", self.radix),
        }
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let dim = |dim: &Dim| {
            let digits: String =
                dim.digits().iter().rev().map(|digit| format!(" {digit}")).collect();
            format!("{}{}{digits}", dim.length, if digits.is_empty() { "" } else { ":" })
        };
        write!(f, "[{}]", self.dims.iter().map(dim).collect::<Vec<_>>().join(", "))?;
        self.swizzle.map_or(Ok(()), |Swizzle { radix, from, to }| {
            write!(f, " swizzle {radix} from {from} to {to}")
        })
    }
}

impl FromStr for Layout {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Layout> {
        let mut tokens = Tokens::new(text);
        let layout = read(&mut tokens)?;
        tokens.end().map(|()| layout)
    }
}

pub fn read(tokens: &mut Tokens) -> Parsed<Layout> {
    let dims = tokens.list("[", "]", |tokens| {
        let (length, mut digits) = (tokens.word("a length")?, vec![]);
        tokens.eat(":");
        while !matches!(tokens.peek(), "," | "]") {
            digits.push(tokens.take("a digit", digit)?);
        }
        Ok(Dim::new(length, digits.into_iter().rev()))
    })?;
    let Some(radix) = tokens.after("swizzle")? else { return Ok(Layout { dims, swizzle: None }) };
    let mut stride = |keyword| tokens.expect(keyword).and_then(|()| tokens.word("a stride"));
    Ok(Layout { dims, swizzle: Some(Swizzle { radix, from: stride("from")?, to: stride("to")? }) })
}

fn digit(word: &str) -> Option<Digit> {
    let number = |text: &str| text.parse().ok().filter(|&number| number > 0);
    let (field, radix) = word.split_once('%')?;
    let unit = match field.split_once('/').unwrap_or((field, "1")) {
        ("vec", "1") => Unit::Vector,
        ("reg", "1") => Unit::Register,
        ("thread", stride) => Unit::Thread(number(stride)?),
        ("offset", stride) => Unit::Offset(number(stride)?),
        _ => return None,
    };
    Some(Digit::new(unit, number(radix)?))
}
