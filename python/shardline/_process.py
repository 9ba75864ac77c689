"""How a Python process enters its job, and leaves it."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping

from shardline import _core
from shardline._bystander import Bystander
from shardline._errors import JobError
from shardline._worker import Worker

_current: Worker | None = None
_joined_in: int | None = None


def init(*, pserver: Mapping[str, object] | None = None) -> Worker:
    """Joins the job that the role variables describe. With none, the process trains alone.

    A process whose role is PSERVER serves here until the trainers have finished, and then exits.
    `pserver` has the flags of `shardline pserver` for it, as in `{"durability": "log"}`.

    The worker closes when Python exits. An uncaught exception or an exit code other than 0 then
    ends the job for all.
    """
    global _current, _joined_in
    # Set while `spawn` or `forkserver` imports the program again for a new process.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        return Bystander()
    if _joined_in not in (None, os.getpid()):
        raise JobError("init() cannot be called after a fork of a process that has called it")
    if _current is not None and not _current.closed:
        raise ValueError("this process has a worker already; close it first")
    if _core.is_pserver() and threading.current_thread() is threading.main_thread():
        # Python's handler could not run before the job was over.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if _core.serve_if_pserver([f"--{name}={value}" for name, value in (pserver or {}).items()]):
        sys.exit(0)
    _joined_in = os.getpid()
    _current = Worker(_core.Worker(_port_of_own_group(), _command()))
    return _current


def _command() -> list[bytes]:
    """The program and its arguments, whatever its path and the interpreter's options."""
    program, *arguments = sys.argv or [""]
    if program == "-c":
        program = sys.orig_argv[max(0, len(sys.orig_argv) - len(sys.argv))]
    else:
        program = os.path.basename(program)
    return [os.fsencode(str(word)) for word in (program, *arguments)]


def _port_of_own_group() -> int:
    """That of the store of the program's torch.distributed group, or 0 if it has none."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return 0
    store = distributed.group.WORLD.get_group_store()
    while isinstance(store, distributed.PrefixStore):
        store = store.underlying_store
    return int(getattr(store, "port", 0))


@atexit.register
def _leave() -> None:
    # An interactive session has survived its last exception.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    # A process that `multiprocessing` has forked calls the handlers itself, with its exit code at
    # hand, and then ends without C's exit.
    caller = sys._getframe().f_back
    if caller is not None and error is None:
        error = SystemExit(caller.f_locals.get("code"))
    try:
        if _current is not None and not _current.closed:
            if error is None:
                _current._native.close_at_exit()
            else:
                _current.close(error)
    except Exception as failure:
        # Python would pass over it and report success, although updates may have been lost.
        sys.stdout.flush()
        print(f"shardline: error: {failure}", file=sys.stderr, flush=True)
        os._exit(1)
    finally:
        _core.set_logging(False)


_core.set_logging(True)
