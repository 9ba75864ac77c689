"""Serves a table of 10 M generated rows while 1% of them change at a time, and then exports it.

One client pulls 1,000 random ids at a time, 200 times a second. A lookup that is held up also
counts against those behind it: their time counts from when they were due.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from processes import Process, free_ports, reply, scratch_folder, script
from sizes import sized

import shardline

ROWS, DIM, CHANGED = sized(10_000_000, 1_000_000), 64, 100_000
# Enough for the changes to be moved into the bases twice.
SWITCHES = sized(12, 2)
IDS_PER_LOOKUP, LOOKUPS_PER_SECOND = 1000, 200
# Around each save, the client measures for this long before it and for as long after it.
SECONDS = 2


def look_up(address: str) -> None:
    """For each line of input, answers with its failures, and each lookup's end, time and step."""
    served, random = shardline.connect(address, timeout=120), np.random.default_rng(1)
    reply()
    for _ in sys.stdin:
        failures, numbers, start = 0, [], time.monotonic()
        for due in start + np.arange(SECONDS * LOOKUPS_PER_SECOND) / LOOKUPS_PER_SECOND:
            ids = random.integers(ROWS, size=IDS_PER_LOOKUP)
            late = time.monotonic() > due
            time.sleep(max(0, due - time.monotonic()))
            begun = due if late else time.monotonic()
            try:
                (version,) = served.lookup({"t": ids}).versions
                numbers += [
                    time.monotonic(),
                    time.monotonic() - begun,
                    version.step if version else 0,
                ]
            except shardline.JobError:
                failures += 1
        reply(failures, *numbers)


def memory(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def export(program: Path, folder: Path) -> dict[str, float]:
    """From a small process, as a child's peak begins at its parent's size."""
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, str(program), "export", str(folder)]
    start = time.monotonic()
    output = subprocess.check_output([*command, f"--output={folder}/all.safetensors"], timeout=900)
    return {
        "export_peak_mb": int(output.split()[-1]) / 1024,
        "export_seconds": time.monotonic() - start,
    }


def serve_while_training(stack: ExitStack, program: Path, folder: Path) -> dict[str, float]:
    worker, random = stack.enter_context(shardline.init()), np.random.default_rng(0)
    table = worker.open_table("t", DIM, shardline.optim.Adagrad(0.1))
    gradients = random.standard_normal((CHANGED, DIM), np.float32)
    for ids in np.arange(ROWS).reshape(-1, CHANGED):
        table.push(ids, gradients)
    worker.save(folder)

    address = f"127.0.0.1:{free_ports(1)[0]}"
    server = Process(stack, [program, "serve", folder, f"--port={address.split(':')[1]}"])
    client = Process(stack, [*script("serve"), "client", address])
    client.answer()
    os.sync()
    failures, usual, switching, following, delays = 0.0, [], [], [], []
    for _ in range(SWITCHES):
        table.push(random.choice(ROWS, CHANGED, replace=False), gradients)
        before = client.ask("")
        worker.save(folder, increments=SWITCHES)
        saved = time.monotonic()
        after = client.ask("")
        failures += before[0] + after[0]
        usual += before[2::3]
        ends, seconds, steps = np.reshape(after[1:], (-1, 3)).T
        if steps[-1] != worker.step:
            sys.exit(f"an increment was not served within {SECONDS} s")
        delays.append(ends[steps == worker.step][0] - saved)
        # Until a tenth of a second after the first answer from the new checkpoint.
        switching += seconds[ends < saved + delays[-1] + 0.1].tolist()
        following += seconds.tolist()

    ids = random.integers(2 * ROWS, size=100_000)
    np.testing.assert_array_equal(shardline.connect(address).table("t").pull(ids), table.pull(ids))
    usual_p99 = np.percentile(usual, 99)
    return {
        "peak_memory_ratio": memory(server.popen.pid, "VmHWM") / (ROWS * DIM * 4),
        "longest_delay_seconds": max(delays),
        "failed_lookups": failures,
        "usual_median_ms": 1e3 * float(np.median(usual)),
        "usual_p99_ms": 1e3 * float(usual_p99),
        "switch_p99_ratio": float(np.percentile(switching, 99) / usual_p99),
        "after_save_p99_ratio": float(np.percentile(following, 99) / usual_p99),
    }


def main(program: Path) -> None:
    with ExitStack() as files:
        folder = scratch_folder(files)
        with ExitStack() as processes:
            figures = serve_while_training(processes, program, folder)
        figures |= export(program, folder)
    rounded = {name: round(value, 3) for name, value in figures.items()}
    print(json.dumps({"name": "serve", "data": "generated"} | rounded))


if __name__ == "__main__":
    if sys.argv[1] == "client":
        look_up(sys.argv[2])
    else:
        main(Path(sys.argv[1]))
