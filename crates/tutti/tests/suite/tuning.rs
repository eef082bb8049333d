//! `tutti tune`: its options, its tables and its cache.

use serde_json::Value;
use tutti_bundle::{Bundle, Entry, Platform, Table, Topology, source_digest};

use crate::compatibility::samples;
use crate::harness::{Device, Folder, Suite, files, root};
use crate::numbers::{Tensor, open, save};

pub fn register(suite: &mut Suite) {
    suite.on_each_device("tuning::a_table_serves_run_bench_and_compile", serving);
    suite.test("tuning::a_dimension_takes_a_range", shapes);
    suite.test("tuning::a_table_chooses_only_where_it_applies", table_scope);
    suite.test("tuning::another_releases_table_applies_and_grows", other_releases);
    suite.test("tuning::choices_that_cannot_be_taken_are_named", unknown_choices);
    suite.test("tuning::damaged_tables_are_refused_and_reformatted_ones_load", damaged_tables);
    suite.test("tuning::writers_of_a_table_and_the_cache_lose_nothing", concurrent_writers);
    suite.test("tuning::an_unfinished_search_says_so_and_goes_on", unfinished);
    suite.test("tuning::a_tunable_that_changes_the_results_never_wins", changing_tunables);
    suite.test("tuning::a_table_chooses_by_dimensions", by_dimensions);
    suite.test(
        "tuning::a_dimension_that_ranks_need_not_share_gets_one_variant",
        by_a_ranks_own_dimension,
    );
    suite.test("tuning::the_cache_never_gives_a_wrong_hit", cache);
    suite.test("tuning::the_packages_tables_are_for_the_library_as_it_is", shipped);
}

/// An edit of a library kernel would otherwise drop its entries without a word.
fn shipped() {
    let tables = files("crates/tutti-py/python/tutti/tables");
    let entries: Vec<Entry> =
        tables.iter().flat_map(|path| Table::read(path).unwrap().entries).collect();
    assert!(!entries.is_empty());
    for Entry { identity, .. } in entries {
        let source = root().join(format!("dsl-examples/{}.tutti", identity.kernel));
        let text = std::fs::read_to_string(source).unwrap();
        assert_eq!(identity.source, source_digest(&text), "tune {identity} again");
    }
}

fn serving(device: Device) {
    let folder = Folder::new();
    let on = format!("--world 2 --device {}", device.name());
    folder.succeeds(&format!("tune two_shot {on} --sizes 1KiB --set threads=128 -o table.json"));
    folder.succeeds(&format!("tune two_shot {on} --sizes 64k --set threads=64 -o table.json"));
    let entry = Table::read(&folder.path("table.json")).unwrap().entries.remove(0);
    assert_eq!(entry.points.iter().map(|point| point.bytes).collect::<Vec<_>>(), [1024, 65536]);
    folder.succeeds(&format!(
        "compile two_shot --target {} --world 2 --tuning table.json -o bundle",
        entry.identity.target
    ));

    // The sizes between and beyond go to the nearer point, and 8 KiB is the middle.
    for subject in ["two_shot --tuning table.json", "bundle"] {
        let report: Value = serde_json::from_str(
            &folder.succeeds(&format!("bench {subject} {on} --sizes 2,8k..16k,256k --json")).stdout,
        )
        .unwrap();
        let results = report["results"].as_array().unwrap();
        assert_eq!(
            results
                .iter()
                .map(|result| result["choices"]["threads"].as_str().unwrap())
                .collect::<Vec<_>>(),
            ["128", "128", "64", "64"]
        );
        assert!(results.iter().all(
            |result| result["compared"] == true && result["microseconds"].as_f64() > Some(0.0)
        ));
        let x = Tensor::random("bf16", 2, &[30_000], 1);
        save(&folder.path("in"), &[("x", &x)]);
        assert!(
            folder
                .succeeds(&format!("run {subject} {on} --input in --output out"))
                .stdout
                .contains("threads=64")
        );
        open(&folder.path("out"))["x"].assert_equals(&x.summed(), subject);
    }
    assert!(folder.succeeds("inspect table.json").stdout.contains("64 KiB"));
    assert!(folder.succeeds("inspect bundle").stdout.contains("from 8193 B: variant"));
}

