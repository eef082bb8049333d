//! Errors and warnings as data, and their rendering for a terminal.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::source::{Source, Span};

/// The stable code that a diagnostic shows as `error[kind]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Syntax,
    Name,
    Type,
    Shape,
    /// A compile-time value is missing or wrong.
    Value,
    /// Valid Python that is not part of the language.
    Unsupported,
    Deadlock,
    Race,
    /// A signal that nothing waits for.
    Signal,
    /// A read of scratch that nothing has written.
    Unwritten,
    /// A rank that does not exist.
    Rank,
    /// Something that the checker can neither rule out nor be sure of.
    Undecided,
    /// An index that is never on its axis.
    Index,
    Limit,
}

impl Kind {
    pub fn code(self) -> &'static str {
        match self {
            Self::Syntax => "syntax",
            Self::Name => "name",
            Self::Type => "type",
            Self::Shape => "shape",
            Self::Value => "value",
            Self::Unsupported => "unsupported",
            Self::Deadlock => "deadlock",
            Self::Race => "race",
            Self::Signal => "signal",
            Self::Unwritten => "unwritten",
            Self::Rank => "rank",
            Self::Undecided => "undecided",
            Self::Index => "index",
            Self::Limit => "limit",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub kind: Kind,
    pub span: Span,
    pub message: String,
    /// What to do about it.
    pub help: String,
    /// Other places that take part in the mistake.
    pub labels: Vec<(Span, String)>,
}

impl Diagnostic {
    pub fn new(
        kind: Kind,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self { kind, span, message: message.into(), help: help.into(), labels: vec![] }
    }

    pub fn with_label(mut self, span: Span, label: impl Into<String>) -> Self {
        self.labels.push((span, label.into()));
        self
    }

    pub fn render(&self, source: &Source) -> String {
        self.render_at(Level::ERROR, source)
    }

    pub fn render_as_warning(&self, source: &Source) -> String {
        self.render_at(Level::WARNING, source)
    }

    fn render_at(&self, level: Level, source: &Source) -> String {
        let kind = |span: Span| {
            if span == self.span { AnnotationKind::Primary } else { AnnotationKind::Context }
        };
        // Only the lines that are shown, since a snippet takes time for every line.
        let (text, spans) =
            (source.text(), || self.labels.iter().map(|label| label.0).chain([self.span]));
        let first = spans().map(|span| span.start).min().unwrap_or(0);
        let last = spans().map(|span| span.end).max().unwrap_or(0);
        let start = text[..first].trim_end_matches('\n').rfind('\n').map_or(0, |end| end + 1);
        let end = text[last..].find('\n').map_or(text.len(), |end| last + end + 1);
        let within = |span: Span| span.start - start..span.end - start;
        let labels =
            self.labels.iter().map(|(span, label)| kind(*span).span(within(*span)).label(label));
        let unlabelled = self.labels.iter().all(|(span, _)| *span != self.span);
        let snippet = Snippet::source(&text[start..end])
            .line_start(source.position(Span { start, end }).0 as usize)
            .path(source.name())
            .annotations(unlabelled.then(|| AnnotationKind::Primary.span(within(self.span))))
            .annotations(labels);
        let title = level.primary_title(&self.message).id(self.kind.code());
        Renderer::plain().render(&[title.element(snippet).element(Level::HELP.message(&self.help))])
    }
}

/// How many mistakes of one source are reported.
pub const MAX_DIAGNOSTICS: usize = 20;

/// Comparing names takes the square of their length, so longer ones get no suggestion.
const MAX_COMPARED_BYTES: usize = 40;

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(&name.to_lowercase(), &candidate.to_lowercase())
    };
    let near = |candidate: &&str| candidate.len().abs_diff(name.len()) <= name.len() / 3;
    let scored =
        candidates.into_iter().filter(near).map(|candidate| (distance(candidate), candidate));
    scored.filter(|&(distance, _)| distance <= name.len() / 3).min().map(|(_, candidate)| candidate)
}
