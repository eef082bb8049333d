//! No command writes over its own input.

use std::os::unix::fs::symlink;

use crate::harness::{Folder, Suite};

pub fn register(suite: &mut Suite) {
    suite.test("outputs::an_input_is_never_overwritten", inputs_stay);
}

const COPY: &str =
    "@kernel\ndef copy(x: InOut[f32, N]):\n    for t in tile(N):\n        x[t] += 1\n";

fn inputs_stay() {
    let folder = Folder::new();
    folder.write("k.tutti", COPY);
    symlink("k.tutti", folder.path("link")).unwrap();
    std::fs::hard_link(folder.path("k.tutti"), folder.path("twin")).unwrap();
    let (run, tune) =
        ("run --world 1 --device cpu", "tune --world 1 --device cpu --sizes 64 --budget 10ms");
    let compile = "compile --target host --world 1";
    folder.succeeds(&format!("{run} k.tutti --shape N=4 --output data"));
    folder.succeeds(&format!("{tune} k.tutti -o table"));
    folder.succeeds(&format!("{compile} k.tutti -o bundle"));
    let contents = || {
        ["k.tutti", "data", "table", "bundle/manifest.json", "bundle/source.tutti"]
            .map(|name| std::fs::read(folder.path(name)).unwrap())
    };
    let before = contents();
    for command in [
        "check k.tutti --trace k.tutti".into(),
        "check link --trace bundle/../k.tutti".into(),
        format!("{run} k.tutti --shape N=4 --output link"),
        format!("{run} k.tutti --shape N=4 --output twin"),
        format!("{run} k.tutti --input data --output ./data"),
        format!("{run} k.tutti --shape N=4 --tuning table --output table"),
        format!("{run} bundle --shape N=4 --output bundle/manifest.json"),
        format!("{tune} k.tutti --trials k.tutti"),
        format!("{tune} k.tutti --plot k.tutti"),
        format!("{tune} k.tutti -o k.tutti"),
        format!("{tune} k.tutti -o table --trials table"),
        format!("{tune} k.tutti --plot new --trials ./new"),
        format!("{compile} k.tutti -o k.tutti"),
        format!("{compile} bundle/source.tutti -o bundle"),
    ] {
        let output = folder.tutti(&command);
        // Before any work: not even the device has been opened.
        let refused =
            output.stderr.starts_with("error[usage]") && output.stderr.contains("would overwrite");
        assert!(output.code == Some(2) && refused, "{command}: {output:?}");
        assert!(contents() == before && !folder.path("new").exists(), "{command}");
    }
    // A library kernel is no file, and a device loses nothing.
    folder.succeeds("check all_gather --world 2 --trace all_gather");
    folder.succeeds(&format!("{tune} k.tutti --plot /dev/null --trials /dev/null"));
}
