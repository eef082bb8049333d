"""Each function of a kernel sees the names that Python would give it."""

import enum
import functools
import math
from math import sqrt as root

import elsewhere
import numpy
import pytest
import torch
import tutti
import tutti.language as tl
from conftest import alone
from elsewhere import calls_abs, calls_twice, lacks_a_name, plus_n, scaled
from elsewhere import twice as floor
from ranks import refused
from tutti.language import In, N, Out, T, f32, tile
from tutti.language import maximum as minimum

SCALE, ONLY_THERE, PARTS = 2, 1, 4
inf = 50.0
# A script's own variables, which must not hide the language's.
rank, world, mean, ceil = 5, 6, None, torch.ones(1)


def twice(v):
    return v + v


def times(SCALE):
    def helper(v):
        return v * SCALE

    return helper


def with_default(v, SCALE=SCALE, shift=PARTS - 1):
    return v * SCALE + shift


def results(function, *values, **scalars):
    return alone("cpu").load(tutti.kernel(function))(torch.tensor(values), **scalars).tolist()


def test_modules_keep_their_own_constants_and_helpers():
    def function(x: In[f32, N], out: Out[f32, 4, N]):
        for t in tile(N):
            out[0, t] = scaled(x[t]) + SCALE
            out[1, t] = twice(x[t]) + calls_twice(x[t])
            out[2, t] = plus_n(x[t])
            out[3, t] = abs(x[t]) * calls_abs(x[t])

    assert results(function, -1.0) == [[-8], [996], [99], [6]]


def test_closures_of_one_function_differ():
    helper, other = times(3), times(5)

    def function(x: In[f32, N], out: Out[f32, N]):
        for t in tile(N):
            out[t] = helper(x[t]) + 10 * other(x[t]) + 100 * SCALE + sum(SCALE for SCALE in (1000, 2000))

    assert results(function, 1.0) == [3253]


def test_aliases_mean_what_they_name():
    def function(x: In[f32, N], out: Out[f32, 4, N]):
        for t in tile(N):
            out[0, t] = floor(x[t])
            out[1, t] = minimum(x[t], 9)
            out[2, t] = root(x[t])
            out[3, t] = inf

    assert results(function, 4.0) == [[1008], [9], [2], [50]]


def test_attributes_and_other_constants():
    class Settings:
        steps = (twice, elsewhere.twice)
        gain, level = numpy.float32(0.5), enum.IntEnum("Level", ["LOW", "HIGH"]).HIGH

    def function(x: tl.In[f32, N], out: Out[torch.float32, 3, N]):
        for t in tl.tile(N):
            out[0, t] = elsewhere.scaled(x[t]) + elsewhere.SCALE + SCALE
            out[1, t] = sum(step(x[t]) for step in Settings.steps) * Settings.gain
            out[2, t] = (x[t] * math.pi).to(torch.int32) + Settings.level

    assert results(function, 1.0) == [[22], [502], [5]]


def test_defaults_and_annotations_are_those_of_the_definition():
    def make(PARTS, SCALE):
        def function(x: In[f32, N], out: Out[f32, N // PARTS], by: f32 = SCALE):
            for t in tile(out.shape[0]):
                out[t] = with_default(x[t]) * by

        return function

    assert results(make(2, 100), 1.0, 2.0, 3.0, 4.0) == [500, 700]


def test_a_scripts_variables_leave_the_language_alone():
    def function(x: In[f32, N], out: Out[f32, N]):
        for t in tile(N):
            out[t] = ceil(x[t]) + mean(tl.full([2], 10 * world + rank, f32))

    assert results(function, 0.5) == [11]


def test_a_name_is_not_borrowed_from_another_function():
    def unknown(x: In[f32, N], out: Out[f32, N]):
        for t in tile(N):
            out[t] = lacks_a_name(x[t]) + ONLY_THERE

    def unassigned(x: In[f32, N], out: Out[f32, N]):
        SCALE = SCALE + 1  # noqa: F823
        for t in tile(N):
            out[t] = scaled(x[t]) + SCALE

    for function, name in [(unknown, "`ONLY_THERE`"), (unassigned, "`SCALE`")]:
        with refused(name):
            results(function, 1.0)


@pytest.mark.parametrize("exp", [lambda v: v, functools.partial(twice)])
def test_a_helper_without_a_definition_is_refused(exp):
    def function(x: In[f32, N], out: Out[f32, N]):
        for t in tile(N):
            out[t] = exp(x[t])

    with refused("`exp` must be written with `def`"):
        tutti.kernel(function)


def test_a_decorator_that_is_left_out_is_named():
    @functools.cache
    def helper(v):
        return v * SCALE

    def function(x: In[f32, N], out: Out[f32, N]):
        for t in tile(N):
            out[t] = helper(x[t])

    with pytest.warns(UserWarning, match="`helper` is compiled without its decorators"):
        assert results(function, 1.0) == [2]


def test_names_that_do_not_clash_keep_the_text_that_tables_know():
    def function(x: In[T, N], out: Out[T, N // PARTS], by: f32 = 2 * ONLY_THERE):
        for t in tile(N // PARTS):
            out[t] = twice(x[t]) * by * SCALE

    assert [line for line in tutti.kernel(function).text.splitlines() if line] == [
        "def twice(v):",
        "    return v + v",
        "@kernel",
        "def function(x: In[T, N], out: Out[T, N // PARTS], by: f32 = 2 * ONLY_THERE):",
        "    for t in tile(N // PARTS):",
        "        out[t] = twice(x[t]) * by * SCALE",
        "ONLY_THERE = 1",
        "PARTS = 4",
        "SCALE = 2",
    ]
