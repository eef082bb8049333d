"""Results as Markdown tables, as a data file, and as plots."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .points import CASES, HIDDEN, KIB, LARGEST, MIB, Result, is_ours

TITLES = {
    "ordinary": "All-reduce of ordinary memory",
    "symmetric": "All-reduce of symmetric memory",
    **{case: f"Fused with RMSNorm, hidden {hidden}" for case, hidden in HIDDEN.items()},
    "all_gather": "All-gather",
    "reduce_scatter": "Reduce-scatter",
}

Times = dict[tuple[str, bool], dict[int, float]]
"""By contender and whether it was swept, and then by size."""


def grouped(results: list[Result]) -> dict[tuple[bool, str], dict[int, Times]]:
    groups: dict[tuple[bool, str], dict[int, Times]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(dict))
    )
    for r in sorted(results, key=lambda r: (r.processes, CASES.index(r.case), r.world, r.bytes)):
        # Only a peer has two times. Any other's one stands in both comparisons, and is kept as the swept one.
        swept = r.swept or not is_peer(r.contender)
        groups[r.processes, r.case][r.world][r.contender, swept][r.bytes] = r.microseconds
    return groups


def is_peer(contender: str) -> bool:
    return contender != "copy" and not is_ours(contender)


def speedups(times: Times, ours: str, swept: bool) -> dict[int, float]:
    """At each size below the largest, the fastest peer's time over ours."""
    peers = [sizes for (name, own), sizes in times.items() if is_peer(name) and own == swept]
    return {
        size: min(theirs) / time
        for size, time in times.get((ours, True), {}).items()
        if size < LARGEST and (theirs := [sizes[size] for sizes in peers if size in sizes])
    }


def label(case: str, size: int) -> str:
    if case in HIDDEN:
        return str(size // 2 // HIDDEN[case])
    return f"{size // MIB}M" if size >= MIB else f"{size // KIB}K"


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def figure(time: float) -> str:
    return f"{time:.{2 if time < 10 else 1 if time < 100 else 0}f}"


def summary(groups: dict[tuple[bool, str], dict[int, Times]]) -> Iterator[str]:
    yield row("Case", "Ranks in", "Mean, own shapes", "Mean, swept", "Least", "At")
    yield "|---" * 6 + "|"
    for (processes, case), worlds in groups.items():
        for ours in ("Tutti", "Tutti strict"):
            own, swept = (
                {
                    (world, size): ratio
                    for world, times in worlds.items()
                    for size, ratio in speedups(times, ours, s).items()
                }
                for s in (False, True)
            )
            if own:
                hardest = swept or own
                world, size = least = min(hardest, key=hardest.__getitem__)
                means = [
                    f"{statistics.geometric_mean(each.values()):.2f}" if each else "" for each in (own, swept)
                ]
                title = TITLES[case] + ("" if ours == "Tutti" else ", `--strict`")
                where = "processes" if processes else "one process"
                yield row(
                    title, where, *means, f"{hardest[least]:.2f}", f"{world} ranks, {label(case, size)}"
                )


def table(case: str, worlds: dict[int, Times]) -> Iterator[str]:
    sizes = sorted({size for times in worlds.values() for sizes in times.values() for size in sizes})
    yield row("Ranks", "Tokens" if case in HIDDEN else "Bytes", *(label(case, size) for size in sizes))
    yield "|---" * (len(sizes) + 2) + "|"
    for world, times in worlds.items():
        names = sorted({name for name, _ in times}, key=lambda name: (not is_ours(name), name.lower()))
        for place, name in enumerate(names):
            columns = [
                times.get((name, swept), {}) for swept in ((False, True) if is_peer(name) else (True,))
            ]
            cells = (
                "/".join(dict.fromkeys(figure(own[size]) for own in columns if size in own)) for size in sizes
            )
            yield row("" if place else world, name, *cells)


def plot(groups: dict[tuple[bool, str], dict[int, Times]], title: str, path: Path, *, ratios: bool) -> None:
    """A panel for each case in one process, with the speed-ups or else with the times on the most ranks."""
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tutti", "font.size": 9})
    from matplotlib import pyplot

    shown = {case: worlds for (processes, case), worlds in groups.items() if not processes}
    rows = (len(shown) + 1) // 2
    picture = pyplot.figure(figsize=(7.6, 2.7 * rows + 0.3), layout="constrained")
    colours: dict[str, str] = {}
    for place, (case, worlds) in enumerate(shown.items(), 1):
        panel, most = picture.add_subplot(rows, 2, place), max(worlds)
        if ratios:
            curves = {
                f"{world} ranks{', swept peers' * swept}": speedups(times, "Tutti", swept)
                for swept in (False, True)
                for world, times in worlds.items()
            }
            panel.axhline(1, color="grey", linewidth=0.8)
            panel.set(title=TITLES[case], ylabel="speed-up over the fastest peer")
        else:
            curves = {
                name + ", swept" * (swept and is_peer(name)): own
                for (name, swept), own in worlds[most].items()
            }
            panel.set(title=f"{TITLES[case]}, {most} ranks", ylabel="µs a call", yscale="log")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(lambda time, _: f"{time:g}" if f"{time:g}"[0] in "25" else "")
        for name, curve in curves.items():
            if curve:
                panel.plot(
                    list(curve),
                    list(curve.values()),
                    ".-",
                    color=colours.setdefault(name, f"C{len(colours)}"),
                    label=name,
                )
        sizes = sorted({size for curve in curves.values() for size in curve})
        ticks = sorted({*sizes[::2], *sizes[-1:]})
        panel.set(xlabel="tokens" if case in HIDDEN else "bytes a rank", xscale="log")
        panel.set_xticks(ticks, [label(case, size) for size in ticks])
        panel.set_xticks([], minor=True)
        panel.legend(frameon=False)
    picture.suptitle(title)
    picture.savefig(path, metadata={"Date": None, "Creator": None})


def write_times(results: list[Result], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["ranks_in", "case", "ranks", "contender", "shape", "bytes", "microseconds"])
        for (processes, case), worlds in grouped(results).items():
            for world, times in worlds.items():
                for (name, swept), sizes in times.items():
                    shape = ("swept" if swept else "own") if is_peer(name) else ""
                    head = ["processes" if processes else "one process", case, world, name, shape]
                    writer.writerows([*head, size, figure(time)] for size, time in sizes.items())


def write(results: list[Result], folder: Path) -> None:
    groups, hardware = grouped(results), "; ".join(sorted({result.hardware for result in results}))
    head = [f"{hardware}. The fastest peer's time over Tutti's:", "", *summary(groups)]
    lines = [*head, "", "Times are µs a call; a peer's are at its own shape, and then swept if they were."]
    for (processes, case), worlds in groups.items():
        lines += ["", f"### {TITLES[case]}{', a process a rank' * processes}", "", *table(case, worlds)]
    (folder / "report.md").write_text("\n".join(lines) + "\n")
    write_times(results, folder / "times.csv")
    if any(not processes for processes, _ in groups):
        plot(groups, hardware, folder / "speedup.svg", ratios=True)
        plot(groups, hardware, folder / "times.svg", ratios=False)
    print("\n".join([*head, "", f"The tables are in {folder / 'report.md'}."]))
