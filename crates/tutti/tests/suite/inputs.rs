//! Files as people save them, names that must stay inert, and sources beyond the limits.

use crate::harness::{Folder, Suite, root};

pub fn register(suite: &mut Suite) {
    suite.test("inputs::a_source_compiles_alike_however_it_was_saved", sources);
    suite.test("inputs::reformatted_tables_and_manifests_load", reformatted);
    suite.test("inputs::names_stay_inert", names);
    suite.test("inputs::limits_are_named", limits);
    suite.test("inputs::the_checker_gives_up_on_a_vast_range", vast_ranges);
    suite.test("inputs::deep_loops_compile_and_keep_program_order", deep_loops);
    suite.test("inputs::a_long_table_can_be_indexed_throughout", || {
        let (folder, body) = (
            Folder::new(),
            "    a = 0\n    for i in range(4000):\n        a += TABLE[i]\n    out[0] = a\n",
        );
        folder.write(
            "k.tutti",
            format!(
                "TABLE = [2 * i for i in range(4000)]\n@kernel\ndef k(out: Out[i32, 1]):\n{body}"
            ),
        );
        let ir = folder.succeeds("compile k.tutti --target host --world 1 --emit tile").stdout;
        assert!(ir.contains("const 15996000"), "{ir}");
    });
    suite.test("inputs::what_outgrows_the_memory_is_refused", memory);
    suite.test("inputs::the_shell_completes_commands_and_options", || {
        let script = Folder::new().succeeds("completions bash").stdout;
        assert!(script.contains("--world") && script.contains("inspect"), "{script}");
    });
}

fn sources() {
    let clean = std::fs::read_to_string(root().join("dsl-examples/all_reduce_bias.tutti")).unwrap();
    let folder = Folder::new();
    let code = |text: &str| {
        let mut command = folder.command("compile --target sm_90 --world 2 --emit asm");
        let output = command.arg(folder.write("my kernel (1).tutti", text)).output().unwrap();
        assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let wanted = code(&clean);
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace("    ", "\t"),
        clean.trim_end().into(),
        clean
            .replacen("):\n", &format!("):\n    '''{}'''\n", "A long docstring. ".repeat(50)), 1)
            .replacen("\n\n", "\n", 1),
        clean.replace("):\n", "):  # größer, 合計\n"),
        clean.replace("):\n", ",):\n"),
        clean.replace(" + ", " \\\n  + "),
    ] {
        assert!(saved != clean && code(&saved) == wanted, "{saved}");
    }
}

fn reformatted() {
    let folder = Folder::new();
    folder.succeeds("tune one_shot --world 2 --device cpu --sizes 1k --budget 1ms -o table");
    folder.succeeds("compile one_shot --world 2 --target host --tuning table -o bundle");
    for (subject, file) in [("table", "table"), ("bundle", "bundle/manifest.json")] {
        let (wanted, text) =
            (folder.succeeds(&format!("inspect {subject}")).stdout, folder.read(file));
        let sorted = serde_json::from_str::<serde_json::Value>(&text).unwrap().to_string();
        for saved in [sorted, format!("\u{feff}{}", text.replace('\n', "\r\n").replace("  ", "\t"))]
        {
            folder.write(file, saved);
            assert_eq!(folder.succeeds(&format!("inspect {subject}")).stdout, wanted);
        }
    }
}

fn names() {
    let folder = Folder::new();
    folder.write(
        "k.tutti",
        "@kernel\ndef größe(x: In[T, N], außen: Out[T, N], tag: Const = '../<b>&\"*/'):
    mode = tunable('</text><script>', '/tmp/a')
    for t in tile(N):
        außen[t] = x[t]\n",
    );
    folder.succeeds("tune k.tutti --world 1 --device cpu --sizes 1k --budget 1ms --set tag=<i>&/.. --plot p.svg");
    let plot = folder.read("p.svg");
    assert!(
        plot.contains("&lt;script&gt;") && !plot.contains("<script>") && !plot.contains("<i>"),
        "{plot}"
    );
    for target in ["sm_90", "gfx942"] {
        let code = folder
            .succeeds(&format!("compile k.tutti --world 1 --target {target} --emit asm"))
            .stdout;
        assert!(code.is_ascii() && !code.contains("<b>") && !code.contains("script>"), "{code}");
    }
    folder.succeeds("compile k.tutti --world 1 --target sm_90 -o bundle");
    for entry in folder.path("bundle").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.'), "{name}");
    }
}

