"""The tutorial's files and commands, as they stand in the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch


def test_the_tutorial(tmp_path):
    page = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
    for name, text in re.findall(r"this as `(\S+)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    programs = 'tutti() { "$0" -m tutti "$@"; }\ntorchrun() { "$0" -m torch.distributed.run "$@"; }\n'
    # The bundle has no code for other GPUs than Hopper and later.
    runs_here = (
        torch.cuda.device_count() and not torch.version.hip and torch.cuda.get_device_capability() >= (9, 0)
    )
    hidden = {} if runs_here else {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    environment = os.environ | hidden | {"GLOO_SOCKET_IFNAME": "lo"}
    shell = ["sh", "-ec", programs + commands, sys.executable]
    done = subprocess.run(shell, cwd=tmp_path, env=environment, check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "torchrun" in commands and "matches the interpreter" in done.stdout
