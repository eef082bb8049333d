//! The judge, on small kernels whose verdicts are known.

use super::calls::Ranges;
use super::frames::column;
use super::judge::{FlawKind, Verdict, judge};
use super::source::source;
use super::tree::Statement::{Assert, Barrier, Range, Signal, Tiles, Wait};
use super::tree::{
    Assignment, Axis, Collective, Expr, Index, Kernel, Memory, N, Name, Operator, Place, RANK,
    Statement, Tensor, WORLD, assign, when,
};
use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    suite.test("judging::known::iterations_run_in_parallel", iterations);
    suite.test("judging::known::synchronisation_orders_its_scope", scopes);
    suite.test("judging::known::calls_have_edges", edges);
    suite.test("judging::known::every_input_counts", inputs);
    suite.test("judging::known::some_order_is_not_promised", unpromised);
}

const A: Expr = Expr::Name(Name::A);
const B: Expr = Expr::Name(Name::B);

/// The tensors of every kernel here. The last has two rows.
const LOCAL: usize = 0;
const SYMM: usize = 1;
const SCRATCH: usize = 2;
const ROWS: usize = 3;

fn verdict(body: &[Statement]) -> (Verdict, String) {
    let mut tensors: Vec<Tensor> = [Memory::InOut, Memory::Symm, Memory::Scratch]
        .map(|memory| Tensor { memory, shape: vec![N] })
        .into();
    tensors.push(Tensor { memory: Memory::Scratch, shape: vec![2.into(), N] });
    let kernel = Kernel { tensors, inputs: vec![], body: body.into() };
    (judge(&kernel, &Ranges::USUAL), source(&kernel))
}

#[track_caller]
fn correct(body: &[Statement]) {
    let (verdict, source) = verdict(body);
    assert!(matches!(verdict, Verdict::Correct), "{verdict:?}\n{source}");
}

#[track_caller]
fn flawed(kind: FlawKind, body: &[Statement]) {
    let (verdict, source) = verdict(body);
    assert!(
        matches!(&verdict, Verdict::Flawed(flaw) if flaw.kind == kind),
        "{verdict:?}\n{source}"
    );
}

fn tiles(length: impl Into<Expr>, body: &[Statement]) -> Statement {
    Tiles(vec![Axis::new(Name::Column, length)], body.into())
}

fn at(tensor: usize, shift: impl Into<Expr>) -> Place {
    Place::new(tensor, [column(shift)])
}

fn next() -> Expr {
    (RANK + 1) % WORLD
}

fn previous() -> Expr {
    (RANK - 1) % WORLD
}

fn push(tensor: usize) -> Statement {
    assign(at(tensor, 0).on(next()), [])
}

fn read(place: Place) -> Statement {
    assign(at(LOCAL, 0), [place])
}

fn iterations() {
    let update = || tiles(N, &[read(at(LOCAL, 0))]);
    correct(&[update(), Barrier, update()]);
    flawed(FlawKind::Race, &[update(), update()]);
    flawed(FlawKind::Race, &[tiles(N, &[read(at(LOCAL, 1))])]);
    // Past the end, an index touches nothing.
    correct(&[tiles(N, &[read(at(LOCAL, N))])]);
    correct(&[tiles(3, &[read(at(LOCAL, 3))])]);
    flawed(FlawKind::Race, &[tiles(3, &[read(at(LOCAL, 2))])]);
    let one_tile = Axis { block: Some(3), ..Axis::new(Name::Column, 3) };
    correct(&[Tiles(vec![one_tile], vec![read(at(LOCAL, 2))])]);

    let first = || assign(Place::new(LOCAL, [Index::At(0.into())]), []);
    correct(&[first(), update(), first()]);
    flawed(FlawKind::Race, &[tiles(N, &[first()])]);

    let shard = |rank| Axis { shard: Some(rank), ..Axis::new(Name::Column, N) };
    let gather = |rank| Tiles(vec![shard(rank)], vec![assign(at(SYMM, 0).on(0.into()), [])]);
    correct(&[Barrier, gather(RANK), Barrier]);
    flawed(FlawKind::Race, &[Barrier, gather(RANK % 2), Barrier]);

    // Only tiles of more than one element leave a gap.
    let begin = assign(Place::new(SCRATCH, [Index::At(Name::Column.into())]), []);
    flawed(FlawKind::Unwritten, &[tiles(N, &[begin, read(at(SCRATCH, 0))])]);
}

