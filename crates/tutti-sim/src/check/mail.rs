//! The slots that collectives go through: each must be written, taken and written again in that order.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tutti_ir::{Counter, Message, Op, Protocol, Route};

use super::block::Block;
use super::clocks::{News, Order};
use super::history::Doer;
use super::report::{Finding, Flaw};
use super::run::{State, Stop};
use crate::tile::Tile;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Address {
    variant: usize,
    block: usize,
    mailbox: u32,
    slot: u64,
    sender: usize,
    /// The rank in whose memory it lies.
    holder: usize,
}

struct Slot {
    step: u64,
    sent: Doer,
    news: Rc<News>,
    takes: Vec<Doer>,
}

#[derive(Default)]
pub struct ExchangeBuffers {
    slots: FxHashMap<Address, Slot>,
    /// By variant, actor and counter.
    counts: FxHashMap<(usize, usize, u32), u64>,
}

/// Whether mail is pulled from its sender, and how a take must come before the slot's next write.
fn rules(protocol: Protocol) -> (bool, Order) {
    match protocol {
        // The take empties the slot, and that store must not land on the next mail.
        Protocol::Lamport => (false, Order::Message),
        Protocol::Ll => (false, Order::Time),
        Protocol::Staged => (true, Order::Message),
    }
}

fn misuse(state: &mut State, problem: &str, doers: &[Doer]) -> Stop {
    let names: Vec<String> = doers.iter().map(Doer::name).collect();
    let message = format!("a slot of this collective {problem}: {}", names.join(" and "));
    let sites = vec![(doers[0].location, "its protocol fails here".into())];
    state.blame(
        Finding::new(
            Flaw::Race,
            message,
            sites,
            "this is a fault in Tutti; `--set protocol=` picks another protocol",
        ),
        doers,
    )
}

impl Block<'_> {
    pub fn count(&mut self, op: &Op, Counter { number, round }: Counter) {
        let key = (self.variant(), self.setting.actor(self.frame.rank, Some(self.number)), number);
        let (later, last_of_round) =
            (self.stepped.contains(&number), u64::from(round.unwrap_or(1) - 1));
        let step = {
            let counts = &mut self.setting.state.borrow_mut().mailboxes.counts;
            let count = counts.entry(key).or_default();
            *count = 1 + if later { *count } else { *count | last_of_round };
            *count
        };
        self.stepped.extend((!later).then_some(number));
        self.frame.set_all(&op.results, [Tile::scalar(step)]);
        if round.is_some() && later && step & last_of_round == 0 {
            self.clock.join(&self.mail_seen, &[Order::Message]);
            self.mail_released = self.clock.clone();
            self.tick();
        }
    }

    /// The step of `op`, and the peers that it names.
    fn parties(&mut self, op: &Op, mail: Message) -> Result<(u64, Vec<usize>), Stop> {
        let others = (0..self.setting.world).filter(|&peer| peer != self.frame.rank).collect();
        let peers = if mail.route == Route::One {
            self.peers(op, op.operands[1])?.collect()
        } else {
            others
        };
        Ok((self.frame.get(op.operands[0]).bits[0], peers))
    }

    fn address(&self, mail: Message, step: u64, sender: usize, receiver: usize) -> Address {
        let holder = if rules(mail.protocol).0 { sender } else { receiver };
        Address {
            variant: self.variant(),
            block: self.number,
            mailbox: mail.buffer,
            slot: step % u64::from(mail.slots),
            sender,
            holder,
        }
    }

    pub fn send(&mut self, op: &Op, mail: Message) -> Result<(), Stop> {
        let ((step, peers), (pulled, order)) = (self.parties(op, mail)?, rules(mail.protocol));
        let doer = self.event(op, || format!("send step {step}"));
        let news = Rc::new(News { released: self.mail_released.clone(), sent: self.clock.clone() });
        let state = &mut *self.setting.state.borrow_mut();
        for &peer in peers.iter().take(if pulled { 1 } else { peers.len() }) {
            let new = Slot { step, sent: doer, news: news.clone(), takes: vec![] };
            let Some(old) =
                state.mailboxes.slots.insert(self.address(mail, step, self.frame.rank, peer), new)
            else {
                continue;
            };
            if !pulled && old.takes.is_empty() {
                return Err(misuse(
                    state,
                    "is written again before it is taken",
                    &[doer, old.sent],
                ));
            }
            if let Some(&take) =
                old.takes.iter().find(|take| !self.clock.follows(take.stamp, order))
            {
                return Err(misuse(state, "may be written while it is being taken", &[doer, take]));
            }
        }
        state.moved = true;
        self.tick();
        Ok(())
    }

    pub async fn take(&mut self, op: &Op, mail: Message) -> Result<(), Stop> {
        let ((step, peers), (pulled, _)) = (self.parties(op, mail)?, rules(mail.protocol));
        let doer = self.event(op, || format!("take step {step}"));
        for peer in peers {
            let address = self.address(mail, step, peer, self.frame.rank);
            let take = |state: &mut State| match state.mailboxes.slots.get_mut(&address) {
                Some(slot) if pulled || slot.takes.is_empty() => {
                    slot.takes.push(doer);
                    Some(Some((slot.step, slot.sent, slot.news.clone())))
                }
                _ => pulled.then_some(None),
            };
            let found = self.until(doer, peer, take).await;
            let state = &mut *self.setting.state.borrow_mut();
            match found {
                Some((own, sent, _)) if own != step => {
                    return Err(misuse(
                        state,
                        "holds another step's data when it is taken",
                        &[doer, sent],
                    ));
                }
                Some((_, sent, _)) if pulled && !self.clock.follows(sent.stamp, Order::Message) => {
                    return Err(misuse(
                        state,
                        "may be taken while it is being written",
                        &[doer, sent],
                    ));
                }
                Some(_) if pulled => {}
                Some((.., news)) => {
                    self.clock.join(&news.sent, &[Order::Time]);
                    self.mail_seen.join(&news.released, &[Order::Message]);
                }
                None => return Err(misuse(state, "is taken before it is written", &[doer])),
            }
        }
        self.forget(&op.results)
    }
}