fn shapes() {
    let folder = Folder::new();
    let options = "--shape M=1..8,H=96 --set threads=32 --set block=128 --max-blocks 3 --plot plot.svg --trials trials.csv";
    let output = folder.succeeds(&format!(
        "tune all_reduce_rms_norm --world 2 --device cpu {options} -o table.json"
    ));
    let points = Table::read(&folder.path("table.json")).unwrap().entries.remove(0).points;
    assert_eq!(points.iter().map(|point| point.bytes).collect::<Vec<_>>(), [192, 384, 768, 1536]);
    assert_eq!(output.stdout.lines().count(), 5);
    let (trials, plot) = (folder.read("trials.csv"), folder.read("plot.svg"));
    assert!(
        trials
            .lines()
            .skip(1)
            .all(|line| (1..=3).any(|most| line.contains(&format!(" blocks={most} ")))),
        "{trials}"
    );
    for family in ["one_shot sentinel", "two_shot packets", "two_shot staged"] {
        assert!(
            plot.starts_with("<svg")
                && plot.contains(family)
                && points[3].families.contains_key(family),
            "{family}"
        );
    }
}

/// A search with one variant.
const BRIEF: &str = "--device cpu --set threads=32 --set block=96";

fn folder_with_a_source() -> Folder {
    let folder = Folder::new();
    folder.write("k.tutti", std::fs::read(root().join("dsl-examples/one_shot.tutti")).unwrap());
    folder
}

/// Replaces the table at `path` with its one entry as `change` leaves it.
fn rewrite(path: &std::path::Path, change: impl FnOnce(&mut Entry)) {
    let mut entry = Table::read(path).unwrap().entries.remove(0);
    change(&mut entry);
    std::fs::remove_file(path).unwrap();
    Table::merge_into(path, &entry).unwrap();
}

type Change = fn(&mut Entry);

/// What makes an entry another machine's or another source's, and the warning that it then gets.
const STALE: [(Change, &str); 3] = [
    (|entry| entry.platform.topology = Topology::Loopback, "was tuned on CPU (loopback)"),
    (|entry| entry.platform.device = "H100".into(), "was tuned on H100"),
    (|entry| entry.identity.source = "other".into(), "was tuned for another version of the source"),
];

fn table_scope() {
    let folder = folder_with_a_source();
    folder.succeeds(&format!("tune k.tutti --world 2 --sizes 1k {BRIEF} -o table.json"));
    let table = folder.read("table.json");
    let run = |options: &str, warning: &str| {
        let output = folder.succeeds(&format!(
            "run k.tutti --device cpu --shape N=512 --tuning table.json {options}"
        ));
        assert!(
            output.stderr.contains(warning)
                && output.stdout.contains("tile_size=96") == warning.is_empty(),
            "{output:?}"
        );
    };
    run("--world 2", "");
    run("--world 3", "has no entry for one_shot for host, world 3");
    run("--world 2 --dtype f32", "has no entry");
    for (change, warning) in STALE {
        rewrite(&folder.path(folder.write("table.json", &table)), change);
        run("--world 2", warning);
    }

    // Nor does a bundle's loopback plan choose for ranks on separate GPUs.
    rewrite(&folder.path(folder.write("table.json", &table)), STALE[0].0);
    folder.succeeds("compile k.tutti --target host --world 2 --tuning table.json -o bundle");
    let program = Bundle::read(&folder.path("bundle")).unwrap().programs.remove(0);
    let is_tuned = |topology| {
        program.plan(&Platform { device: "CPU".into(), topology }).unwrap().device.is_some()
    };
    assert_eq!([Topology::Loopback, Topology::Separate].map(is_tuned), [true, false]);
    assert!(
        folder
            .succeeds("run bundle --world 2 --device cpu --shape N=9")
            .stderr
            .contains("was not tuned on CPU")
    );
}