fn scopes() {
    let ring = |between: &[Statement], shift: i64| {
        let body = [&[push(SCRATCH)], between, &[read(at(SCRATCH, shift))]].concat();
        [Barrier, tiles(N, &body)]
    };
    let (signal, wait) = (|| Signal(next()), || Wait(previous()));
    correct(&ring(&[signal(), wait()], 0));
    correct(&ring(&[Barrier], 0));
    flawed(FlawKind::Race, &ring(&[Barrier], 1));
    // In a world of two, the wrong neighbour is the right one.
    flawed(FlawKind::Race, &ring(&[Signal(previous()), Wait(next())], 0));
    flawed(FlawKind::Deadlock, &ring(&[wait(), signal()], 0));
    flawed(FlawKind::Signal, &ring(&[signal(), signal(), wait()], 0));
    flawed(FlawKind::Rank, &ring(&[Signal(RANK + 1), wait()], 0));
    flawed(FlawKind::Deadlock, &[signal(), tiles(1, &[wait()])]);
    let empty = tiles(N, &[read(at(SCRATCH, 1))]);
    correct(&[Barrier, tiles(N, &[push(SCRATCH)]), signal(), wait(), empty]);

    let collective = || {
        let (to, collective) = (at(LOCAL, 0), Some(Collective::AllReduce));
        Statement::Assign(Assignment { to, from: vec![], collective, meanwhile: vec![] })
    };
    flawed(FlawKind::Race, &ring(&[collective()], 0));
    let [early, late] = [(0, Wait(1.into())), (1, Signal(0.into()))]
        .map(|(rank, statement)| when(RANK.equals(rank), vec![statement]));
    correct(&[tiles(N, &[early.clone(), late.clone(), collective()])]);
    flawed(FlawKind::Deadlock, &[tiles(N, &[early, collective(), late])]);
}

fn edges() {
    let pull = || tiles(N, &[read(at(SYMM, 0).on(next()))]);
    correct(&[Barrier, pull(), Barrier]);
    flawed(FlawKind::CallerRace, &[pull(), Barrier]);
    flawed(FlawKind::CallerRace, &[Barrier, pull()]);

    let exchange = || tiles(N, &[push(SCRATCH), Barrier, read(at(SCRATCH, 0))]);
    correct(&[exchange(), Barrier]);
    flawed(FlawKind::ReuseRace, &[exchange()]);
    // Either value of the scalar is safe by itself, but not after the other.
    let barrier_if = |operator| when(A.with(operator, 0), vec![Barrier]);
    let body = [barrier_if(Operator::Equal), exchange(), barrier_if(Operator::Unequal)];
    flawed(FlawKind::ReuseRace, &body);

    // Each row's exchange frees the other row for the next call, unless a new `N` moves the rows.
    let through = |row: i64| {
        let slot = Place::new(ROWS, [Index::At(row.into()), column(0)]);
        [assign(slot.clone().on(next()), []), Barrier, read(slot)]
    };
    let alternate = || tiles(N, &[through(0), through(1)].concat());
    correct(&[Assert(N.equals(4)), alternate()]);
    flawed(FlawKind::ReuseRace, &[alternate()]);
}

fn inputs() {
    let unless = |condition: Expr| {
        let barrier = when(Expr::Not(Box::new(condition)), vec![Barrier]);
        tiles(N, &[push(SCRATCH), barrier, read(at(SCRATCH, 0))])
    };
    let rare = || A.equals(3).with(Operator::And, B.with(Operator::Less, -1));
    flawed(FlawKind::Race, &[Barrier, unless(rare())]);
    correct(&[Barrier, unless(rare()), Assert(A.with(Operator::Less, B))]);
    flawed(FlawKind::Race, &[Barrier, unless(N.equals(7))]);
    flawed(FlawKind::Race, &[Barrier, unless(Expr::from(Name::Agreed).equals(2))]);

    let rounds =
        |name: Name| Range(Name::Round, name.into(), vec![Signal(next()), Wait(previous())]);
    correct(&[rounds(Name::Agreed)]);
    flawed(FlawKind::Deadlock, &[rounds(Name::Own)]);

    let pull = |rank| [Barrier, tiles(N, &[read(at(SYMM, 0).on(rank))]), Barrier];
    correct(&pull(A));
    flawed(FlawKind::Rank, &pull(A + 1));
}

fn unpromised() {
    let update = || tiles(N, &[read(at(LOCAL, 0))]);
    let fill = tiles(N, &[push(SCRATCH), Signal(next())]);
    let empty = tiles(N, &[Wait(previous()), read(at(SCRATCH, 0))]);
    let first = assign(Place::new(LOCAL, [Index::At(0.into())]), []);
    for body in [[Barrier, fill, empty], [update(), first, update()]] {
        let (verdict, source) = verdict(&body);
        assert!(matches!(verdict, Verdict::Unpromised(_)), "{verdict:?}\n{source}");
    }
    // Two tiles of one loop share a block on some grids only.
    let on_tile =
        |tile: i64, statement| when(Expr::from(Name::Column).equals(tile), vec![statement]);
    let body = [on_tile(0, Signal(next())), on_tile(1, Wait(previous()))];
    flawed(FlawKind::Deadlock, &[tiles(2, &body)]);
}
