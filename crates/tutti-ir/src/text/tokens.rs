//! The words and marks of IR text, and a cursor over them.

use std::str::FromStr;

const MAX_DEPTH: u32 = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}, found `{found}`")]
pub struct ParseError {
    pub line: usize,
    pub expected: &'static str,
    pub found: String,
}

pub type Parsed<T> = Result<T, ParseError>;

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

pub struct Tokens<'a> {
    /// Each with its line.
    tokens: Vec<(&'a str, usize)>,
    at: usize,
    depth: u32,
}

impl<'a> Tokens<'a> {
    /// `#` starts a comment.
    pub fn new(text: &'a str) -> Self {
        let mut tokens = vec![];
        for (number, mut line) in (1..).zip(text.lines()) {
            while let Some(token) = first_token(line.trim_start()) {
                tokens.push((token, number));
                line = &line.trim_start()[token.len()..];
            }
        }
        Self { tokens, at: 0, depth: 0 }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.0)
    }

    /// That of the next token.
    pub fn line(&self) -> usize {
        self.tokens.get(self.at).or(self.tokens.last()).map_or(1, |token| token.1)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    pub fn unexpected(&self, expected: &'static str) -> ParseError {
        ParseError { line: self.line(), expected, found: self.peek().into() }
    }

    /// Takes the next token if `read` makes something of it.
    pub fn take<T>(
        &mut self,
        expected: &'static str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<T> {
        let value = self.tokens.get(self.at).and_then(|token| read(token.0));
        let value = value.ok_or_else(|| self.unexpected(expected))?;
        self.at += 1;
        Ok(value)
    }

    pub fn word<T: FromStr>(&mut self, expected: &'static str) -> Parsed<T> {
        self.take(expected, |word| word.parse().ok())
    }

    pub fn expect(&mut self, token: &'static str) -> Parsed<()> {
        self.take(token, |found| (found == token).then_some(()))
    }

    pub fn end(&self) -> Parsed<()> {
        if self.peek().is_empty() { Ok(()) } else { Err(self.unexpected("the end")) }
    }

    /// The number after `keyword`, if that comes next.
    pub fn after(&mut self, keyword: &str) -> Parsed<Option<u32>> {
        self.eat(keyword).then(|| self.word("a number")).transpose()
    }

    /// A last word before the operands, if there is one.
    pub fn optional<T: FromStr>(&mut self, expected: &'static str) -> Parsed<Option<T>> {
        (self.peek() != "(").then(|| self.word(expected)).transpose()
    }

    /// The words up to the operands.
    pub fn attributes<T>(
        &mut self,
        expected: &'static str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Parsed<Vec<T>> {
        let mut attributes = vec![];
        while self.peek() != "(" {
            attributes.push(self.take(expected, &read)?);
        }
        Ok(attributes)
    }

    /// Takes a bracket within which the reader calls itself.
    pub fn open(&mut self, bracket: &'static str) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(self.unexpected("less nesting"))
        } else {
            self.expect(bracket)
        }
    }

    pub fn close(&mut self, bracket: &'static str) -> Parsed<()> {
        self.depth -= 1;
        self.expect(bracket)
    }

    pub fn list<T>(
        &mut self,
        open: &'static str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = vec![];
        while !self.eat(close) {
            items.push(item(self)?);
            self.eat(",");
        }
        Ok(items)
    }
}

/// The number in a name such as `t0`.
pub fn numbered<T: cranelift_entity::EntityRef>(prefix: char, word: &str) -> Option<T> {
    let number: u32 = word.strip_prefix(prefix)?.parse().ok()?;
    (number < u32::MAX).then(|| T::new(number as usize))
}
