//! AMD code objects, as LLVM's own tools read them, and as the runtime launches them.

use std::path::Path;

use tutti_abi::{ScalarRole, Tensor};
use tutti_bundle::{Bundle, Program, Variant};

use crate::codegen::{judged_by, llvm};
use crate::harness::{Folder, Output, Suite};
use crate::hip::launches;
use crate::stand_in::{StandIn, Vendor};

pub const TARGETS: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1100"];

pub fn register(suite: &mut Suite) {
    for (kernel, choices) in crate::library::choices() {
        suite.test(&format!("amd::library::{kernel}"), move || library(kernel, choices));
    }
    for target in TARGETS {
        suite.test(&format!("amd::peer_loads_are_in_flight_together::{target}"), move || {
            peer_loads(target)
        });
    }
}

pub fn disassembly(bundle: &Path) -> String {
    let program = &Bundle::read(bundle).unwrap().programs[0];
    disassemble(bundle, program, &program.variants[0])
}

fn disassemble(bundle: &Path, program: &Program, variant: &Variant) -> String {
    let code = bundle.join(variant.file(&program.identity.target));
    let listing =
        Output::of(llvm("llvm-objdump").args(["--disassemble", "--symbolize-operands"]).arg(code));
    assert!(listing.code == Some(0) && !listing.stdout.contains(".long"), "{listing:?}");
    listing
        .stdout
        .lines()
        .map(|line| line.split("//").next().unwrap().trim().to_string() + "\n")
        .collect()
}

/// Eight ranks, with the protocols, the targets and the lists' values in turn. With
/// `TUTTI_THOROUGH`, every one of those, at two ranks too.
fn library(kernel: &str, choices: &[&str]) {
    let stand_in = Vendor::Hip.is_at_hand().then(|| StandIn::new(Vendor::Hip));
    let (own, lists) = (Folder::new(), crate::library::settings(kernel));
    let folder = stand_in.as_ref().map_or(&own, |stand_in| &stand_in.0);
    for (turn, (choice, target)) in
        choices.iter().flat_map(|choice| TARGETS.map(|target| (choice, target))).enumerate()
    {
        // The kernels take turns at the choices, if there are many.
        let is_late = choices.len() > 2 && !(turn / 4 + kernel.len()).is_multiple_of(3);
        if ((turn + kernel.len()) % 4 != turn / 4 % 4 || is_late) && !crate::harness::is_thorough()
        {
            continue;
        }
        let sets: String =
            choice.split_whitespace().map(|choice| format!(" --set {choice}")).collect();
        let some = match lists.split_once('=') {
            _ if crate::harness::is_thorough() => format!("{lists} --world 2,8"),
            Some((name, values)) => {
                format!("{name}={} --world 8", values.split(',').cycle().nth(turn / 4).unwrap())
            }
            None => "--world 8".into(),
        };
        folder.succeeds(&format!("compile {kernel} --target {target} {some}{sets} -o bundle"));
        for program in Bundle::read(&folder.path("bundle")).unwrap().programs {
            let mut bytes = vec![];
            for variant in &program.variants {
                bytes.push(check_notes(&folder.path("bundle"), &program, variant));
                if program.communicates {
                    check_releases(&disassemble(&folder.path("bundle"), &program, variant), target);
                }
            }
            if let Some(stand_in) = &stand_in {
                check_arguments(stand_in, &program, &bytes);
            }
        }
    }
}

/// Each write-back has ended before the next access or branch.
fn check_releases(listing: &str, target: &str) {
    let after: Vec<&str> = listing.split("buffer_wbl2").skip(1).collect();
    assert_eq!(after.is_empty(), target == "gfx1100");
    for rest in after {
        let next = rest
            .lines()
            .find(|line| ["vmcnt(0)", "global_", "branch"].iter().any(|word| line.contains(word)));
        assert!(next.unwrap().contains("vmcnt(0)"), "{next:?} does not wait for a write-back");
    }
}

