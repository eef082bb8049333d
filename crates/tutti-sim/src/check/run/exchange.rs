//! The exchange buffers that collectives go through. Each slot must be written, received from and
//! written again, in that order.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tutti_ir::{Counter, Location, Message, Protocol};

use super::actor::{Action, Actor};
use super::clocks::{Clock, Order, Published};
use super::scheduler::{Scheduler, Stop};
use crate::check::report::{Finding, Flaw};

/// What a protocol asks of its slots.
struct Rules {
    /// Whether a message stays with its sender, where the receivers read it without waiting.
    is_pulled: bool,
    /// How a receive must come before the slot's next write.
    reuse: Order,
}

fn rules(protocol: Protocol) -> Rules {
    match protocol {
        // The receive empties the slot, and that store must not land on the next message.
        Protocol::Lamport => Rules { is_pulled: false, reuse: Order::Message },
        Protocol::Ll => Rules { is_pulled: false, reuse: Order::Time },
        Protocol::Staged => Rules { is_pulled: true, reuse: Order::Message },
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Address {
    variant: usize,
    block: Option<usize>,
    buffer: u32,
    slot: u64,
    sender: usize,
    /// The rank in whose memory it lies.
    holder: usize,
}

/// A message in a slot.
#[derive(Clone)]
struct Contents {
    epoch: u64,
    send: Action,
    clocks: Rc<Published>,
}

struct Slot {
    contents: Contents,
    receives: Vec<Action>,
}

/// What collectives keep in device memory, which outlives launches.
#[derive(Default)]
pub struct ExchangeBuffers {
    slots: FxHashMap<Address, Slot>,
    /// By variant, actor and counter.
    epochs: FxHashMap<(usize, usize, u32), u64>,
}

impl ExchangeBuffers {
    /// Fails if a peer may not be done with the slot's last message by `clock`.
    fn write(
        &mut self,
        address: Address,
        contents: Contents,
        clock: &Clock,
        rules: &Rules,
    ) -> Result<(), Stop> {
        let (send, new) = (contents.send, Slot { contents, receives: vec![] });
        let Some(old) = self.slots.insert(address, new) else { return Ok(()) };
        if !rules.is_pulled && old.receives.is_empty() {
            return Err(misuse("is written again before it is read", &[send, old.contents.send]));
        }
        match old.receives.iter().find(|receive| !clock.follows(receive.stamp, rules.reuse)) {
            Some(&receive) => {
                Err(misuse("may be written while it is being read", &[send, receive]))
            }
            None => Ok(()),
        }
    }

    /// The slot's message, if it has one. One that was pushed can be read only once.
    fn read(&mut self, address: Address, receive: Action, rules: &Rules) -> Option<Contents> {
        let slot = self.slots.get_mut(&address);
        let slot = slot.filter(|slot| rules.is_pulled || slot.receives.is_empty())?;
        slot.receives.push(receive);
        Some(slot.contents.clone())
    }
}

fn misuse(problem: &str, actions: &[Action]) -> Stop {
    let names: Vec<String> = actions.iter().map(Action::who).collect();
    let message = format!("a slot of this collective {problem}: {}", names.join(" and "));
    let sites = vec![(actions[0].location, "its protocol fails here".into())];
    let help = "this is a fault in Tutti; `--set protocol=` picks another protocol";
    Stop::Flaw(Finding::new(Flaw::Race, message, sites, help), actions.into())
}

/// A send or a receive, with its operands evaluated.
pub struct Transfer {
    pub message: Message,
    pub location: Location,
    pub epoch: u64,
    pub peers: Vec<usize>,
}

/// One block's part in the exchanges of one launch.
pub struct Exchanger<'a> {
    scheduler: &'a Scheduler,
    buffers: &'a RefCell<ExchangeBuffers>,
    variant: usize,
    /// The clock at each thread's last fence.
    released: Clock,
    /// What the next fence will acquire from the messages so far.
    received: Clock,
    /// The counters that this launch has advanced.
    advanced: Vec<u32>,
}

impl<'a> Exchanger<'a> {
    pub fn new(
        scheduler: &'a Scheduler,
        buffers: &'a RefCell<ExchangeBuffers>,
        variant: usize,
        launch: &Clock,
    ) -> Self {
        let (released, received) = (launch.clone(), launch.clone());
        Self { scheduler, buffers, variant, released, received, advanced: vec![] }
    }

    /// Advances `clock` as a fence of each of the block's threads does.
    pub fn acquire(&self, clock: &mut Clock) {
        clock.join(&self.received, &[Order::Message]);
    }

    /// Begins an exchange, and gives its epoch.
    pub fn begin(&mut self, actor: &mut Actor, Counter { number, round }: Counter) -> u64 {
        let is_first = !self.advanced.contains(&number);
        self.advanced.extend(is_first.then_some(number));
        let last_of_round = u64::from(round.unwrap_or(1) - 1);
        let epochs = &mut self.buffers.borrow_mut().epochs;
        let epoch = epochs.entry((self.variant, actor.number(), number)).or_default();
        *epoch = 1 + if is_first { *epoch | last_of_round } else { *epoch };
        if round.is_some() && !is_first && *epoch & last_of_round == 0 {
            self.acquire(&mut actor.clock);
            self.released = actor.clock.clone();
            actor.tick();
        }
        *epoch
    }

    pub fn send(&self, actor: &mut Actor, transfer: &Transfer) -> Result<(), Stop> {
        let Transfer { message, location, epoch, ref peers } = *transfer;
        let rules = rules(message.protocol);
        let send = actor.act(location, || format!("send in epoch {epoch}"));
        let clocks = Published { released: self.released.clone(), sent: actor.clock.clone() };
        let contents = Contents { epoch, send, clocks: Rc::new(clocks) };
        // All peers pull from one slot.
        for &peer in peers.iter().take(if rules.is_pulled { 1 } else { peers.len() }) {
            let address = self.address(actor, transfer, actor.rank, peer);
            self.buffers.borrow_mut().write(address, contents.clone(), &actor.clock, &rules)?;
        }
        self.scheduler.notify();
        actor.tick();
        Ok(())
    }

    pub async fn receive(
        &mut self,
        actor: &mut Actor<'_>,
        transfer: &Transfer,
    ) -> Result<(), Stop> {
        let Transfer { message, location, epoch, ref peers } = *transfer;
        let rules = rules(message.protocol);
        let receive = actor.act(location, || format!("receive in epoch {epoch}"));
        for &peer in peers {
            let address = self.address(actor, transfer, peer, actor.rank);
            let read = || {
                let found = self.buffers.borrow_mut().read(address, receive, &rules);
                (found.is_some() || rules.is_pulled).then_some(found)
            };
            let Some(found) = self.scheduler.until(receive, Some(peer), read).await else {
                return Err(misuse("is read before it is written", &[receive]));
            };
            let both = [receive, found.send];
            if found.epoch != epoch {
                return Err(misuse("holds another epoch's message when it is read", &both));
            }
            if !rules.is_pulled {
                actor.clock.join(&found.clocks.sent, &[Order::Time]);
                self.received.join(&found.clocks.released, &[Order::Message]);
            } else if !actor.clock.follows(found.send.stamp, Order::Message) {
                return Err(misuse("may be read while it is being written", &both));
            }
        }
        Ok(())
    }

    fn address(
        &self,
        actor: &Actor,
        transfer: &Transfer,
        sender: usize,
        receiver: usize,
    ) -> Address {
        let Transfer { message, epoch, .. } = *transfer;
        Address {
            variant: self.variant,
            block: actor.block,
            buffer: message.buffer,
            slot: epoch % u64::from(message.slots),
            sender,
            holder: if rules(message.protocol).is_pulled { sender } else { receiver },
        }
    }
}
