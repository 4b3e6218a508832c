"""The published benchmarks."""

from typing import NamedTuple


class Benchmark(NamedTuple):
    name: str
    fingerprint: str


BENCHMARKS: list[Benchmark] = []
