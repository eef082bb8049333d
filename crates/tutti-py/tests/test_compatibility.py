"""Each release's Python client against today's package, and a table from a later release."""

import hashlib
import importlib
import json
import sys
from pathlib import Path

import pytest
import torch
import tutti
from ranks import distributed

RELEASES = sorted(
    path for path in (Path(__file__).parents[2] / "tutti/tests/releases").iterdir() if path.is_dir()
)


def client(rank, world, release, folder):
    sys.path.insert(0, str(release))
    importlib.import_module("client").main(rank, world, folder)
    return "done"


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_the_client_of(release, tmp_path):
    assert distributed(2, client, release, tmp_path) == ["done", "done"]


def later_table(rank, world, path):
    total = tutti.Communicator(device="cpu").load("all_reduce", tuning=path)
    with pytest.warns(match="the tuning table has `depth=3`, which is ignored"):
        return total(torch.ones(2)).tolist()


def test_a_later_releases_choice_is_named(tmp_path):
    table = json.loads((RELEASES[0] / "table.json").read_text())
    entry = table["entries"][0] | {"compiler": "7.0.0"}
    choices = entry["points"][0]["choices"] | {"depth": "3"}
    entry["points"] = [{"bytes": 8, "choices": choices, "microseconds": 1.5, "families": {}, "settled": True}]
    table = {"format": table["format"], "version": 1, "entries": [entry]}
    checksum = hashlib.sha256(json.dumps(table, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    (tmp_path / "table.json").write_text(json.dumps(table | {"checksum": checksum}))
    assert distributed(2, later_table, tmp_path / "table.json") == [[2, 2], [2, 2]]
