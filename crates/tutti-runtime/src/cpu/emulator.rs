//! One block's shared memory, with the mbarriers and the asynchronous work that use it.
//!
//! Everything happens as late as the hardware may let it: a copy lands only when no thread can go on without it, and
//! `wgmma` sees an ordinary store only after a proxy fence. So code that lacks a wait or a fence goes wrong here.

use std::collections::{HashMap, VecDeque};

use tutti_abi::asynchronous::Async;
use tutti_abi::state::host::MAX_OPERANDS;

use super::copies::{self, CHUNK};
use super::meetings::Meetings;
use super::products::multiply;
use crate::device::Launch;

/// What shared memory holds before it is written, and while a copy is on its way. It is a NaN of most floats.
const GARBAGE: u8 = 0xff;
/// How often a block may stand still with nothing but its waits going on.
const PATIENCE: u32 = 4;

/// What code has done that the hardware does not allow.
pub struct Misuse(pub &'static str);

pub fn require(holds: bool, otherwise: &'static str) -> Result<(), Misuse> {
    holds.then_some(()).ok_or(Misuse(otherwise))
}

struct Barrier {
    arrivals: u64,
    /// What the present phase still waits for.
    missing_arrivals: u64,
    missing_bytes: i64,
    phases: u64,
    /// Whether the async proxy knows it.
    is_fenced: bool,
}

/// Bytes on their way to shared memory, or an arrival that waits for those before it.
enum Transit {
    Box { to: usize, bytes: Vec<u8>, barrier: u64 },
    Copy { to: usize, bytes: Vec<u8>, thread: usize },
    Arrival { barrier: u64 },
}

/// Addresses that products read, each with the byte that was there.
type Reads = Vec<(usize, u8)>;

#[derive(Default)]
struct Thread {
    has_fenced_accumulators: bool,
    has_fenced_global: bool,
    uncommitted: Reads,
    groups: VecDeque<Reads>,
}

#[repr(align(1024))]
#[derive(Clone, Copy)]
struct Page([u8; 1024]);

pub struct Emulator {
    arguments: Vec<u64>,
    /// Compiled code holds pointers to these two, and runs only while nothing here does.
    shared: Vec<Page>,
    operands: Vec<[u64; MAX_OPERANDS]>,
    /// Shared memory as the async proxy sees it.
    seen: Vec<u8>,
    threads: HashMap<usize, Thread>,
    barriers: HashMap<u64, Barrier>,
    in_transit: VecDeque<Transit>,
    /// The threads that wait, each with its barrier and its parity.
    sleepers: Vec<(usize, u64, u64)>,
    stalls: u32,
}

impl Emulator {
    pub fn new(launch: &Launch) -> Self {
        let pages = (launch.grid.shared_bytes as usize).div_ceil(size_of::<Page>());
        Self {
            arguments: launch.words.clone(),
            shared: vec![Page([GARBAGE; _]); pages],
            operands: vec![[0; _]; launch.grid.threads as usize],
            seen: vec![GARBAGE; pages * size_of::<Page>()],
            threads: HashMap::new(),
            barriers: HashMap::new(),
            in_transit: VecDeque::new(),
            sleepers: vec![],
            stalls: 0,
        }
    }

    pub fn shared_memory(&mut self) -> u64 {
        self.shared.as_mut_ptr() as u64
    }

    /// Where `thread` keeps its operands.
    pub fn operands(&mut self, thread: usize) -> u64 {
        self.operands[thread].as_mut_ptr() as u64
    }

    fn byte(&mut self, address: usize) -> &mut u8 {
        &mut self.shared[address / size_of::<Page>()].0[address % size_of::<Page>()]
    }

    fn write(&mut self, to: usize, bytes: &[u8]) {
        (to..).zip(bytes).for_each(|(address, &byte)| *self.byte(address) = byte);
    }

    /// Runs what `thread` has asked for, and has `meetings` let it go on when it may.
    ///
    /// # Safety
    /// What the thread copies from is allocated.
    pub unsafe fn execute(
        &mut self,
        thread: usize,
        request: u64,
        meetings: &mut Meetings,
    ) -> Result<(), Misuse> {
        let instruction = Async::from_repr(u64::from(request as u32))
            .ok_or(Misuse("an instruction is unknown"))?;
        let (count, [first, second, third, fourth, ..]) =
            ((request >> 32) as usize, self.operands[thread]);
        self.stalls *= u32::from(instruction == Async::TryWait);
        let own = self.threads.entry(thread).or_default();
        match instruction {
            Async::InitBarrier => {
                let barrier = Barrier {
                    arrivals: second,
                    missing_arrivals: second,
                    missing_bytes: 0,
                    phases: 0,
                    is_fenced: false,
                };
                self.barriers.insert(first, barrier);
            }
            Async::Arrive => {
                self.advance(first, 1, 0)?;
                self.wake_those_due(meetings, 0)?;
            }
            Async::ArriveExpecting => self.advance(first, 1, second as i64)?,
            Async::TryWait => {
                self.sleepers.push((thread, first, second));
                return self.wake_those_due(meetings, self.sleepers.len() - 1);
            }
            Async::Meet => {
                meetings.named_barrier(thread, first, second, third as usize);
                return Ok(());
            }
            Async::CopyBox => {
                let map = copies::decode(&self.arguments[first as usize..]);
                require(
                    own.has_fenced_global || !map.is_writable,
                    "TMA reads what the kernel writes, with no proxy fence before",
                )?;
                require(
                    self.barrier(third)?.is_fenced,
                    "TMA uses an mbarrier, with no proxy fence since it was made",
                )?;
                require(
                    second.is_multiple_of(size_of::<Page>() as u64),
                    "TMA copies to the middle of a swizzle's pattern",
                )?;
                // SAFETY: the runtime has made the map, of a tensor that outlives the launch.
                let bytes = unsafe { copies::read_box(&map, &self.operands[thread][3..count])? };
                self.seen[second as usize..][..bytes.len()].fill(GARBAGE);
                self.write(second as usize, &vec![GARBAGE; bytes.len()]);
                self.in_transit.push_back(Transit::Box {
                    to: second as usize,
                    bytes,
                    barrier: third,
                });
            }
            Async::Copy => {
                require(
                    (second | third).is_multiple_of(first) && fourth <= first,
                    "`cp.async` is not aligned, or too long",
                )?;
                let mut bytes = vec![0; first as usize];
                // SAFETY: the caller vouches for the range.
                unsafe { copies::read(third, &mut bytes[..fourth as usize]) };
                self.write(second as usize, &[GARBAGE; CHUNK][..bytes.len()]);
                self.in_transit.push_back(Transit::Copy { to: second as usize, bytes, thread });
            }
            Async::ArriveAfterCopies => {
                self.in_transit.push_back(Transit::Arrival { barrier: first })
            }
            Async::AwaitCopies => {
                let is_own = |transit: &Transit| matches!(*transit, Transit::Copy { thread: own, .. } if own == thread);
                let (own, others): (VecDeque<_>, _) =
                    std::mem::take(&mut self.in_transit).into_iter().partition(is_own);
                self.in_transit = others;
                own.into_iter().try_for_each(|transit| self.land(transit))?;
            }
            Async::FenceProxy if first != 0 => own.has_fenced_global = true,
            Async::FenceProxy => {
                self.seen
                    .chunks_mut(size_of::<Page>())
                    .zip(&self.shared)
                    .for_each(|(seen, page)| seen.copy_from_slice(&page.0));
                self.barriers.values_mut().for_each(|barrier| barrier.is_fenced = true);
            }
            Async::FenceAccumulators => own.has_fenced_accumulators = true,
            Async::Multiply => {
                require(
                    own.has_fenced_accumulators,
                    "`wgmma` starts with no fence on its accumulators",
                )?;
                let read = multiply(&self.seen, thread, &mut self.operands[thread][..count])?;
                own.uncommitted.extend(read.map(|address| (address, self.seen[address])));
            }
            Async::Commit => own.groups.push_back(std::mem::take(&mut own.uncommitted)),
            Async::AwaitProducts => {
                let finished: Reads = own
                    .groups
                    .drain(..own.groups.len().saturating_sub(first as usize))
                    .flatten()
                    .collect();
                require(
                    finished.into_iter().all(|(address, byte)| *self.byte(address) == byte),
                    "a stage is written while `wgmma` reads it",
                )?;
                // All lanes of the warp run it together.
                meetings.shuffle(thread, 0);
                return Ok(());
            }
            Async::Collect => {
                require(
                    own.groups.is_empty() && own.uncommitted.is_empty(),
                    "accumulators are used before `wgmma` has finished",
                )?;
                own.has_fenced_accumulators = false;
            }
            Async::SetRegisters => {}
            // A GPU takes the first, but does not promise to.
            Async::Elect => {
                meetings.ready.push((thread, (thread + 1).is_multiple_of(meetings.warp).into()));
                return Ok(());
            }
        }
        meetings.ready.push((thread, 0));
        Ok(())
    }

    fn barrier(&mut self, address: u64) -> Result<&mut Barrier, Misuse> {
        self.barriers.get_mut(&address).ok_or(Misuse("an mbarrier is used before it is made"))
    }

    /// Counts `arrivals`, and `bytes` more that the phase waits for.
    fn advance(&mut self, address: u64, arrivals: u64, bytes: i64) -> Result<(), Misuse> {
        let barrier = self.barrier(address)?;
        barrier.missing_arrivals = barrier
            .missing_arrivals
            .checked_sub(arrivals)
            .ok_or(Misuse("an mbarrier gets too many arrivals"))?;
        barrier.missing_bytes += bytes;
        if (barrier.missing_arrivals, barrier.missing_bytes) == (0, 0) {
            (barrier.missing_arrivals, barrier.phases) = (barrier.arrivals, barrier.phases + 1);
        }
        Ok(())
    }

    fn land(&mut self, transit: Transit) -> Result<(), Misuse> {
        match transit {
            Transit::Box { to, bytes, barrier } => {
                self.write(to, &bytes);
                self.seen[to..][..bytes.len()].copy_from_slice(&bytes);
                self.advance(barrier, 0, -(bytes.len() as i64))
            }
            Transit::Copy { to, bytes, .. } => {
                self.write(to, &bytes);
                Ok(())
            }
            Transit::Arrival { barrier } => self.advance(barrier, 1, 0),
        }
    }

    /// Of the sleepers from the `first` on.
    fn wake_those_due(&mut self, meetings: &mut Meetings, first: usize) -> Result<(), Misuse> {
        for sleeper @ (thread, barrier, parity) in self.sleepers.split_off(first) {
            match self.barrier(barrier)?.phases % 2 != parity {
                true => meetings.ready.push((thread, 1)),
                false => self.sleepers.push(sleeper),
            }
        }
        Ok(())
    }

    /// Lands copies until that wakes some thread.
    pub fn wake(&mut self, meetings: &mut Meetings) -> Result<(), Misuse> {
        let asleep = self.sleepers.len();
        self.wake_those_due(meetings, 0)?;
        while self.sleepers.len() == asleep
            && let Some(transit) = self.in_transit.pop_front()
        {
            let may_end_phase = !matches!(transit, Transit::Copy { .. });
            self.land(transit)?;
            if may_end_phase {
                self.wake_those_due(meetings, 0)?;
            }
        }
        Ok(())
    }

    /// Lets some thread go on, in a block in which none can. The waits give up first, as they may at any time, and only
    /// if that changes nothing do copies land.
    pub fn unblock(&mut self, meetings: &mut Meetings) -> Result<(), Misuse> {
        if self.stalls > 0 {
            self.wake(meetings)?;
        }
        if meetings.ready.is_empty() {
            self.stalls += 1;
            meetings.ready.extend(self.sleepers.drain(..).map(|(thread, ..)| (thread, 0)));
        }
        require(self.stalls <= PATIENCE, "the threads of a block wait for each other for ever")
    }

    /// Once all threads have ended.
    pub fn finish(&self) -> Result<(), Misuse> {
        require(
            self.in_transit.iter().all(|own| matches!(own, Transit::Arrival { .. })),
            "a block ends while a copy is on its way",
        )
    }
}