fn other_releases() {
    let folder = samples();
    let path = folder.path("table.json");
    rewrite(&path, |entry| entry.compiler = "7.0.0".into());
    let output = folder.succeeds(
        "run library/all_reduce.tutti --dtype f32 --world 2 --device cpu --shape N=9 --tuning table.json",
    );
    assert!(
        output.stdout.contains("tile_size=96") && !output.stderr.contains("warning"),
        "{output:?}"
    );

    // The first release keeps an entry for each version that has measured. They become one.
    let mut table = Table::read(&path).unwrap();
    let by = |compiler: &str, bytes| {
        let point = tutti_bundle::Point { bytes, ..table.entries[0].points[0].clone() };
        Entry { compiler: compiler.into(), points: vec![point], ..table.entries[0].clone() }
    };
    let (second, third) = (by("0.1.0", 2), by("8.0.0", 4));
    table.entries.push(second);
    let found = |compiler| &table.find(&third.identity, compiler, None).unwrap().compiler;
    assert_eq!([found("7.0.0"), found("8.0.0")], ["7.0.0", "0.1.0"]);
    table.merge(&third);
    let [entry] = &table.entries[..] else { panic!("{table:?}") };
    let sizes: Vec<u64> = entry.points.iter().map(|point| point.bytes).collect();
    assert_eq!((&*entry.compiler, &sizes[..]), ("8.0.0", &[2, 4, 1024, 16384][..]));
}

fn unknown_choices() {
    let folder = samples();
    let table = Table::read(&folder.path("table.json")).unwrap();
    // What a run says and chooses, when the first point of an entry has one other choice.
    let run = |entry: usize, (name, value): (&str, &str), arguments: &str| {
        let mut entry = table.entries[entry].clone();
        entry.points[0].choices.insert(name.into(), value.into());
        Table::merge_into(&folder.path("table.json"), &entry).unwrap();
        folder.succeeds(&format!(
            "run {arguments} --dtype f32 --world 2 --device cpu --tuning table.json"
        ))
    };
    let (sum, mix) =
        ("library/all_reduce.tutti --shape N=9", "mix.tutti --shape M=1,H=8 --set peer=0");
    for (entry, choice, arguments, warning, chosen) in [
        (0, ("depth", "3"), sum, "`depth=3`", "tile_size=96"),
        (0, ("protocol", "multicast"), sum, "`protocol=multicast`", "tile_size=96"),
        (0, ("block", "1048576"), sum, "tile_size=1048576", "tile_size=384"),
        (1, ("height", "3"), mix, "`height=3`", "height=1"),
    ] {
        let output = run(entry, choice, arguments);
        let warned = |line: &str| line.starts_with("warning: table.json") && line.contains(warning);
        assert!(output.stderr.lines().any(warned) && output.stdout.contains(chosen), "{output:?}");
    }
    let output = run(1, ("height", "2"), &format!("{mix} --set height=1"));
    assert!(output.stdout.contains("height=1") && !output.stderr.contains("warning"), "{output:?}");
}

fn damaged_tables() {
    let (folder, tune) =
        (Folder::new(), format!("tune one_shot --world 2 --sizes 1k {BRIEF} -o table.json"));
    folder.succeeds(&tune);
    rewrite(&folder.path("table.json"), |entry| entry.points[0].microseconds = 2.0);
    let table = folder.read("table.json");
    for (damaged, message) in [
        (table[..table.len() / 2].to_string(), "is not a valid tutti tuning table: EOF"),
        (table.replace("\"96\"", "\"64\""), "has been edited"),
        (table.replace("\"version\": 1", "\"version\": 99"), "has format version 99"),
    ] {
        folder.write("table.json", &damaged);
        folder.fails(1, &tune, message);
        folder.fails(1, "bench one_shot --world 2 --device cpu --tuning table.json", message);
        assert_eq!(folder.read("table.json"), damaged);
    }
    let sorted = serde_json::from_str::<Value>(&table).unwrap().to_string().replace(":2.0,", ":2,");
    for reformatted in
        [sorted, format!("\u{feff}{}", table.replace('\n', "\r\n").replace("  ", "\t"))]
    {
        folder.write("table.json", reformatted);
        assert!(folder.succeeds("inspect table.json").stdout.contains("2.00 µs"));
    }
}

