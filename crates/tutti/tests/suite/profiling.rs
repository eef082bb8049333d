//! `tutti profile`, source lines in the code, and what `inspect` says of a variant.

use serde_json::Value;

use crate::codegen::{assemble, llvm};
use crate::harness::{Device, Folder, Output, Suite, compile};

pub fn register(suite: &mut Suite) {
    suite.on_each_device("profiling::a_planted_slow_rank_is_named", slow_rank);
    suite.on_each_feed("profiling::a_fused_product_has_a_timeline", fused_product);
    suite.on_each_device("profiling::the_timers_overhead_is_given", overhead);
    suite.test("profiling::source_lines_reach_the_code", source_lines);
    suite.test("profiling::inspect_shows_registers_and_assembly", inspect);
}

const SLOW: &str = "
@kernel
def slow(x: In[f32, N], out: Out[f32, N], late: i32 = 0):
    for t in tile(N, tile_size=512):
        v = x[t]
        for _ in range(30000 if rank == late else 0):
            v = tanh(v)
        out[t] = all_reduce(v)
";

/// The spans of a timeline, after checking that those of each block follow each other.
fn spans(text: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(text).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let spans: Vec<Value> = events.filter(|event| event["ph"] == "X").cloned().collect();
    let number = |span: &Value, name: &str| span[name].as_f64().unwrap();
    assert!(spans.iter().all(|span| number(span, "ts") >= 0.0 && number(span, "dur") >= 0.0));
    for pair in spans
        .windows(2)
        .filter(|pair| ["pid", "tid"].map(|id| pair[0][id] == pair[1][id]) == [true; 2])
    {
        let gap = number(&pair[1], "ts") - number(&pair[0], "ts") - number(&pair[0], "dur");
        assert!(gap.abs() < 1e-3, "{pair:?}");
    }
    spans
}

fn overhead(device: Device) {
    let said = Folder::new().succeeds(&format!(
        "profile all_reduce --world 2 --device {} --shape N=512 --overhead",
        device.name()
    ));
    let words = said.stdout.lines().last().unwrap().split(' ');
    let numbers = words.filter_map(|word| word.trim_end_matches("%.").parse().ok());
    let [timed, plain, added] = numbers.collect::<Vec<f64>>()[..] else { panic!("{said:?}") };
    assert!((100.0 * (timed / plain - 1.0) - added).abs() < 1.0, "{said:?}");
}

fn slow_rank(device: Device) {
    let folder = Folder::new();
    folder.write("slow.tutti", SLOW);
    let late = if device == Device::Cpu64 { 0 } else { 2 };
    let said = folder.succeeds(&format!(
        "profile slow.tutti --world 3 --device {} --shape N=1024 --set late={late} --deadline 600s -o trace.json",
        device.name()
    ));
    for words in [
        &format!("Rank {late} is the slowest."),
        "mostly at line 8: out[t] = all_reduce(v)",
        "of that bound.",
    ] {
        assert!(said.stdout.contains(words), "{said:?}");
    }
    let spans = spans(&folder.read("trace.json"));
    let longest = |kind: &str| {
        let length = |span: &&Value| span["dur"].as_f64().unwrap() as u64;
        spans.iter().filter(|span| span["cat"] == kind).max_by_key(length).unwrap()
    };
    assert_eq!(longest("compute")["pid"], late);
    assert_eq!(longest("compute")["name"], "compute from 5: v = x[t]");
    assert_eq!(longest("wait")["name"], "wait at 8: out[t] = all_reduce(v)");
}

fn fused_product(device: Device) {
    let folder = Folder::new();
    folder.succeeds(&format!(
        "profile matmul_all_reduce --world 2 --device {} --shape M=70,N=64,K=64 --no-check --deadline 600s -o trace.json",
        device.name()
    ));
    let spans = spans(&folder.read("trace.json"));
    for (rank, kind) in [(0, "compute"), (0, "wait"), (1, "compute"), (1, "wait")] {
        assert!(spans.iter().any(|span| span["pid"] == rank && span["cat"] == kind), "{spans:?}");
    }
}

fn source_lines() {
    let ptx = |options: &str| {
        let code =
            &compile(SLOW, &format!("--target sm_90 --world 2 {options}"))[0].variants[0].code;
        assert_eq!(assemble(code), 0);
        String::from_utf8(code.clone()).unwrap()
    };
    let (plain, lined) = (ptx(""), ptx("--line-info"));
    assert!(plain.contains(".entry tutti_slow(") && !plain.contains(".loc"));
    for words in ["/kernel.tutti\"", ".loc\t1 5 ", ".loc\t1 7 ", ".loc\t1 8 "] {
        assert!(lined.contains(words), "no {words} in\n{lined}");
    }

    // A file's name is text, whatever it holds.
    let (folder, name) = (Folder::new(), "a\"b\\é.tutti");
    folder.write(name, SLOW);
    folder
        .succeeds(&format!("compile {name} --target sm_90,gfx942 --world 2 --line-info -o bundle"));
    let programs = tutti_bundle::Bundle::read(&folder.path("bundle")).unwrap().programs;
    let of = |target| programs.iter().find(|own| own.identity.target == target).unwrap();
    assert_eq!(assemble(&of("sm_90").variants[0].code), 0);
    let object = folder.path("bundle").join(of("gfx942").variants[0].file("gfx942"));
    let listing = Output::of(llvm("llvm-objdump").args(["-d", "-l"]).arg(object)).stdout;
    assert!(
        [5, 7, 8].iter().all(|line| listing.contains(&format!("\\é.tutti:{line}\n"))),
        "{listing}"
    );
}

fn inspect() {
    let folder = Folder::new();
    folder.succeeds("compile one_shot --target sm_90,gfx942 --world 2 --set threads=256 -o bundle");
    let said = folder.succeeds("inspect bundle").stdout;
    for words in [
        "`tutti_one_shot` in",
        "registers and 0 bytes of spills a thread",
        "scalar registers",
        "an occupancy of",
    ] {
        assert!(said.contains(words), "no {words:?} in {said}");
    }
    let assembly = folder.succeeds("inspect bundle --assembly 0").stdout;
    assert!(assembly.contains(".entry tutti_one_shot(") && assembly.contains("s_endpgm"));
    folder.fails(2, "inspect bundle --assembly 99", "the bundle has no variant 99");
}
