//! Every command says what the checker has left undecided, and stops at what it has decided.

use crate::harness::{Folder, Suite};

pub fn register(suite: &mut Suite) {
    suite.test("warnings::every_command_shows_and_denies_the_undecided", undecided);
    suite.test("warnings::no_doubt_hides_a_flaw_from_any_command", flawed);
    suite.test("warnings::a_bundle_is_checked_by_its_source", bundles);
}

const COMMANDS: [&str; 6] = [
    "check --world 2,3",
    "compile --target host --world 2,3 -o result",
    "compile --target host --world 2 --emit ir",
    "run --world 2 --device cpu --shape N=9 --configs 1 --output result",
    "tune --world 2 --device cpu --shape N=9 --budget 10ms -o result",
    "bench --world 2 --device cpu --shape N=9",
];

const UNDECIDED: &str = "
@kernel
def undecided(x: In[f32, N], again: In[i32, 1], out: Out[f32, N]):
    if all_reduce(again[0], 'max') > 100:
        barrier()
    for t in tile(N):
        out[t] = x[t] + x[-1]
";

const UNCHECKED: &str = "[undecided]: data decides how the ranks synchronise here";

fn undecided() {
    for command in COMMANDS {
        let folder = Folder::new();
        let command = format!("{command} {} --set threads=32", folder.write("k.tutti", UNDECIDED));
        folder.fails(1, &format!("{command} --deny undecided"), &format!("error{UNCHECKED}"));
        assert!(!folder.path("result").exists());
        folder.fails(2, &format!("{command} --deny undecided --no-check"), "--no-check");
        // `tune` has its answer in the cache the second time.
        for _ in 0..1 + usize::from(command.starts_with("tune")) {
            let said = folder.succeeds(&command).stderr;
            let counts = [&format!("warning{UNCHECKED}"), "k.tutti:4:5", "warning[index]"]
                .map(|text| said.matches(text).count());
            assert_eq!(counts, [1; 3], "{command}\n{said}");
        }
    }
}

fn flawed() {
    let source = UNDECIDED.replace("out[t] = x[t]", "out[t] = out[t + 128]");
    for command in COMMANDS {
        let folder = Folder::new();
        folder.fails(1, &format!("{command} {}", folder.write("k.tutti", &source)), "error[race]");
        assert!(!folder.path("result").exists());
    }
}

fn bundles() {
    let folder = Folder::new();
    let run = "run bundle --world 2 --device cpu --shape N=9";
    for (source, warning, denial) in [
        (UNDECIDED.to_string(), format!("warning{UNCHECKED}"), format!("error{UNCHECKED}")),
        (
            UNDECIDED.replace("x[-1]", "out[t + 9]"),
            "does not pass the checker".into(),
            "error[race]".into(),
        ),
    ] {
        folder.write("k.tutti", source);
        folder.succeeds("compile k.tutti --target host --world 2 --no-check -o bundle");
        assert!(folder.succeeds(run).stderr.contains(&warning));
        folder.fails(1, &format!("{run} --deny undecided"), &denial);
    }
    std::fs::remove_file(folder.path("bundle/source.tutti")).unwrap();
    folder.fails(
        1,
        &format!("{run} --deny undecided"),
        "error[undecided]: the source in bundle is missing",
    );
}