fn concurrent_writers() {
    let folder = Folder::new();
    let tune = |world| {
        folder.succeeds(&format!(
            "tune one_shot --world {world} --sizes 1k..8k {BRIEF} -o table.json"
        ))
    };
    std::thread::scope(|scope| (1..=4).for_each(|world| drop(scope.spawn(move || tune(world)))));
    let entries = Table::read(&folder.path("table.json")).unwrap().entries;
    assert_eq!(entries.iter().map(|entry| entry.points.len()).collect::<Vec<_>>(), [4; 4]);
    assert!((1..=4).all(|world| tune(world).stderr.contains("from the cache")));
}

fn cache() {
    let folder = folder_with_a_source();
    // Whether it searched, and what it said.
    let tune = |options: &str| {
        let output = folder.succeeds(&format!("tune k.tutti --sizes 1k {BRIEF} {options}"));
        (!output.stderr.contains("from the cache"), output)
    };
    let ((searched, first), (again, second)) = (tune("--world 2"), tune("--world 2 -o table.json"));
    assert!(
        searched && !again && first.stdout == second.stdout && !first.stderr.contains("warning")
    );
    assert_eq!(Table::read(&folder.path("table.json")).unwrap().entries[0].points.len(), 1);
    assert!(!tune("--world 2 --budget 5min").0, "a search that had ended was taken up again");
    let [path] = &crate::cache::entries(&folder, "search").into_keys().collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    let text = std::fs::read(path).unwrap();
    std::fs::write(path, &text[..text.len() / 2]).unwrap();
    assert!(tune("--world 2").0 && !tune("--world 2").0, "the damaged entry was not replaced");
    assert!(tune("--world 3").0);
    for other in ["--fresh", "--back-to-back", "--max-blocks 1", "--dtype f32", "--strict"] {
        assert!(tune(&format!("--world 2 {other}")).0, "{other}");
    }
    folder.write("k.tutti", folder.read("k.tutti") + "# another source\n");
    assert!(tune("--world 2").0);
    std::fs::remove_dir_all(folder.path("cache")).unwrap();
    folder.write("cache", "a file in its place");
    assert!(tune("--world 2").1.stderr.contains("warning: the search is not cached"));
}

fn unfinished() {
    let folder = Folder::new();
    let tune = |budget: &str| {
        let options = format!(
            "--device cpu --sizes 256 --set threads=32 --set tile_size=256 --budget {budget}"
        );
        let output = folder.succeeds(&format!("tune all_gather --world 2 {options} -o table.json"));
        let settled = Table::read(&folder.path("table.json")).unwrap().entries[0].points[0].settled;
        assert_eq!(
            output.stderr.contains("the search is unfinished at 1 of 1 sizes"),
            !settled,
            "{output:?}"
        );
        (settled, output.stderr.contains("from the cache"))
    };
    assert_eq!(["1ms", "1ms", "10min"].map(tune), [(false, false), (false, true), (true, false)]);
}

/// Only its first and third value give the whole sum. The second leaves out little work, and the last most.
const SHORTCUTS: &str = "
@kernel
def shortcuts(x: In[i32, N], out: Out[i32, N]):
    way = tunable(0, 1, 2, 3)
    for t in tile(N):
        if way == 3 and N > 100000:
            out[t] = x[t]
        else:
            for _ in range(0 if way == 2 else 8):
                barrier()
            out[t] = all_reduce(x[t]) + (way == 1)
