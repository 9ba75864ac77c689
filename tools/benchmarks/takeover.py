"""`tools/compare takeover`: how long a trainer waits while a pserver with replicas is replaced.

    takeover.py PROGRAMS

One of two pservers is killed, and another is started at once, empty and at another port.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from processes import Command, Process, free_ports, pserver_job
from sizes import sized

import shardline

ROWS_EACH, DIM, BATCH = sized(10_000_000, 100_000), 16, 16_384
ROUNDS = 3


def main() -> None:
    server: Command = [Path(sys.argv[1], "shardline-pserver"), "--replicas=2"]
    *roles, own = pserver_job(2, 1)
    endpoints = own["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")
    os.environ |= own | {"SHARDLINE_SHARED_MEMORY": "0", "SHARDLINE_RESTART_TIMEOUT": "300"}
    random = np.random.default_rng(0)
    gradients = random.standard_normal((BATCH, DIM), np.float32)
    pauses = []
    with ExitStack() as stack:
        servers = [Process(stack, server, role) for role in roles]
        worker = shardline.init()
        table = worker.open_table("rows", DIM, shardline.optim.Adam(lr=0.01))
        for first in range(0, 2 * ROWS_EACH, BATCH):
            table.push(np.arange(first, first + BATCH), gradients)
        for restarts in range(1, ROUNDS + 1):
            index = restarts % 2
            ids = random.integers(2 * ROWS_EACH, size=BATCH)
            before = table.pull(ids)
            (port,) = free_ports(1)
            endpoints[index] = f"127.0.0.1:{port}"
            place = {"PADDLE_PORT": port, "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints)}
            servers[index].popen.kill()
            servers[index].popen.wait()
            began = time.monotonic()
            servers[index] = Process(
                stack, server, roles[index] | place | {"SHARDLINE_RESTARTS": str(restarts)}
            )
            after = table.pull(ids)
            table.push(ids, gradients)
            pauses.append(round(time.monotonic() - began, 2))
            if not np.array_equal(before, after):
                sys.exit("the rows have changed")
        memory = {field: round(servers[index].status(field) / 1024) for field in ("VmHWM", "VmRSS")}
        worker.close()
    result = {"pause_seconds": pauses, "peak_mb": memory["VmHWM"], "resident_mb": memory["VmRSS"]}
    print(json.dumps({"name": "takeover", "rows": ROWS_EACH, "dim": DIM} | result))


if __name__ == "__main__":
    main()
