//! Keeping one rank's calls one after another, on whatever streams and in whatever graphs they come.

use crate::Error;
use crate::device::Stream;

/// A device's two events.
#[derive(Clone, Copy)]
pub enum Link {
    /// It follows calls that run.
    Running,
    /// It carries the order between the streams of one capture.
    Captured,
}

/// A graph that a stream is being captured into.
#[derive(Clone, Copy, PartialEq)]
pub struct Capture {
    pub id: u64,
    pub graph: usize,
}

#[derive(Clone, Copy)]
pub struct Node(pub usize);

impl Node {
    pub fn missing() -> Error {
        Error::Call("the stream's capture has changed in the middle of a call".into())
    }
}

/// What a GPU's driver has to supply. Each unsafe function needs its stream, or its graph and nodes, to exist.
pub trait Streams {
    unsafe fn capture(&self, stream: Stream) -> Result<Option<Capture>, Error>;
    unsafe fn record_event(&self, link: Link, stream: Stream) -> Result<(), Error>;
    unsafe fn wait_for_event(&self, link: Link, stream: Stream) -> Result<(), Error>;

    /// Blocks until the calls that [`Link::Running`] follows have ended.
    fn finish(&self) -> Result<(), Error>;

    /// Adds a node that waits for [`Link::Running`], and one that records it. Neither has an edge.
    unsafe fn add_event_nodes(&self, graph: usize) -> Result<[Node; 2], Error>;
    /// Makes what the stream captures next depend on `node` too.
    unsafe fn depend(&self, stream: Stream, node: Node) -> Result<(), Error>;
    /// The node of the launch that the stream has just captured.
    unsafe fn newest(&self, stream: Stream) -> Result<Node, Error>;
    unsafe fn add_edge(&self, graph: usize, from: Node, to: Node) -> Result<(), Error>;
    unsafe fn remove_edge(&self, graph: usize, from: Node, to: Node) -> Result<(), Error>;
}

/// How many graphs may be captured by turns. Nothing tells when a capture has ended.
const CAPTURES: usize = 64;

/// A rank's calls in one graph.
pub(crate) struct Chain {
    capture: u64,
    last: Node,
    /// It records the event after `last`. Nothing in the graph waits for it.
    record: Node,
}

pub(crate) enum Order {
    /// A call on the previous one's stream costs nothing.
    BetweenStreams {
        latest: Stream,
        /// Whether the event follows calls that `latest` could not wait for, as it was being captured.
        owes: bool,
    },
    /// See [`Options::tracks_calls`](crate::Options::tracks_calls).
    Tracked(Vec<Chain>),
}

impl Order {
    pub fn new(tracks_calls: bool) -> Self {
        match tracks_calls {
            true => Self::Tracked(vec![]),
            false => Self::BetweenStreams { latest: Stream::Own, owes: false },
        }
    }

    /// Has `queue` put a call on `stream`, behind the earlier ones. It is told whether the call may start early.
    ///
    /// # Safety
    /// The stream exists. Unless calls are tracked, so does the previous call's.
    pub unsafe fn then(
        &mut self,
        driver: &dyn Streams,
        stream: Stream,
        queue: impl FnOnce(bool) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the streams.
        unsafe {
            match self {
                Self::BetweenStreams { latest, owes } => {
                    if *latest != stream || *owes {
                        (*owes, *latest) = (switch(driver, *latest, stream, *owes)?, stream);
                    }
                    queue(true)
                }
                Self::Tracked(chains) => match driver.capture(stream)? {
                    Some(capture) => extend(chains, driver, stream, capture, queue),
                    None => {
                        // Even the previous call's handle may now be another stream's.
                        driver.wait_for_event(Link::Running, stream)?;
                        queue(true)?;
                        driver.record_event(Link::Running, stream)
                    }
                },
            }
        }
    }
}

/// Makes `later` wait for `earlier`, and gives what it then `owes`.
///
/// # Safety
/// Both exist.
unsafe fn switch(
    driver: &dyn Streams,
    earlier: Stream,
    later: Stream,
    owes: bool,
) -> Result<bool, Error> {
    // SAFETY: the caller vouches for the streams.
    unsafe {
        // The default stream may not even be asked while another is captured.
        let (before, now) = (driver.capture(earlier).ok(), driver.capture(later)?);
        if owes && now.is_none() {
            driver.wait_for_event(Link::Running, later)?;
        }
        if before == Some(now) && earlier != later {
            let link = if now.is_some() { Link::Captured } else { Link::Running };
            driver.record_event(link, earlier)?;
            driver.wait_for_event(link, later)?;
        } else if before == Some(None) && now.is_some() && !owes {
            driver.record_event(Link::Running, earlier)?;
            return Ok(true);
        }
        Ok(owes && now.is_some())
    }
}

/// Captures a call. Each replay waits for the event before its first call and records it after its
/// last, so the calls between follow each other directly, and can overlap.
///
/// # Safety
/// The stream exists, and is being captured into `graph`.
unsafe fn extend(
    chains: &mut Vec<Chain>,
    driver: &dyn Streams,
    stream: Stream,
    Capture { id, graph }: Capture,
    queue: impl FnOnce(bool) -> Result<(), Error>,
) -> Result<(), Error> {
    let known = chains.iter().rposition(|chain| chain.capture == id);
    // SAFETY: no two captures have one id, so the nodes are this graph's.
    unsafe {
        let [previous, record] = match known {
            Some(position) => [chains[position].last, chains[position].record],
            None => driver.add_event_nodes(graph)?,
        };
        driver.depend(stream, previous)?;
        queue(known.is_some())?;
        let last = driver.newest(stream)?;
        driver.add_edge(graph, last, record)?;
        if let Some(position) = known {
            driver.remove_edge(graph, previous, record)?;
            chains.remove(position);
        } else if chains.len() == CAPTURES {
            chains.remove(0);
        }
        chains.push(Chain { capture: id, last, record });
    }
    Ok(())
}