/// Gives the size of the arguments.
fn check_notes(bundle: &Path, program: &Program, variant: &Variant) -> usize {
    let target = &program.identity.target;
    let mut readelf = llvm("llvm-readelf");
    readelf.arg("--notes").arg(bundle.join(variant.file(target)));
    assert_eq!(judged_by(&mut readelf), "");
    let notes = Output::of(&mut readelf).stdout;
    let values = |key: &str| -> Vec<&str> {
        notes
            .lines()
            .filter_map(|line| {
                line.trim_start_matches([' ', '-']).strip_prefix(key)?.strip_prefix(':')
            })
            .map(str::trim)
            .collect()
    };
    let (resources, bytes) = (variant.resources.unwrap(), values(".kernarg_segment_size")[0]);
    let wanted = [
        ("amdhsa.target", format!("amdgcn-amd-amdhsa--{target}")),
        (".symbol", format!("{}.kd", program.signature.entry())),
        // One argument, and no hidden ones.
        (".value_kind", "by_value".into()),
        (".offset", "0".into()),
        (".size", bytes.into()),
        (".private_segment_fixed_size", "0".into()),
        (".uses_dynamic_stack", "false".into()),
        (".max_flat_workgroup_size", variant.threads.to_string()),
        (".wavefront_size", if target == "gfx1100" { "32" } else { "64" }.into()),
        (".vgpr_count", resources.vector_registers.to_string()),
        (".group_segment_fixed_size", resources.lds_bytes.to_string()),
    ];
    assert!(!notes.contains("Invalid") && resources.lds_bytes <= 64 << 10, "{notes}");
    for (key, value) in wanted {
        assert_eq!(
            values(key),
            [value],
            "{key} of {} under {:?}",
            program.identity,
            variant.choices
        );
    }
    bytes.parse().unwrap()
}

/// Compares what the runtime packs with the offsets that `inspect` shows, which the code is compiled from.
fn check_arguments(stand_in: &StandIn, program: &Program, bytes: &[usize]) {
    let (identity, scalars) = (&program.identity, &program.signature.scalars);
    let dimensions = (11..).zip(scalars).filter(|(_, scalar)| scalar.role == ScalarRole::Dimension);
    let mut values = identity.settings.clone();
    values.extend(dimensions.map(|(value, scalar)| (scalar.name.clone(), value.to_string())));
    // The experts' kernels refuse more tokens than their capacity.
    values.entry("C".into()).and_modify(|capacity| *capacity = "29".into());
    let sets: String =
        values.iter().map(|(name, value)| format!(" --set {name}={value}")).collect();
    let (world, machine) = (identity.world, format!("GPUS=8 TARGET={}", identity.target));
    let calls = stand_in.calls(&machine, &format!("run bundle --world {world}{sets}"));
    let words: Vec<&str> = launches(&calls)[1].split(": ").nth(1).unwrap().split(' ').collect();
    // Variants differ in their arguments only by their scratch.
    let launched = bytes.iter().position(|&own| own == 8 * words.len());
    let variant = &program.variants[launched.expect("no variant has so many arguments")];

    let shown = stand_in.0.succeeds("inspect bundle").stdout;
    let heading = format!("variant {} takes", launched.unwrap());
    let layout = shown
        .split(&variant.file(&identity.target))
        .nth(1)
        .unwrap()
        .split(&heading)
        .nth(1)
        .unwrap()
        .split("words:\n")
        .nth(1)
        .unwrap();
    let at = |meaning: &str| {
        let offset =
            layout.lines().find_map(|line| line.trim().strip_suffix(meaning)?.strip_suffix("  "));
        &words[offset.unwrap().parse::<usize>().unwrap() / 8..]
    };
    assert_eq!([at("rank")[0], at("state")[0]], ["1", "uncached@1"]);
    for scalar in scalars.iter().filter(|scalar| scalar.is_dimension()) {
        assert_eq!(at(&scalar.name)[0], values[&scalar.name]);
    }
    for Tensor { name, access, .. } in program.tensors(variant) {
        let kind = if name == "mailboxes" {
            "uncached"
        } else if access.is_symmetric() {
            "fine"
        } else {
            "coarse"
        };
        assert_eq!(at(&name)[0], format!("{kind}@1"), "{name}");
        for rank in (0..world as usize).filter(|_| access.is_symmetric()) {
            assert_eq!(
                at(&format!("{name} on each of {world} ranks"))[rank],
                format!("{kind}@{rank}")
            );
        }
    }
}

