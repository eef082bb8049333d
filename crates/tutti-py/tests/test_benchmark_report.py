"""The arithmetic of the benchmark's report, which needs no GPU."""

import os
import subprocess
import sys
from pathlib import Path

LINE = (
    '{"hardware": "a GPU", "processes": true, "world": 2, "case": "ordinary", "bytes": %d, '
    '"contender": "%s", "swept": %s, "shape": "", "microseconds": %f}\n'
)


def test_each_size_counts_its_fastest_peer_and_its_latest_result(tmp_path):
    results = [(8192, "Tutti", "true", 9), (8192, "Tutti", "true", 2), (16384, "Tutti", "true", 4)]
    results += [(size, name, "false", time) for size, name, _, time in results]
    for size, peer, own, swept in [
        (8192, "A", 4, 3),
        (8192, "B", 6, 1),
        (16384, "A", 40, 32),
        (16384, "B", 32, 32),
    ]:
        results += [(size, peer, "false", own), (size, peer, "true", swept)]
    (tmp_path / "results.jsonl").write_text("".join(LINE % result for result in results))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3] / "xtask/benchmarks")}
    subprocess.run(
        [sys.executable, "-m", "peers", tmp_path, "--steps", "report"], env=environment, check=True
    )
    report = (tmp_path / "report.md").read_text()
    assert "| processes | 4.00 | 2.00 | 0.50 | 2 ranks, 8K |" in report
    assert (
        "| 2 | Tutti | 2.00 | 4.00 |\n|  | A | 4.00/3.00 | 40.0/32.0 |\n|  | B | 6.00/1.00 | 32.0 |" in report
    )
    rows = (tmp_path / "times.csv").read_text().splitlines()
    assert "processes,ordinary,2,A,swept,16384,32.0" in rows
    assert rows.count("processes,ordinary,2,Tutti,,8192,2.00") == 1
