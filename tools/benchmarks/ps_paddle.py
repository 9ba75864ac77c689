"""Both ends of Paddle's side of ps.py, by their role variables. It has an environment of its own.

Paddle's fleet turns a model into a pserver's tables and a trainer's program. Of that program only
the operators that pull and push are timed.

It can wait for a push only by polling ten times a second. So it waits in the first round, whose
rows are checked. In the timed ones it queues pushes and may merge them, as it is meant to.
"""

import itertools
import os
from typing import Any

import paddle
from paddle.distributed import fleet
from ps import BATCH, DIM, LR, ROWS, STEPS_PER_ROUND
from ps_worker import Array, work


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

    def push(ids: Array, gradients: Array) -> None:
        checked = next(pushes) <= STEPS_PER_ROUND
        # The first would be too large for one message.
        for i in range(0, len(ids), BATCH):
            feed = {"ids": ids[i : i + BATCH, None], f"{rows.name}@GRAD": gradients[i : i + BATCH]}
            executor.run(pushing, feed, use_program_cache=True)
        if checked:
            flush()

    work(pull, push, lambda ids: pull(ids, rows.name)[0], flush)


if __name__ == "__main__":
    main()