/// A two-shot that pulls in both phases. The shards of the second have different edges.
const PULLING: &str = "
@kernel
def pulling(x: Symm[T, N], out: Out[T, N]):
    part = (N + world - 1) // world
    barrier()
    for t in tile(part):
        own = t + rank * part
        x[own] = sum(x.on(r)[own] for r in range(world))
        barrier()
        for r in range(world):
            out[t + r * part] = x.on(r)[t + r * part]
    barrier()
";

/// The loads that match `wanted`, counted between one wait for memory, or one branch, and the next.
fn flights(listing: &str, wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    let lines: Vec<&str> = listing.lines().collect();
    let ends =
        |line: &&str| line.contains("vmcnt") || line.contains("branch") || line.ends_with(':');
    let counts = lines.split(ends).map(|run| run.iter().filter(|line| wanted(line)).count());
    counts.filter(|&count| count > 0).collect()
}

fn peer_loads(target: &str) {
    let folder = Folder::new();
    folder.write("pulling.tutti", PULLING);
    let listing = |arguments: &str| {
        folder.succeeds(&format!("compile {arguments} --target {target} --world 8 -o bundle"));
        disassembly(&folder.path("bundle"))
    };
    let loads = |kinds: [&'static str; 2]| {
        move |line: &str| {
            line.strip_prefix("global_load_")
                .is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
        }
    };
    let (wide, narrow) = (loads(["dwordx4 ", "b128 "]), loads(["ushort ", "u16 "]));
    // Each phase has a whole tile, an edge between vectors, and an edge within one.
    for (kernel, phases) in [
        ("one_shot", 1),
        ("two_shot", 1),
        ("all_reduce_symm --set shots=2", 1),
        ("pulling.tutti", 2),
    ] {
        let listing = listing(kernel);
        assert_eq!(flights(&listing, wide), vec![8; 2 * phases], "{kernel}");
        assert_eq!(flights(&listing, narrow), vec![8; phases], "{kernel}");
    }
    // A collective loads its own tile in either of two forms, and then the seven others'. A relay
    // loads every rank's share, and then the results.
    let collective = |choices: &str| {
        listing(&format!("all_reduce --set block=2048 --set threads=256 {choices}"))
    };
    for (algorithm, wanted) in [("one_shot", &[1, 1, 7][..]), ("two_shot", &[1, 1, 1, 8])] {
        let mut found = flights(
            &collective(&format!("--set protocol=staged --set algorithm={algorithm}")),
            wide,
        );
        found.sort_unstable();
        assert_eq!(found, wanted, "{algorithm}");
    }
    // Polls are atomic, so each 16 bytes are two loads, but where a buffer load has the same cache bits.
    for (protocol, count) in [("sentinel", 14), ("packets", 28)] {
        let listing = collective(&format!("--set protocol={protocol} --set algorithm=one_shot"));
        let (halves, wholes) = (
            flights(&listing, loads(["dwordx2 ", "b64 "])),
            flights(&listing, |line: &str| line.starts_with("buffer_load_dwordx4")),
        );
        let found = if matches!(target, "gfx942" | "gfx950") {
            wholes.into_iter().max().map(|most| 2 * most)
        } else {
            halves.into_iter().max()
        };
        assert_eq!(found, Some(count), "{protocol}");
    }
}
