"""Names for the annotations of a function under `@tutti.kernel`, which Python evaluates.

They stand for nothing: the compiler reads the function's text. Any name can be imported from here,
so `from tutti.language import In, Out, T, N, tile` also satisfies a linter.
"""

from typing import Any


class _Name:
    """A word of the language, or an expression over such words, which keeps its operands."""

    def __init__(self, word: str = "", *operands: object) -> None:
        self.word, self.operands = word, operands

    def __getitem__(self, other: object) -> "_Name":
        return _Name("", self, other)

    def __radd__(self, other: object) -> "_Name":
        return _Name("", other, self)

    __add__ = __sub__ = __mul__ = __floordiv__ = __getitem__
    __rsub__ = __rmul__ = __rfloordiv__ = __radd__


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Name(name)