";

fn changing_tunables() {
    let folder = Folder::new();
    folder.write("k.tutti", SHORTCUTS);
    let fixed = "--set threads=32 --set tile_size=4096 --set protocol=ll --set algorithm=one_shot --set loads=32 --set blocks=2";
    let output = folder.succeeds(&format!(
        "tune k.tutti --world 2 --device cpu --shape N=120000 --budget 10min {fixed}"
    ));
    for way in ["way=1", "way=3"] {
        let reported =
            |line: &str| line.contains(way) && line.contains("its tunables change the results");
        assert!(output.stderr.lines().any(reported) && !output.stdout.contains(way), "{output:?}");
    }
}

/// The choices that `subject` gets for each call of `shape`.
fn chosen(folder: &Folder, subject: &str, shape: &str, choice: &str) -> Vec<String> {
    let output =
        folder.succeeds(&format!("bench {subject} --world 2 --device cpu --shape {shape} --json"));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    report["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["choices"][choice].as_str().unwrap().into())
        .collect()
}

fn by_dimensions() {
    let folder = Folder::new();
    let tune = |shape: &str, threads: u32| {
        let fixed =
            format!("--set threads={threads} --set tile_size=256 --set width=32 --budget 1ms");
        folder.succeeds(&format!(
            "tune all_reduce_bias --world 2 --device cpu {shape} {fixed} -o table.json"
        ))
    };
    // Both have 512 bytes.
    tune("--shape M=2,N=128", 32);
    tune("--shape M=64,N=4", 128);
    folder
        .succeeds("compile all_reduce_bias --target host --world 2 --tuning table.json -o bundle");
    for subject in ["all_reduce_bias --tuning table.json", "bundle"] {
        assert_eq!(chosen(&folder, subject, "M=2,N=128", "threads"), ["32"]);
        assert_eq!(chosen(&folder, subject, "M=3,50,N=5", "threads")[1], "128");
    }
    assert!(folder.succeeds("inspect bundle").stdout.contains("from M=12, N=0, 0 B: variant"));
    let manifest: serde_json::Value = folder.read("bundle/manifest.json").parse().unwrap();
    assert_eq!(
        manifest["requires"],
        serde_json::json!(["named_entries"]),
        "going by size needs no feature"
    );

    let output = tune("--by M=8,16,N --shape N=16,32", 64);
    assert_eq!(
        output.stdout.lines().filter(|line| line.contains("  at M=")).count(),
        4,
        "{output:?}"
    );
    assert_eq!(
        chosen(&folder, "all_reduce_bias --tuning table.json", "M=2,16,N=32,128", "threads")[1..3],
        ["32", "64"]
    );
    for (options, message) in [
        ("--by M --sizes 1k", "but not both"),
        ("--by K --shape M=1,N=1", "`K` cannot vary"),
        ("--by M,N,K", "at most two dimensions"),
        ("--shape M", "NAME=VALUE"),
    ] {
        folder.fails(2, &format!("tune all_reduce_bias --world 2 --device cpu {options}"), message);
    }
}

/// Ranks may have different numbers of rows, so all lengths must get one variant.
fn by_a_ranks_own_dimension() {
    let folder = Folder::new();
    let options = "--by M=3,300 --shape H=40 --set threads=32 --set protocol=ll --set algorithm=one_shot --set width=64";
    let output = folder
        .succeeds(&format!("tune bias_gradient --world 2 --device cpu {options} -o table.json"));
    assert!(
        output.stdout.contains("at H=40 M=3\n") && output.stdout.contains("at H=40 M=300\n"),
        "{output:?}"
    );
    let sizes = chosen(&folder, "bias_gradient --tuning table.json", "M=3,300,H=40", "block");
    assert_eq!(sizes[0], sizes[1]);
}
