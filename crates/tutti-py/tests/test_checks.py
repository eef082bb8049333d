"""What the compiler doubts, and what a kernel asserts, reaches Python."""

import warnings

import pytest
import torch
import tutti
from ranks import bundle, refused
from tutti.language import Const, In, InOut, M, N, Out, T, f32, i32, tile


@tutti.kernel
def by_data(ids: In[i32, N], x: InOut[T, N]):
    for t in tile(N):
        x[t] += x[N + ids[t] % 2]


@tutti.kernel
def last_column(x: In[f32, M, N], out: Out[f32, M]):
    for m in tile(M):
        out[m] = x[m, -1]


@tutti.kernel
def own_deny(out: Out[f32, 1], deny: Const = "nothing"):
    out[0] = 1 if deny == "undecided" else 2


@tutti.kernel
def pairs(x: In[f32, N], out: Out[f32, N], by: i32 = 1):
    assert N % 2 == 0, "the elements come in pairs"
    assert by > 0, "the factor is positive"
    for t in tile(N):
        out[t] = x[t] * by


def heard(*calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in calls:
            call()
    return caught


def test_what_is_undecided_is_a_warning_once_or_an_error(comm):
    ids, x = torch.zeros(4, dtype=torch.int32, device=comm.device), torch.ones(4, device=comm.device)
    kernel = comm.load(by_data)
    (warning,) = heard(lambda: kernel(ids, x), lambda: kernel(ids, x), lambda: kernel(ids, x.half()))
    assert warning.category is tutti.UndecidedWarning and warning.filename == __file__
    assert "x[t] += x[N + ids[t] % 2]" in str(warning.message) and x.tolist() == [1] * 4
    denying = comm.load(by_data, deny="undecided")
    for call in [lambda: denying(ids, x)] * 2 + [lambda: denying.tune("1k", T=torch.float32)]:
        with refused("error[undecided]"):
            call()


def test_tuning_warns_too(comm):
    kernel = comm.load(by_data, threads=32, block=256)
    caught = heard(*[lambda: kernel.tune("1k", T=torch.float32, budget=1)] * 2)
    assert [warning.category for warning in caught] == [tutti.UndecidedWarning]


def test_a_doubtful_source_is_a_warning_that_is_not_denied(comm):
    with pytest.warns(UserWarning, match="N - 1") as caught:
        assert comm.load(last_column, deny="undecided")(torch.ones(1, 2, device=comm.device)).tolist() == [0]
    assert [warning.category for warning in caught] == [UserWarning]


def test_deny_can_be_a_kernels_own_setting(comm, tmp_path):
    assert [comm.load(own_deny, deny=value)().item() for value in ("undecided", "other")] == [1, 2]
    with refused("`deny`"):
        comm.load(pairs, deny="undecidable")(torch.ones(2, device=comm.device))
    folder = bundle("all_reduce", comm.device.type, 1, tmp_path / "bundle")
    with refused("give `--deny undecided` to `tutti compile`"):
        comm.load(folder, deny="undecided")


def test_an_assertion_refuses_a_call(comm):
    kernel, x = comm.load(pairs), torch.ones(4, device=comm.device)
    out = torch.zeros_like(x)
    for _ in range(2):
        for _ in range(2):
            with refused("N=3: the elements come in pairs"):
                kernel(x[:3], out[:3])
        assert kernel(x, by=2).tolist() == [2] * 4
        with refused("by=0: the factor is positive"):
            kernel(x, out, by=0)
    assert out.tolist() == [0] * 4 and out._version == 0
