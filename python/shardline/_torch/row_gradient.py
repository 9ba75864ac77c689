"""The gradient of an embedding's rows, and the parameter through which PyTorch sees it."""

import sys
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

Rows = tuple[Tensor, Tensor]


class RowGradient:
    """That of one table. Ids are int64 vectors on the host, and rows are on their device."""

    def __init__(self, before_reading: Callable[[], None]) -> None:
        self.anchors: list[Anchor] = []
        # While an optimizer of PyTorch's steps, which could do nothing with the rows.
        self.hidden = False
        self._users: set[str] = set()
        self._before_reading = before_reading
        self._parts: list[Rows] = []
        # Whether the program has been given the first part, and whether that may repeat an id.
        self._shown = self._repeats = False
        # By backward pass. A pass that only returns its gradients leaves these behind.
        self._arriving: dict[int, list[Rows]] = {}

    def __bool__(self) -> bool:
        return bool(self._parts)

    def note_user(self, user: Literal["another optimizer", "GradScaler"]) -> None:
        self._users.add(user)
        if len(self._users) > 1:
            raise ValueError(
                "an embedding is in two optimizers, so GradScaler may unscale its gradient twice; "
                "give the other optimizer shardline.nn.dense_parameters(model)"
            )

    def receive(self, ids: Tensor, rows: Tensor) -> None:
        """The ids are distinct."""
        self._arriving.setdefault(torch._C._current_graph_task_id(), []).append((ids, rows))

    def accumulate(self) -> None:
        self._drop_zeroed()
        arrived = self._arriving.pop(torch._C._current_graph_task_id(), [])
        self._parts += [part for part in arrived if len(part[0]) > 0]
        self.hidden = False

    def replace(self, ids: Tensor | None = None, rows: Tensor | None = None) -> None:
        self._parts = [] if ids is None or rows is None or len(ids) == 0 else [(ids, rows)]
        self._shown, self._repeats = False, bool(self._parts)
        self._arriving.clear()

    def whole(self) -> Rows | None:
        """Ids may repeat."""
        self._drop_zeroed()
        return self._joined() if self._parts else None

    def read(self, anchor: "Anchor") -> Tensor | None:
        """A row for each distinct id. What the program does to them in place counts."""
        # Modules that share a table have one gradient, which must be counted once.
        owner = next((each for each in self.anchors if each.requires_grad), self.anchors[0])
        if anchor is not owner or self.hidden:
            return None
        self._before_reading()
        if len(self._parts) > 1 or self._repeats:
            ids, rows = self._joined()
            distinct, places = torch.unique(ids, return_inverse=True)
            sums = rows.new_zeros((len(distinct), rows.shape[1]))
            self._parts = [(distinct, sums.index_add_(0, places.to(rows.device), rows))]
        self._shown, self._repeats = bool(self._parts), False
        return self._parts[0][1] if self._parts else None

    def write(self, anchor: "Anchor", rows: Tensor) -> None:
        old = self.read(anchor)
        if old is None or rows.shape != old.shape:
            raise ValueError(
                "an embedding's gradient comes only from backward(); it may then be changed, or be "
                "replaced by a tensor of the same shape"
            )
        self._parts = [(self._parts[0][0], rows.detach())]

    def _joined(self) -> Rows:
        if len(self._parts) == 1:
            return self._parts[0]
        ids, rows = zip(*self._parts, strict=True)
        return torch.cat(ids), torch.cat([each.to(rows[-1].device) for each in rows])

    def _drop_zeroed(self) -> None:
        """`zero_grad(set_to_none=False)` must not keep every id that there has ever been."""
        if self._shown and self._parts and not self._parts[0][1].any():
            del self._parts[0]
            self._shown = False


class Download:
    """Brings the gradients of all tables to the host, in one copy from each GPU."""

    def __init__(self, gradients: list[RowGradient]) -> None:
        found = [each.whole() for each in gradients]
        self._parts = {i: part for i, part in enumerate(found) if part is not None}
        self._count = len(found)
        self._arrivals = []
        for device in {rows.device for _, rows in self._parts.values() if not rows.is_cpu}:
            there = {i: rows for i, (_, rows) in self._parts.items() if rows.device == device}
            flat = torch.cat([rows.reshape(-1) for rows in there.values()]).float()
            host = torch.empty_like(flat, device="cpu", pin_memory=True)
            host.copy_(flat, non_blocking=True)
            gpu = getattr(torch, device.type)
            self._arrivals.append(arrival := gpu.Event())
            arrival.record(gpu.current_stream(device))
            pieces = host.split_with_sizes([rows.numel() for rows in there.values()])
            self._parts |= {
                i: (self._parts[i][0], piece) for i, piece in zip(there, pieces, strict=True)
            }

    def finish(self) -> list[Rows | tuple[None, None]]:
        """By table. The step has usually waited for the copies already."""
        for arrival in self._arrivals:
            arrival.synchronize()
        parts = {i: (ids, rows.float().contiguous()) for i, (ids, rows) in self._parts.items()}
        return [parts.get(i, (None, None)) for i in range(self._count)]


class Anchor(torch.nn.Parameter):
    """Stands for an embedding's rows among a model's parameters.

    Its `grad` is that of the rows that were looked up, as [distinct ids, dim]. So PyTorch's ways to
    clip, unscale, clear and freeze act on the rows. Its own values are only marks; see `Link`.
    """

    rows: RowGradient | None = None

    @property
    def grad(self) -> Tensor | None:
        # Tracers make a fake of a parameter with its gradient, and need the two to have one shape.
        tracing = sys._getframe(1).f_globals.get("__name__") == "torch._subclasses.meta_utils"
        return None if self.rows is None or tracing else self.rows.read(self)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is None:
            self.forget_pass()
        if self.rows is not None and value is None:
            self.rows.replace()
        elif self.rows is not None and value is not None:
            self.rows.write(self, value)

    def had_pass(self) -> bool:
        """Autograd gives the parameter itself zeros, and DDP does so if any rank has used it."""
        return _OWN_GRAD.__get__(self) is not None

    def forget_pass(self) -> None:
        _OWN_GRAD.__set__(self, None)

    def __reduce_ex__(self, protocol: object) -> Any:
        return torch.nn.Parameter, (self.data, self.requires_grad)


_OWN_GRAD: Any = torch._C.TensorBase.grad
