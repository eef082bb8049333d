from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

VERSION: str

_Path: TypeAlias = str | PathLike[str]
# An integer, a scalar's name, or an operator with two of these.
Size: TypeAlias = int | str | tuple[str, Size, Size]

class Error(RuntimeError): ...
class Unavailable(Error): ...
class UndecidedWarning(UserWarning): ...

class Aborter:
    def abort(self) -> None: ...

class Buffer:
    address: int

class Group:
    def __init__(
        self,
        device: tuple[str, int, Callable[[int], int] | None],
        place: tuple[bytes, int, int],
        options: tuple[float, int, int, bool],
        /,
    ) -> None: ...
    def allocate(self, bytes: int) -> Buffer: ...
    def adopt(self, bytes: int, addresses: list[int]) -> Buffer: ...
    def gather(self, task: str, text: str) -> list[str]: ...
    def aborter(self) -> Aborter: ...
    def show_printed(self) -> None: ...
    def check(self) -> None: ...

class Parameters:
    forms: list[list[str]]
    tensors: list[tuple[str, str, list[Size]]]
    scalars: list[tuple[str, bool]]

class Interpreter:
    parameters: Parameters
    def __init__(
        self,
        source: tuple[_Path, str | None, str | None],
        world: int,
        settings: dict[str, str],
        debug_indices: bool,
        /,
    ) -> None: ...
    def run(
        self, tensors: list[tuple[str, list[int], list[bytes]]], scalars: dict[str, Any]
    ) -> list[list[bytes]]: ...

class Kernel:
    content: str
    library_name: str | None
    parameters: Parameters
    def __init__(
        self,
        group: Group,
        source: tuple[_Path, str | None, str | None],
        settings: dict[str, str],
        tuning: _Path | None,
        tables: list[Path],
        aids: tuple[bool, bool, bool],
        /,
    ) -> None: ...
    def launch(
        self, tensors: tuple[Any, ...], scalars: dict[str, Any], prepared: bool = False, /
    ) -> bool: ...
    def variants(
        self, ptxas: _Path | None
    ) -> list[tuple[dict[str, str], dict[str, str], int, int, tuple[int, int, float] | None, str | None]]: ...
    def tune(
        self,
        settings: dict[str, str],
        ranges: tuple[str | None, list[tuple[str, str]], dict[str, int]],
        limits: tuple[float, int | None, bool, bool],
        output: _Path | None,
    ) -> tuple[list[tuple[int, float, dict[str, str]]], str | None]: ...

def unique_id() -> bytes: ...
def main(arguments: list[str]) -> int: ...
