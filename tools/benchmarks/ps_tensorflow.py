"""TensorFlow's side of `tools/compare ps`. It runs in an environment of its own.

    ps_tensorflow.py server PS_PORT WORKER_PORT
    ps_tensorflow.py worker PS_PORT WORKER_PORT FOLDER

The worker speaks the protocol that ps.py describes.
"""

import sys
from typing import Any

import tensorflow.compat.v1 as tf
from ps import BETA1, BETA2, DIM, EPSILON, LR, ROWS
from ps_worker import work


def lazy_adam(weights: Any, ids: Any, gradient: Any) -> Any:
    """The update of TensorFlow Addons' LazyAdam, for distinct ids."""
    first, second = (tf.Variable(tf.zeros(weights.shape)) for _ in range(2))
    step = tf.Variable(0.0, dtype=tf.float64).assign_add(1.0)
    rate = tf.cast(LR * tf.sqrt(1 - BETA2**step) / (1 - BETA1**step), tf.float32)
    m = BETA1 * tf.gather(first, ids) + (1 - BETA1) * gradient
    v = BETA2 * tf.gather(second, ids) + (1 - BETA2) * tf.square(gradient)
    return tf.group(
        tf.raw_ops.ResourceScatterUpdate(resource=first.handle, indices=ids, updates=m),
        tf.raw_ops.ResourceScatterUpdate(resource=second.handle, indices=ids, updates=v),
        tf.raw_ops.ResourceScatterSub(
            resource=weights.handle, indices=ids, updates=rate * m / (tf.sqrt(v) + EPSILON)
        ),
    )


def run_worker(target: str) -> None:
    with tf.device("/job:worker/task:0"):
        ids = tf.placeholder(tf.int64, [None])
        gradient = tf.placeholder(tf.float32, [None, DIM])
        # Only distinct ids travel, as with `embedding_lookup_sparse`.
        distinct, positions = tf.unique(ids)
        sums = tf.math.unsorted_segment_sum(gradient, positions, tf.size(distinct))
    with tf.device("/job:ps/task:0"):
        weights = tf.Variable(tf.zeros([ROWS, DIM]))
        gathered = tf.gather(weights, distinct)
        update = lazy_adam(weights, distinct, sums)
    with tf.device("/job:worker/task:0"):
        # The rows arrive in the worker's runtime, where a model would use them. Only the final
        # check pays for handing them on to Python.
        arrived = tf.gather(gathered, positions)
        corner = arrived[0, 0]

    session = tf.Session(target)
    session.run(tf.global_variables_initializer())
    work(
        session.make_callable(corner, [ids]),
        session.make_callable(update, [ids, gradient]),
        session.make_callable(arrived, [ids]),
    )


def main() -> None:
    role, ps_port, worker_port = sys.argv[1:4]
    tf.disable_eager_execution()
    cluster = {"ps": [f"127.0.0.1:{ps_port}"], "worker": [f"127.0.0.1:{worker_port}"]}
    server = tf.distribute.Server(cluster, job_name="ps" if role == "server" else "worker")
    if role == "server":
        sys.stdin.read()
    else:
        run_worker(server.target)


if __name__ == "__main__":
    main()
