//! The whole way from a source to a tuned run, with the commands shown.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell;

const STEPS: [&str; 5] = [
    "compile one_shot --target sm_80,sm_90,sm_100,gfx90a,gfx942,gfx950,gfx1100 --world 2,4,8 -o bundle",
    "tune one_shot --world 4 --sizes 4KiB,64KiB,1MiB --budget 5s -o table.json",
    "run one_shot --world 4 --shape N=100003 --tuning table.json",
    "bench one_shot --world 4 --sizes 4KiB..1MiB --tuning table.json",
    "inspect table.json",
];

pub fn run(tutti: &Path) -> Result<()> {
    let folder = shell::fresh("demo")?;
    eprintln!("\n{}", include_str!("../../dsl-examples/one_shot.tutti").trim_end());
    STEPS.iter().try_for_each(|step| {
        let mut command = Command::new(tutti);
        command.current_dir(&folder).env("TUTTI_CACHE", folder.join("cache"));
        shell::run(command.args(step.split(' ')))
    })?;
    eprintln!(
        "\nThe bundle and the table are in {}, and the command is {}.",
        folder.display(),
        tutti.display()
    );
    Ok(())
}