fn limits() {
    let many = |count, item: &dyn Fn(u32) -> String| (0..count).map(item).collect::<String>();
    let kernel =
        |body: String| format!("@kernel\ndef k(out: Out[f32, 1]):\n{body}    out[0] = 1\n");
    let unrolled = |line: &str| {
        kernel(format!(
            "    long = [q for q in range(4000)]\n    for i in long:\n        for j in range(16):\n            {line}\n"
        ))
    };
    let folder = Folder::new();
    for (source, message) in [
        ("#\n".repeat(600_000), "too long for a source"),
        ("$\n".repeat(500_000), "unexpected character '$'"),
        ("1 1\n".repeat(200_000), "only functions and constants"),
        ("$".repeat(1_000_000), "this line is over 65536 bytes"),
        (kernel(format!("    {} = 1\n", "a".repeat(60_000))), "this name is over 200 bytes"),
        (kernel(format!("    a = '{}'\n", "a".repeat(60_000))), "has at most 200 bytes"),
        (
            many(30_000, &|n| format!("def f{n}():\n    pass\n")),
            "over 1024 functions and constants",
        ),
        (
            format!(
                "@kernel\ndef k({}):\n    pass\n",
                many(30_000, &|n| format!("x{n}: In[T, N{n}],\n"))
            ),
            "over 1024 parameters",
        ),
        (kernel(many(40_000, &|n| format!("    v{n} = 1\n"))), "over 2048 names"),
        (kernel(many(9, &|n| format!("    v{n} = tunable(1, 2)\n"))), "over 256 combinations"),
        (kernel(many(500, &|n| format!("    v{n} = tunable(1)\n"))), "over 32 tunables"),
        (kernel(many(200, &|n| format!("    v{n} = symm(f32, 1)\n"))), "over 128 tensors"),
        (kernel("    v = zeros([1 for i in range(4000)], f32)\n".into()), "has 4000 axes"),
        (kernel(format!("    v = out[0{}]\n", ", None".repeat(17))), "has 17 axes"),
        (unrolled("b = long"), "over 8000000 values"),
        (unrolled("b = sum(q for q in range(1))"), "over 8000000 values"),
        (unrolled("b = (1.0 * rank) ** 64"), "over 8000000 values"),
        (
            unrolled(&format!("if False:\n{}", "                pass\n".repeat(9000))),
            "over 8000000 values",
        ),
        // The loop that passes the limit is only a trial.
        (
            format!(
                "def deep(n):\n    if n > 0:\n        return deep(n - 1)\n    for i in range(100):\n        pass\n{}",
                kernel("    deep(63)\n".into())
            ),
            "nest more than 64 deep",
        ),
    ] {
        folder.write("k.tutti", source);
        folder.fails(1, "compile k.tutti --target host --world 1 --emit ir", message);
    }
}

fn vast_ranges() {
    let folder = Folder::new();
    for (block, statement, warning) in [
        ("None", "x[t] = 1", ""),
        ("None", "x[t + 1] = 1", ""),
        ("4", "x[t] = x[t + (1 << 50)]", "would take too long to find out"),
        ("None", "x[t] = x[2 * t.index + (1 << 50)]", "were not followed to their end"),
    ] {
        folder.write("k.tutti", format!("@kernel\ndef k(x: InOut[T, N]):\n    for t in tile(1 << 40, block={block}):\n        {statement}\n"));
        let output = folder.succeeds("check k.tutti --world 2");
        assert!(
            output.stderr.contains(warning) && output.stderr.is_empty() == warning.is_empty(),
            "{output:?}"
        );
    }
}

/// Each level reverses a row, so every thread reads what another has just written.
fn deep_loops() {
    let folder = Folder::new();
    let level = |depth: usize| {
        let (margin, bound) = (" ".repeat(8 + depth), if depth.is_multiple_of(16) { 3 } else { 1 });
        format!(
            "{margin}for r{depth} in range({bound} * one):\n{margin} x[m, :] = x[m, 255 - arange(256)] + arange(256)\n"
        )
    };
    let levels: String = (0..40).map(level).collect();
    folder.write("k.tutti", format!("@kernel\ndef k(x: InOut[i32, M, 256], one: i32 = 1):\n    for m in tile(M, block=1):\n{levels}"));
    let output = folder.succeeds("run k.tutti --world 1 --device cpu --shape M=2 --shuffle");
    assert!(output.stdout.contains("matches the interpreter"), "{output:?}");
}

fn memory() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("vast")).unwrap().set_len(1 << 43).unwrap();
    for (arguments, message) in [
        ("bench one_shot --sizes 10000g", "more than this machine has free"),
        ("tune one_shot --sizes 10000g", "more than this machine has free"),
        ("run one_shot --input vast", "more than this machine has free"),
        ("run one_shot --input /dev/zero", "it is a device"),
        ("run one_shot --shape N=1 --tuning /dev/zero", "it is a device"),
    ] {
        folder.fails(1, &format!("{arguments} --world 2 --device cpu"), message);
    }
}
