//! The driver's events and graph nodes, with which calls are kept in order.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUstreamCaptureStatus as Status};

use super::Cuda;
use super::calls::{driver, failed};
use crate::error::Error;
use crate::streams::{Capture, Link, Node, Stream, Streams};

impl Cuda {
    fn event(&self, link: Link) -> sys::CUevent {
        self.links[link as usize].handle as _
    }
}

impl Streams for Cuda {
    unsafe fn capture(&self, stream: Stream) -> Result<Option<Capture>, Error> {
        let (mut status, mut id, mut graph) =
            (Status::CU_STREAM_CAPTURE_STATUS_NONE, 0, null_mut());
        // SAFETY: the caller vouches for the stream, and the driver writes one of each.
        unsafe {
            driver!(
                self.context,
                cuStreamGetCaptureInfo_v2(
                    self.raw(stream),
                    &mut status,
                    &mut id,
                    &mut graph,
                    null_mut(),
                    null_mut()
                )
            )?
        };
        let is_active = status == Status::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        Ok(is_active.then_some(Capture { id, graph: graph as usize }))
    }

    unsafe fn record_event(&self, link: Link, stream: Stream) -> Result<(), Error> {
        // SAFETY: the caller vouches for the stream, and the event is this device's.
        unsafe { driver!(self.context, cuEventRecord(self.event(link), self.raw(stream))) }
    }

    unsafe fn wait_for_event(&self, link: Link, stream: Stream) -> Result<(), Error> {
        // SAFETY: likewise.
        unsafe { driver!(self.context, cuStreamWaitEvent(self.raw(stream), self.event(link), 0)) }
    }

    fn finish(&self) -> Result<(), Error> {
        // SAFETY: the event is this device's.
        unsafe { driver!(self.context, cuEventSynchronize(self.event(Link::Running))) }
    }

    unsafe fn add_event_nodes(&self, graph: usize) -> Result<[Node; 2], Error> {
        let (mut wait, mut record, event) = (null_mut(), null_mut(), self.event(Link::Running));
        // SAFETY: the caller vouches for the graph, and the driver writes one handle each time.
        unsafe {
            driver!(
                self.context,
                cuGraphAddEventWaitNode(&mut wait, graph as _, null(), 0, event)
            )?;
            driver!(
                self.context,
                cuGraphAddEventRecordNode(&mut record, graph as _, null(), 0, event)
            )?;
        }
        Ok([Node(wait as usize), Node(record as usize)])
    }

    unsafe fn depend(&self, stream: Stream, Node(node): Node) -> Result<(), Error> {
        let add = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES;
        // SAFETY: the caller vouches for both.
        unsafe {
            driver!(
                self.context,
                cuStreamUpdateCaptureDependencies(self.raw(stream), &mut (node as _), 1, add as _)
            )
        }
    }

    unsafe fn newest(&self, stream: Stream) -> Result<Node, Error> {
        let (mut status, mut nodes, mut count) = (Status::CU_STREAM_CAPTURE_STATUS_NONE, null(), 0);
        // SAFETY: the caller vouches for the stream, and the driver gives an array with its length.
        unsafe {
            driver!(
                self.context,
                cuStreamGetCaptureInfo_v2(
                    self.raw(stream),
                    &mut status,
                    &mut 0,
                    &mut null_mut(),
                    &mut nodes,
                    &mut count
                )
            )?;
            (count == 1).then(|| Node(nodes.read() as usize)).ok_or_else(Node::missing)
        }
    }

    unsafe fn add_edge(&self, graph: usize, from: Node, to: Node) -> Result<(), Error> {
        // SAFETY: the caller vouches for all three.
        unsafe {
            driver!(
                self.context,
                cuGraphAddDependencies(graph as _, &(from.0 as _), &(to.0 as _), 1)
            )
        }
    }

    unsafe fn remove_edge(&self, graph: usize, from: Node, to: Node) -> Result<(), Error> {
        // SAFETY: likewise.
        unsafe {
            driver!(
                self.context,
                cuGraphRemoveDependencies(graph as _, &(from.0 as _), &(to.0 as _), 1)
            )
        }
    }
}
