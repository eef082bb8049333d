//! The arguments of a call, which the callee takes by position or by name.

use std::collections::VecDeque;

use tutti_syntax::ast::{Argument, Name};
use tutti_syntax::{Kind, Span};

use crate::builder::{Front, Outcome};
use crate::value::Val;

/// The evaluated arguments of one call, which the callee takes in order.
pub struct Arguments<'a> {
    callee: String,
    positional: VecDeque<Val<'a>>,
    keywords: Vec<(&'a Name, Val<'a>)>,
    taken: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    pub fn keyword(&mut self, name: &'a str) -> Option<Val<'a>> {
        self.taken.push(name);
        let index = self.keywords.iter().position(|(keyword, _)| keyword.text == name)?;
        Some(self.keywords.remove(index).1)
    }

    /// The next parameter, given by position or by name.
    pub fn optional(&mut self, name: &'a str) -> Option<Val<'a>> {
        let positional = self.positional.pop_front().inspect(|_| self.taken.push(name));
        positional.or_else(|| self.keyword(name))
    }

    /// All the remaining positional arguments.
    pub fn rest(&mut self) -> Vec<Val<'a>> {
        self.positional.drain(..).collect()
    }

    /// As [`Arguments::rest`], but one tuple stands for its items.
    pub fn spread(&mut self) -> Vec<Val<'a>> {
        match self.rest().as_slice() {
            [Val::Tuple(items)] => items.clone(),
            items => items.to_vec(),
        }
    }
}

impl<'a> Front<'a> {
    pub fn arguments(
        &mut self,
        call: Span,
        callee: &str,
        given: &'a [Argument],
    ) -> Outcome<Arguments<'a>> {
        let mut arguments = Arguments {
            callee: callee.into(),
            positional: VecDeque::new(),
            keywords: vec![],
            taken: vec![],
        };
        for argument in given {
            let val = self.expr(&argument.value)?;
            match &argument.keyword {
                Some(keyword) => arguments.keywords.push((keyword, val)),
                None => arguments.positional.push_back(val),
            }
        }
        self.span = call;
        Ok(arguments)
    }

    pub fn required(&self, arguments: &mut Arguments<'a>, name: &'a str) -> Outcome<Val<'a>> {
        arguments.optional(name).ok_or_else(|| {
            self.error(
                Kind::Type,
                format!("`{}` is missing its argument `{name}`", arguments.callee),
                "add it to the call",
            )
        })
    }

    /// Refuses the arguments that the callee has not taken.
    pub fn no_more(
        &self,
        Arguments { callee, positional, keywords, taken }: Arguments<'a>,
    ) -> Outcome<()> {
        let message = match keywords.first() {
            Some((keyword, _)) if taken.contains(&keyword.text.as_str()) => {
                format!("`{callee}` is given `{}` twice", keyword.text)
            }
            Some((keyword, _)) => format!("`{callee}` has no parameter `{}`", keyword.text),
            None if positional.is_empty() => return Ok(()),
            None => format!("`{callee}` is given {} more than it takes", positional.len()),
        };
        Err(self.error(Kind::Type, message, format!("write `{callee}({})`", taken.join(", "))))
    }
}
