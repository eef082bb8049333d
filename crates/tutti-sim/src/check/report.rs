//! What the checker has to say.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tutti_ir::Location;

/// The advice for a flaw that only some calls show.
pub const RULE_OUT: &str = "if no caller passes such values, rule them out with `assert`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Race,
    Deadlock,
    /// A signal that no wait of its call consumes.
    Unmatched,
    /// A read of scratch that nothing in its call has written.
    Unwritten,
    /// A rank that does not exist.
    Rank,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub flaw: Flaw,
    pub message: String,
    /// The places that take part, each with what happens there. There is at least one.
    pub sites: Vec<(Location, String)>,
    pub help: String,
    /// The world, the grid and each call's scalars.
    pub circumstances: String,
    pub timeline: Vec<Event>,
}

impl Finding {
    pub(super) fn new(
        flaw: Flaw,
        message: String,
        sites: Vec<(Location, String)>,
        help: &str,
    ) -> Box<Self> {
        Box::new(Self {
            flaw,
            message,
            sites,
            help: help.into(),
            circumstances: String::new(),
            timeline: vec![],
        })
    }
}

/// Why the checker cannot be sure of something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Data,
    /// There are too many iterations or elements to go through.
    Size,
    /// Synchronisation that was not followed lies in between.
    Sync,
    /// Only a barrier that the compiler placed for another reason lies in between.
    Layouts,
}

impl Cause {
    /// The end of a sentence that starts with "whether".
    pub fn predicate(self) -> &'static str {
        match self {
            Self::Data => "depends on data",
            Self::Size => "would take too long to find out",
            Self::Sync => "depends on synchronisation that is not checked",
            Self::Layouts => "depends on how the compiler lays out the tiles",
        }
    }
}

/// What may or may not be flaws: each a place and a reason, with advice.
#[derive(Clone, Debug, Default)]
pub struct Doubts(BTreeMap<(Location, String), String>);

impl Doubts {
    /// The first advice for a place and a reason stays.
    pub(super) fn add(&mut self, location: Location, reason: String, help: &str) {
        self.0.entry((location, reason)).or_insert_with(|| help.into());
    }

    /// A place whose synchronisation with other ranks is not followed.
    pub(super) fn add_unchecked(&mut self, location: Location, cause: Cause) {
        let reason = if cause == Cause::Size {
            "this loop is too long to follow, so its later synchronisation and accesses are not checked"
        } else {
            "data decides how the ranks synchronise here, so that and the accesses within it are not checked"
        };
        let help = "make sure that the ranks' barriers, signals, waits and collectives pair up, and order those accesses, whatever happens";
        self.add(location, reason.into(), help);
    }

    /// A flaw of a call that the kernel accepts, and was perhaps not meant for.
    pub(super) fn add_odd(&mut self, finding: &Finding, oddity: &str) {
        let what = match finding.flaw {
            Flaw::Race => "this access races",
            Flaw::Deadlock => "ranks wait here for ever",
            Flaw::Unmatched => "no wait consumes this signal",
            Flaw::Unwritten => "this reads scratch that nothing has written",
            Flaw::Rank => "this rank does not exist",
        };
        let Finding { message, circumstances, .. } = finding;
        let help = format!("{RULE_OUT}\n{message}\nfound at {circumstances}");
        self.add(finding.sites[0].0, format!("{what} if {oddity}"), &help);
    }

    pub fn extend(&mut self, other: Doubts) {
        other
            .0
            .into_iter()
            .for_each(|((location, reason), help)| self.add(location, reason, &help));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of the source.
    pub fn iter(&self) -> impl Iterator<Item = (Location, &str, &str)> {
        self.0.iter().map(|((location, reason), help)| (*location, &**reason, &**help))
    }
}

/// The regions of branches and loops that have run, each by its operation's place and its number.
pub(super) type Reached = FxHashSet<(Location, usize)>;

/// One thing that a block, or a rank's caller, did.
#[derive(Clone, Debug)]
pub struct Event {
    pub rank: usize,
    /// `None` for the caller.
    pub block: Option<usize>,
    /// A logical time: whatever happens before the event has a lower one.
    pub time: u64,
    pub what: String,
    pub location: Location,
    pub call: usize,
    /// Whether the finding names it.
    pub failing: bool,
}
