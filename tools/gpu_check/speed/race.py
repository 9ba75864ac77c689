"""Times our side of a comparison, and then each peer's."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import torch
from our_training import Training
from timing import DEVICE, seconds_of
from torch import Tensor

from gpu_check.lab import Figures, require
from gpu_check.speed import traces

ON_GPU = DEVICE == "cuda"
WARM_UP = 3 if ON_GPU else 1
# Between these, a side is repeated until it has taken a second.
LEAST_RUNS, MOST_RUNS = (5, 200) if ON_GPU else (2, 5)
OUR_STEPS = 10 if ON_GPU else 2
PROFILED = 2
TOLERANCE = 1e-3

Work: TypeAlias = Callable[[], Any]
# It sets a side up, which is not timed.
Side: TypeAlias = Callable[[], Work]


torch.set_default_device(DEVICE)


def times(seconds: list[float]) -> dict[str, Any]:
    figures = {"ms": statistics.median(seconds), "least_ms": min(seconds), "most_ms": max(seconds)}
    return {name: round(1000 * each, 4) for name, each in figures.items()} | {"runs": len(seconds)}


def counts(trace: Path) -> dict[str, Any]:
    found = traces.count(trace, PROFILED)
    # Where CUPTI does not work, the profiler has nothing of the GPU's. That is not a count of 0.
    return found if found["launches"] else {"operators": found["operators"]}


@contextmanager
def default_device(device: str | None) -> Iterator[None]:
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(DEVICE)


# A default device would send each of PyTorch's calls through Python, and peers make the most calls.
@default_device(None)
def measure(work: Work) -> dict[str, Any]:
    for _ in range(WARM_UP):
        seconds_of(work)
    seconds: list[float] = []
    while len(seconds) < LEAST_RUNS or (sum(seconds) < 1 and len(seconds) < MOST_RUNS):
        seconds.append(seconds_of(work))
    if not ON_GPU:
        # A tensor that is made without naming its device fails here, as it would beside a GPU's.
        with default_device("meta"):
            work()
    return times(seconds)


@default_device(None)
def profile(work: Work) -> dict[str, Any]:
    with torch.profiler.profile() as profiler, torch.profiler.record_function(traces.MEASURED):
        for _ in range(PROFILED):
            work()
    profiler.export_chrome_trace("trace.json")
    return counts(Path("trace.json"))


def measure_training(*flags: object) -> tuple[dict[str, Any], Training]:
    """Steps of `shardline train` in one process, with their waits for data."""
    steps = [f"--steps={WARM_UP + OUR_STEPS + PROFILED}", f"--profile_steps={PROFILED}"]
    run = Training("shardline", Path.cwd(), *flags, *steps, f"--device={DEVICE}")
    trace = run.folder / "trainer-0/trace.json"
    return times(run.seconds[WARM_UP:-PROFILED]) | counts(trace), run


def difference(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """The largest, as a share of the largest value. It is 1 if any shape or integer differs."""
    errors = [0.0]
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape or not (a.is_floating_point() or torch.equal(a.long(), b.long())):
            return 1.0
        if a.is_floating_point():
            errors.append(((a - b).abs().max() / b.abs().max()).nan_to_num(1).item())
    return max(errors)


def race(
    ours: Work | dict[str, Any],
    peers: Mapping[str, Side],
    error_of: Callable[[Work], float] | None,
    tolerance: float = TOLERANCE,
) -> Figures:
    """`ours` is our work, or its figures if it has run in another process.

    `error_of` runs a peer's new work, and tells how far its results are from ours. It is None
    where the sides draw different numbers. `ratio` is the fastest peer's time over ours.
    """
    works = {"ours": ours} if callable(ours) else {}
    figures = {"ours": measure(ours) if callable(ours) else ours}
    yield figures | {"ours_ms": figures["ours"]["ms"]}
    for name, side in peers.items():
        works[name] = side()
        error = {"error": error_of(works[name])} if error_of else {}
        figures[name] = measure(works[name]) | error
        fastest = min(figures.keys() - {"ours"}, key=lambda each: figures[each]["ms"])
        ratio = figures[fastest]["ms"] / figures["ours"]["ms"]
        yield figures | {"fastest_peer": fastest, "ratio": ratio}
    # Only now, as the profiler leaves every later launch slower.
    for name, work in works.items():
        yield {name: figures[name] | profile(work)}
    for name, each in figures.items():
        require(each.get("error", 0) <= tolerance, f"{name} is {each.get('error')} away from ours")


def race_to_same(ours: Work, peers: Mapping[str, Side], tolerance: float = TOLERANCE) -> Figures:
    """For sides whose work returns the same list of tensors."""
    return race(ours, peers, lambda work: difference(ours(), work()), tolerance)
