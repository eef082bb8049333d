//! The text form round-trips, and each of the verifier's rules rejects an example.

use tutti_ir::{Verified, text};

const KERNEL: &str = "\
kernel k world 2
scalar N i64 dimension agreed
scalar eps f32 default 1e-6
tensor x Symm f32 [N]
tensor y In f32 [2, ((N + 1) // 2)]
axis t0 size 256 pinned
body {
  barrier grid release acquire () @3:5
  %0: i64 = const -1 ()
  %1: i64 = scalar N ()
  tiles t0 (%0, %1) @4:5 { %2: i64
    %3: f32[t0] = load y at run0 (%0, %2)
    %4: bool = lt (%0, %1)
    %5: f32[t0] = if (%4) {
      %6: f32[t0] = neg (%3)
      yield (%6)
    } {
      yield (%3)
    }
    store x remote run0 (%5, %0, %2)
    signal block release (%0)
    assert \"a (long) \\\"word\\\", # and\\nmore\" (%4)
  }
  converge block ()
}
";

#[test]
fn text_round_trips() {
    let kernel = Verified::new(text::parse(KERNEL).unwrap()).unwrap();
    assert_eq!(kernel.to_string(), KERNEL);
}

#[test]
fn each_rule_rejects_its_example() {
    for (from, to, rule) in [
        ("(%5, %0, %2)", "(%6, %0, %2)", "a value is used where it is not defined"),
        ("converge block ()", "%9: i64[t0] = iota ()", "a type names an axis outside its loop"),
        ("converge block ()", "tiles t0 (%0, %1) { %9: i64\n}", "an axis belongs to two loops"),
        ("neg (%3)", "not (%3)", "an operation is ill typed"),
        ("at run0 (%0, %2)", "run0 (%2)", "an access is ill typed"),
        ("more\" (%4)", "more\" (%3)", "what is asserted is not a `bool` scalar"),
        ("yield (%3)", "yield (%0)", "an `if` is ill typed"),
        ("x remote run0", "y at run0", "a store goes to an `In` tensor"),
        (
            "load y at run0 (%0,",
            "load y remote at run0 (%0, %0,",
            "a remote access goes to ordinary memory",
        ),
        ("  tiles t0", "  %9: i64 = tiles t0", "a parallel loop carries a value"),
        ("signal block", "signal grid", "a step within a tile loop has grid scope"),
        (
            "converge block ()",
            "%9: i64 = step 0 ()",
            "there is mail, but the last tensor is no mailboxes",
        ),
        ("size 256", "size 4294967295", "a tile's length is out of range"),
        (
            "converge block ()",
            "%9: i64 = step 4294967295 ()",
            "a step's number or round is out of range",
        ),
        ("%4: bool =", &format!("%4: bool[{}] =", "1, ".repeat(33)), "a tile has too many axes"),
        ("world 2", "world 17", "the world is out of range"),
    ] {
        let kernel = text::parse(&KERNEL.replace(from, to)).unwrap();
        assert_eq!(Verified::new(kernel).unwrap_err().rule, rule);
    }
}

#[test]
fn truncated_text_is_an_error() {
    for end in 0..KERNEL.len() - 1 {
        assert!(text::parse(&KERNEL[..end]).is_err(), "{end}");
    }
}

#[test]
fn a_mailbox_holds_one_kind_of_mail() {
    let verify = |second: &str| {
        let kernel = format!(
            "kernel k world 2\ntensor m Scratch u8 [0, 0]\nbody {{\n%0: i64 = step 0 ()
            send 0 packets slots 2 all (%0, %0, %0)\nsend {second}\n}}\n"
        );
        Verified::new(text::parse(&kernel).unwrap()).err().map(|error| error.rule)
    };
    assert_eq!(verify("0 packets slots 2 each (%0, %0, %0, %0, %0)"), None);
    for second in ["0 packets slots 2 all (%0, %0)", "0 staged slots 2 all (%0, %0, %0)"] {
        assert_eq!(verify(second), Some("a mailbox holds mail of two kinds"));
    }
}
