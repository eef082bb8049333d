"""Each release's Python client, against today's package."""

import importlib
import sys
from pathlib import Path

import pytest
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
