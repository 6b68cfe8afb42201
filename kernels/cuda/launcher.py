"""Compiles, tunes and launches kernels, and accounts for their time, flops and bytes."""

import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from mgsetup.kernels.cuda.cache import cache_folder
from mgsetup.kernels.cuda.device import Device, Function
from mgsetup.kernels.cuda.sources import source_text
from mgsetup.kernels.cuda.tuner import Tuner
from mgsetup.kernels.records import Array, KernelUse

PRECISION_CODES = {"double": 0, "single": 1, "half": 2}
VALUES = (int, float, bytes)
WORTH_TUNING = 50e6
"""Bytes moved. Below this a launch is too short for its shape to matter."""


class Cost(NamedTuple):
    """The useful work of a launch, with each operand moved once."""

    flops: float
    bytes: float
    label: str = ""
    tensor_cores: bool = False


@dataclass(frozen=True)
class Shape:
    blocks: int
    threads: int
    constants: Mapping[str, int] = field(default_factory=dict)


def cover(count: int, threads: int = 128, **constants: int) -> Shape:
    """The shape that has at least `count` threads."""
    return Shape(-(-count // threads), threads, constants)


def _struct_code(value: float | bytes) -> str:
    if isinstance(value, bytes):
        return f"{len(value)}s"
    return "d" if isinstance(value, float) else "q"


@dataclass(frozen=True)
class _Replay:
    graph: Callable[[], None]
    arrays: object
    """The graph knows only their addresses."""

    def __call__(self) -> None:
        self.graph()


class Launcher:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.compile_seconds = 0.0
        self.tuner = Tuner(device, cache_folder() / "tuning")
        self._functions: dict[tuple[str, str], Function] = {}
        self._ready: dict[tuple[Any, ...], tuple[Function, Shape, struct.Struct]] = {}
        self._recording: dict[int, list[tuple[Callable[[], None], Sequence[Any]]]] = {}
        self._watched: list[tuple[str, Cost, Callable[[], float]]] | None = None

    def __call__(
        self,
        kernel: str,
        constants: Mapping[str, int],
        arguments: Sequence[Any],
        shapes: Shape | Callable[[], Sequence[Shape]],
        cost: Cost,
        size: int = 0,
        overwritten: Array | None = None,
    ) -> None:
        """Launches `kernel`, named `file` or `file.function`.

        `arguments` fill its struct: arrays and None as pointers, ints, floats as doubles, and
        bytes of a fixed length as they are.
        A function for `shapes` gives those to tune over, which may depend on `constants` and
        `size` alone. `overwritten` is an output that is also an input.
        """
        address = self.device.address
        values = [
            0 if value is None else value if isinstance(value, VALUES) else address(value)
            for value in arguments
        ]
        key = (kernel, size, *constants.values())
        if (ready := self._ready.get(key)) is None:
            candidates = [shapes] if isinstance(shapes, Shape) else list(shapes())
            candidates = candidates[: 1 if cost.bytes < WORTH_TUNING else None]
            ready = self._prepare(kernel, constants, values, candidates, overwritten)
            self._ready[key] = ready
        function, shape, layout = ready
        if isinstance(shapes, Shape):
            shape = shapes
        if shape.blocks == 0:
            return
        launch = partial(function, shape.blocks, shape.threads, layout.pack(*values))
        if self._recording and (recorded := self._recording.get(threading.get_ident())) is not None:
            recorded.append((launch, arguments))
        if self._watched is None:
            launch()
        else:
            self._watched.append((kernel, cost, self.device.stopwatch(launch)))

    def _prepare(
        self,
        kernel: str,
        constants: Mapping[str, int],
        values: list[Any],
        candidates: list[Shape],
        overwritten: Array | None,
    ) -> tuple[Function, Shape, struct.Struct]:
        # Earlier kernels must not run on the compiler's clock.
        self.device.synchronize()
        started = time.perf_counter()
        file, _, name = kernel.partition(".")
        layout = struct.Struct("".join(map(_struct_code, values)))
        texts = [source_text(file, {**constants, **shape.constants}) for shape in candidates]

        def compiled(text: str) -> Function:
            if (text, name) not in self._functions:
                self._functions[text, name] = self.device.compile(text, name or file)
            return self._functions[text, name]

        identity = f"{candidates}\n{texts[0]}"
        best = 0 if len(candidates) == 1 else self.tuner.remembered(identity, len(candidates))
        if best is None:
            with ThreadPoolExecutor() as pool:
                trials = [
                    partial(function, shape.blocks, shape.threads, layout.pack(*values))
                    for function, shape in zip(pool.map(compiled, texts), candidates, strict=True)
                ]
            best = self.tuner.choose(identity, trials, overwritten)
        function = compiled(texts[best])
        if threading.current_thread() is threading.main_thread():
            self.compile_seconds += time.perf_counter() - started
        return function, candidates[best], layout

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """See `Backend.replayable`. A profile keeps the launches apart, to time each."""
        recorded = self._recording[threading.get_ident()] = []
        try:
            work()
        finally:
            del self._recording[threading.get_ident()]
        if self._watched is not None:
            return work
        return _Replay(self.device.graph([launch for launch, _ in recorded]), recorded)

    @contextmanager
    def profile(self) -> Iterator[list[KernelUse]]:
        """Times every launch in the block. The list is filled on leaving, slowest kernel first."""
        uses: list[KernelUse] = []
        watched = self._watched = []
        try:
            yield uses
        finally:
            self._watched = None
        totals: dict[str, KernelUse] = {}
        for kernel, cost, seconds in watched:
            name = f"{kernel.rpartition('.')[2]} {cost.label}".strip()
            use = totals.setdefault(name, KernelUse(name, cost.tensor_cores))
            use.calls += 1
            use.seconds += seconds()
            use.flops += cost.flops
            use.bytes += cost.bytes
        uses += sorted(totals.values(), key=lambda use: -use.seconds)
