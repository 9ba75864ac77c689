"""`tools/compare click`: a training step of a click model, against FBGEMM and TorchRec.

    clicks.py PROGRAMS

click_sides.py has the trainers. Each has one thread, gives an empty answer when it is ready,
and then takes these requests:

    FIRST END   take those steps, and answer with their seconds
    predict     answer with the logits of the first batch
"""

import json
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from processes import Process, free_ports, pserver_job, script
from sizes import sized

ROUNDS, STEPS = sized(12, 2), 20
TOLERANCE = 1e-3
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def start(stack: ExitStack, side: str, programs: Path, servers: int, ranks: int) -> list[Process]:
    if servers:
        roles = pserver_job(servers, ranks)
    elif ranks > 1:
        job = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_ports(1)[0],
            "WORLD_SIZE": str(ranks),
        }
        roles = [job | {"RANK": str(rank), "LOCAL_WORLD_SIZE": str(ranks)} for rank in range(ranks)]
    else:
        roles = [{}]
    for role in roles[:servers]:
        Process(stack, [programs / "shardline-pserver"], role | ONE_THREAD | {"LD_PRELOAD": ""})
    return [
        Process(stack, [*script("click_sides"), side], role | ONE_THREAD)
        for role in roles[servers:]
    ]


def ask(ranks: list[Process], request: str) -> list[float]:
    for rank in ranks:
        rank.tell(request)
    return [number for rank in ranks for number in rank.answer()]


def compare(programs: Path, peer: str, ranks: int, servers: dict[str, int]) -> list[dict[str, Any]]:
    """`servers` has the number of pservers for each of our cases."""
    with ExitStack() as stack:
        sides = {peer: start(stack, peer, programs, 0, ranks)}
        sides |= {
            case: start(stack, "ours", programs, count, ranks) for case, count in servers.items()
        }
        for process in (each for side in sides.values() for each in side):
            process.answer()
        # This round warms up. Later on, rounding would have taken the sides apart.
        logits = {}
        for name, side in sides.items():
            ask(side, f"0 {STEPS}")
            logits[name] = np.array(ask(side, "predict"))
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        for first in range(STEPS, (ROUNDS + 1) * STEPS, STEPS):
            for name, side in sides.items():
                seconds[name].append(max(ask(side, f"{first} {first + STEPS}")) / STEPS)
    ms = {name: round(1000 * statistics.median(own), 2) for name, own in seconds.items()}
    cases = []
    for case in servers:
        error = float(np.abs(logits[case] - logits[peer]).max() / np.abs(logits[peer]).max())
        if not error <= TOLERANCE:
            sys.exit(f"{case}: our logits differ from {peer}'s by {error:.3g}")
        times = {"ours_ms": ms[case], "peer_ms": ms[peer], "ratio": round(ms[peer] / ms[case], 2)}
        cases.append({"case": case, "peer": peer, "error": float(f"{error:.2g}")} | times)
    return cases


def main() -> None:
    programs = Path(sys.argv[1])
    print("training a click model on generated ids (two minutes)", file=sys.stderr)
    cases = compare(programs, "fbgemm", 1, {"one_process": 0, "pserver": 1})
    cases += compare(programs, "torchrec", 2, {"two_ranks": 2})
    ratios = {f"{each['case']}_ratio": each["ratio"] for each in cases}
    print(json.dumps({"name": "click", "cases": cases, **ratios, "ratio": min(ratios.values())}))


if __name__ == "__main__":
    main()
