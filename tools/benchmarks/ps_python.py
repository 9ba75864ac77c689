"""A worker of ps.py that uses Shardline's Python package."""

from ps import DIM, LR
from ps_worker import work

import shardline

if __name__ == "__main__":
    table = shardline.init().open_table("rows", DIM, shardline.optim.Adam(lr=LR), init_range=0)
    work(table.pull, table.push, table.pull)
