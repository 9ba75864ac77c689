"""Both ends of Paddle's side of ps.py, by their role variables. It has an environment of its own.

Paddle's fleet turns a model into a pserver's tables and a trainer's program. Of that program only
the operators that pull and push are timed.

It can wait for a push only by polling ten times a second. So it waits in the first round, whose
rows are checked. In the timed ones it queues pushes and may merge them, as it is meant to.
"""

import itertools
import os
from typing import Any

import numpy as np
import paddle
from paddle.distributed import fleet
from ps import DIM, LR, ROWS, STEPS_PER_ROUND
from ps_worker import Array, work

# All at once would be too large for a message.
FILL_ROWS = 50_000


def only(*operators: str) -> Any:
    program = paddle.static.default_main_program().clone()
    block = program.global_block()
    for index in reversed(range(len(block.ops))):
        if block.ops[index].type not in operators:
            block._remove_op(index)
    return program


def main() -> None:
    # Its trainers insist on a port too, and do not use it.
    os.environ.setdefault("PADDLE_PORT", "0")
    paddle.enable_static()
    fleet.init()
    zeros = paddle.ParamAttr(name="table", initializer=paddle.nn.initializer.Uniform(0, 0))
    rows = paddle.static.nn.sparse_embedding(
        paddle.static.data("ids", [-1, 1], "int64"), [ROWS, DIM], param_attr=zeros
    )
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    optimizer = fleet.distributed_optimizer(paddle.optimizer.Adam(LR, lazy_mode=True), strategy)
    optimizer.minimize(paddle.static.nn.fc(rows, 1).sum())
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    pulling = only("distributed_lookup_table")
    # The constants are the counts of views and clicks that a push carries.
    pushing = only("fill_constant", "distributed_push_sparse")
    flush = fleet.fleet._runtime_handle._worker.client_flush
    pushes = itertools.count()

    def pull(ids: Array, *fetched: Any) -> Any:
        return executor.run(pulling, {"ids": ids[:, None]}, fetched, use_program_cache=True)

    def send(ids: Array, gradients: Array) -> None:
        feed = {"ids": ids[:, None], f"{rows.name}@GRAD": gradients}
        executor.run(pushing, feed, use_program_cache=True)

    def send_checked(ids: Array, gradients: Array) -> None:
        """Undoes what sets Paddle apart: a step for each repeat, times the batch's size."""
        distinct, places = np.unique(ids, return_inverse=True)
        sums = np.zeros((len(distinct), DIM), np.float32)
        np.add.at(sums, places, gradients)
        send(distinct, sums / len(distinct))
        flush()

    def push(ids: Array, gradients: Array) -> None:
        if next(pushes) > STEPS_PER_ROUND:
            return send(ids, gradients)
        for i in range(0, len(ids), FILL_ROWS):
            send_checked(ids[i : i + FILL_ROWS], gradients[i : i + FILL_ROWS])

    # A pull makes a row's first float, and a push the others.
    for ids in np.arange(ROWS).reshape(-1, FILL_ROWS):
        pull(ids)
        send_checked(ids, np.zeros((len(ids), DIM), np.float32))
    work(pull, push, lambda ids: pull(ids, rows.name)[0], flush)


if __name__ == "__main__":
    main()
