"""Runs `shardline train`, and reads what it measured."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from processes import TIMEOUT_SECONDS

PEERS_SETTINGS = {"LD_PRELOAD", "THP_MEM_ALLOC_ENABLE"}


def shardline(program: str, folder: Path, *arguments: object) -> dict[str, Any]:
    run = subprocess.run(
        [program, *map(str, arguments), "--json"],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in PEERS_SETTINGS},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if run.returncode != 0:
        sys.exit(run.stderr)
    return dict(json.loads(run.stdout.splitlines()[-1]))


class Training:
    """Its checkpoint stays in `folder` until the next one's."""

    def __init__(self, program: str, folder: Path, *arguments: object) -> None:
        self.folder = folder / "training"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        flags = "--steps_per_metric=1", "--metrics_dir=."
        self.result = shardline(program, self.folder, "train", *arguments, *flags)
        lines = (self.folder / "trainer-0/metrics.jsonl").read_text().splitlines()
        steps = [record for record in map(json.loads, lines) if record["kind"] == "train"]
        if steps[-1]["skipped_steps"] > 0:
            sys.exit("a step's gradients were not finite")
        self.losses: list[float] = [step["loss"] for step in steps]
        # Of each step, with its wait for data.
        self.seconds: list[float] = [
            sum(step[f"{part}_seconds"] for part in ("data", "compute", "network"))
            for step in steps
        ]
