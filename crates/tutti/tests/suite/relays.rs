//! The staged two-shot, whose shares follow neither waves nor threads. `tutti run` judges it by the interpreter.

use crate::harness::{Folder, Suite};

/// Its tiles make cells of 16, 8 and 4 bytes.
const MIXED: &str = "
@kernel
def mixed(a: InOut[bf16, N], b: InOut[f64, N], c: InOut[i8, N], d: InOut[f32, M, 100]):
    for t in tile(N):
        a[t], b[t], c[t] = all_reduce((a[t], b[t], c[t]))
    for m in tile(M):
        d[m, :] = all_reduce(d[m, :], \"max\")
";

pub fn register(suite: &mut Suite) {
    // Shares that are longer than a block and shorter, cut short on the last rank, or empty there.
    for (world, block) in [(2, 8192), (3, 3584), (5, 768), (7, 64), (8, 8192)] {
        suite.on_each_device_if(world == 3, &format!("relays::{world}_ranks_share_{block}"), move |device| {
            let folder = Folder::new();
            folder.write("mixed.tutti", MIXED);
            let run = format!(
                "run mixed.tutti --world {world} --device {} --shape N=41001,M=170 --set blocks=2 --set threads=128 \
                 --set block={block} --set protocol=staged --set algorithm=two_shot --set streaming=true",
                device.name()
            );
            assert!(folder.succeeds(&run).stdout.contains("matches the interpreter"));
        });
    }
}
