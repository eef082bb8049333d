"""Helpers whose module gives other meanings to the names of `test_scopes.py`."""

SCALE = 10
N = 100


def twice(v):
    return v + v + 1000


def scaled(v):
    return v * SCALE


def calls_twice(v):
    return twice(v)


def plus_n(v):
    return v + N


def abs(v):
    return v + 7


def calls_abs(v):
    return abs(v)


def lacks_a_name(v):
    return v + ONLY_THERE  # noqa: F821
