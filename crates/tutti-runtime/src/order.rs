//! Keeping one rank's calls one after another, on whatever streams and in whatever graphs they come.

use crate::error::Error;
use crate::streams::{Capture, Link, Node, Stream, Streams};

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
