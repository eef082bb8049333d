//! Calls that are recorded once and replayed as one: on a GPU, a graph for each rank.

use std::sync::Arc;
use std::time::Duration;

use crate::device::{Launch, Resource, Stream};
use crate::group::Held;
use crate::{Call, Error, Group, Kernel};

/// A replay uses the same buffers as the recorded calls, with whatever they then hold.
pub struct Recording(Arc<Graphs>);

struct Graphs {
    group: u64,
    resets: u64,
    ranks: Vec<Resource>,
    _held: Vec<Held>,
}

impl Group {
    /// Records `calls`, in order, `repeats` times over. Nothing runs.
    pub fn record(
        &mut self,
        calls: &[(&Kernel, &Call)],
        repeats: usize,
    ) -> Result<Recording, Error> {
        let (prepared, held): (Vec<_>, Vec<_>) = calls
            .iter()
            .map(|(kernel, call)| self.prepare(kernel, call))
            .collect::<Result<_, _>>()?;
        let record = |local: usize| {
            let mut previous = None;
            let next = |launches: &Vec<Launch>| {
                let Launch { grid, words } = launches[local].clone();
                Launch { grid: self.following(previous.replace(grid.function), grid), words }
            };
            let launches: Vec<_> =
                std::iter::repeat_n(&prepared, repeats).flatten().map(next).collect();
            self.devices[local].record(&launches)
        };
        let ranks = (0..self.devices.len()).map(record).collect::<Result<_, _>>()?;
        let graphs = Arc::new(Graphs { group: self.id, resets: self.resets, ranks, _held: held });
        // A device may still be taking the recording in.
        self.queue.in_flight.push(graphs.clone());
        Ok(Recording(graphs))
    }

    /// Queues the recorded calls on every rank, and returns without waiting for them.
    pub fn replay(&mut self, recording: &Recording) -> Result<(), Error> {
        self.start(recording, false)
    }

    /// Replays with nothing else running, and gives the time that the last rank to start took.
    pub fn time(&mut self, recording: &Recording) -> Result<Duration, Error> {
        self.synchronize()?;
        self.start(recording, true)?;
        let elapsed = self.devices[self.devices.len() - 1].stop_timing()?;
        self.synchronize().map(|()| elapsed)
    }

    fn start(&mut self, Recording(graphs): &Recording, timed: bool) -> Result<(), Error> {
        if (graphs.group, graphs.resets) != (self.id, self.resets) {
            return Err(Error::Call(
                "the recording was made by another group, or before a reset".into(),
            ));
        }
        self.make_room()?;
        self.queue.in_flight.push(graphs.clone());
        for (local, graph) in graphs.ranks.iter().enumerate() {
            // SAFETY: the launches were checked when they were recorded, and all they use is held.
            // Whoever gave the previous call a stream has vouched for that.
            unsafe {
                self.in_order(local, Stream::Own, None, |device, _| {
                    if timed && local + 1 == graphs.ranks.len() {
                        device.start_timing()?;
                    }
                    device.replay(graph)
                })?
            };
        }
        Ok(())
    }
}
