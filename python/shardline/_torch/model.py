"""A module that the job shares: what its optimizer asks of the core, and the core of it."""

import functools
import io
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shardline import _core, _table, optim
from shardline._torch import devices, links, plain
from shardline._torch.batch_norm import SyncBatchNorm
from shardline._torch.embedding import Rows
from shardline._torch.groups import Groups
from shardline._torch.links import Table
from shardline._torch.row_gradient import Anchor, Download, RowGradient
from shardline._torch.stamps import History
from shardline._torch.weights import Weights


def _describe(each: Rows) -> tuple[str, int, float, _core.EmbeddingRules]:
    rule = each.optimizer and optim._rule_of(each.optimizer, dense=False)
    rules = _core.EmbeddingRules(rule, each.admit_after, each.evict_after)
    return each.name, each.dim, each.init_range, rules


class SharedModel:
    """Unless `managed`, the job has only the embeddings, and saves the rest as plain tensors."""

    def __init__(
        self, network: torch.nn.Module, managed: bool, own: torch.optim.Optimizer | None
    ) -> None:
        self.weights = Weights(network, managed)
        self.managed, self.own = managed, own
        self.embeddings = list(
            dict.fromkeys(m for m in self.weights.modules if isinstance(m, Rows))
        )
        self.tables: dict[str, Table] = {}
        self.firsts: dict[str, Rows] = {}
        for each in self.embeddings:
            first = self.firsts.setdefault(each.name, each)
            if first._settings() != each._settings():
                raise ValueError(f"two embeddings are called {each.name}, with different settings")
            if first is each:
                gradient = RowGradient(self._share_rows)
                self.tables[each.name] = Table(each.name, each.dim, len(self.tables), gradient)
        self.step_own_optimizer: Callable[[float, str], None] = lambda factor, settings: None
        # Whether a backward pass may start sums, and whether it ends with their mean.
        self.syncing = True
        self.averages = False
        # Whether every trainer has the same gradients, as far as this one has seen.
        self.dense_averaged = False
        self._rows_shared = True
        self._average_queued = False
        self.loading_weights_only = False
        self.loading_strictly = True
        # Whether the last load that was not strict has passed over the state of `own`.
        self.kept_own_state = False
        self._hooks: dict[int, Any] = {}
        self._copied: dict[int, Tensor] = {}
        self._written: list[tuple[Tensor, Tensor]] = []

    def connect(
        self, worker: _core.Worker, options: _core.DistributeOptions, hidden_changes: str
    ) -> None:
        """`hidden_changes` says why rows may change without this trainer's knowing which, if so."""
        self._programs = self.own is not None or not self.managed
        norms = [each for each in self.weights.modules if isinstance(each, SyncBatchNorm)]
        self.native = _core.Model(
            worker,
            self,
            devices.of(self.weights.device).kernels,
            [each.layout() for each in self.weights.dense],
            [_describe(each) for each in self.firsts.values()],
            bool(norms),
            self._programs,
            options,
            self._frozen_checksums() if self.managed else [],
        )
        self.history = History.of(worker)
        self.averages, self._overlaps = self.native.averages(), self.native.overlaps()
        self._overlaps &= self.averages or not self._programs
        self._apart = worker.trainers() > 1 and not self.averages
        if any(each.evict_after for each in self.embeddings):
            hidden_changes = "evict_after changes them unseen"
        self._hidden_changes = hidden_changes or self._apart * (
            "other trainers have changed them; a copy can follow only if an optimizer of PyTorch's "
            "or distribute_embeddings is used in allreduce or hybrid mode"
        )
        self._synchronized = self.native.synchronizes()
        for norm in norms if self._synchronized else []:
            norm._model = self.native
        for table in self.tables.values():
            table.attach(self.native, self.history)
            table.public = _table.Table(
                worker, self.native.table(table.index), table.name, table.dim, table.warn_copies
            )
        for each in self.embeddings:
            each._link.distribute(self.tables[each.name])
        self._hook()

    def disconnect(self) -> None:
        for hook in self._hooks.values():
            hook[1].remove()
        self._hooks.clear()
        self.averages = self._apart = False

    def rebind(self) -> bool:
        """The program may have replaced tensors, or whole layers. Returns whether it has."""
        replaced = self.weights.rebind()
        self._copied.clear()
        if self._synchronized and any(
            isinstance(each, SyncBatchNorm) and each._model is None for each in self.weights.modules
        ):
            raise ValueError(
                "a SyncBatchNorm is new since the model was distributed, and is not synchronised"
            )
        self._hook()
        return replaced

    def check_expected(self) -> None:
        for each in self.embeddings:
            each._link.check_expected()

    def wants_rows(self) -> bool:
        """Whether a copy of an embedding needs to know the ids that other trainers change."""
        return self.averages and any(table.copies() for table in self.tables.values())

    def note_steps(self) -> None:
        before = self.history.step
        self.history.note_steps()
        self.dense_averaged = self._average_queued = False
        self._note_rows_shared()
        changed = []
        for table in self.tables.values() if self.history.step != before else []:
            if table.gradient or any(link.anchor.requires_grad for link in table.links):
                table.changed_at = self.history.step
                changed += table.links
        links.tick(changed)

    def note_load(self, weights_only: bool) -> None:
        self.history.note_load(weights_only)
        for table in self.tables.values():
            table.changed_at = 0
            for copy in table.copies():
                copy.lose_track("a checkpoint has replaced the model's")

    def clear_rows(self, only_with_own_rule: bool = False) -> None:
        self._note_rows_shared()
        for name, table in self.tables.items():
            if self.firsts[name].optimizer or not only_with_own_rule:
                table.gradient.replace()

    def _frozen_checksums(self) -> list[str]:
        """Trainer 0 does not send these to the others."""
        return [
            f"the frozen {name} with the checksum {zlib.crc32(values.numpy().data)}"
            for each in self.weights.plain_parameters
            for name, _, _, values in plain.encode([each])
            if len(values) > 0
        ]

    def _hook(self) -> None:
        if self._overlaps or self.averages:
            for index, weight in enumerate(self.weights.dense):
                self._watch(index, weight.tensor, self._on_dense_gradient)
        for table in self.tables.values():
            table.gradient.anchors = [link.anchor for link in table.links]
        for index, each in enumerate(self.embeddings):
            each.rows.rows = self.tables[each.name].gradient
            self._watch(~index, each.rows, self._on_row_gradient)

    def _watch(self, key: int, tensor: Tensor, hook: Callable[[int, Any], None]) -> None:
        if key in self._hooks and self._hooks[key][0] is tensor:
            return
        if tensor.is_leaf and not tensor.is_inference():
            # A frozen tensor takes no hook, but may be thawed before the next pass.
            trainable = tensor.requires_grad
            handle = tensor.requires_grad_().register_post_accumulate_grad_hook(  # type: ignore[no-untyped-call]
                functools.partial(hook, key)
            )
            tensor.requires_grad_(trainable)
            if key in self._hooks:
                self._hooks[key][1].remove()
            self._hooks[key] = tensor, handle

    def _on_row_gradient(self, _: int, anchor: Anchor) -> None:
        if anchor.rows is not None:
            anchor.rows.accumulate()
        self._rows_shared = False

    def _on_dense_gradient(self, index: int, tensor: Tensor) -> None:
        self.dense_averaged = self._rows_shared = False
        if not self.syncing or tensor is not self.weights.dense[index].tensor:
            return
        if self._overlaps:
            self.native.note_gradient(index)
        if self.averages and not self._average_queued:
            self._average_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(self._average_dense)

    def _average_dense(self) -> None:
        self._average_queued = False
        self.rebind()
        self.native.average(True, False)
        self.dense_averaged = True

    def _share_rows(self) -> None:
        """Beside averaged dense gradients, the program must see the mean of the rows' too."""
        if not self._programs or not (self.averages or self._apart):
            return
        if self._rows_shared and not any(each.rows.had_pass() for each in self.embeddings):
            return
        if self._apart:
            raise ValueError(
                "each trainer has only its own gradient of an embedding in this mode, so clipping "
                "or unscaling it would make their dense weights differ; use the mode hybrid"
            )
        self.native.average(False, True)

    def _note_rows_shared(self) -> None:
        self._rows_shared = True
        for each in self.embeddings:
            each.rows.forget_pass()

    # The core calls the rest. python/native/python_model.h and its bases explain them.

    def groups(self) -> Groups:
        return Groups(self.weights.device)

    def trainable(self, index: int) -> bool:
        return self.weights.dense[index].tensor.requires_grad

    def values(self, index: int) -> Tensor:
        tensor = self.weights.dense[index].tensor
        if tensor.is_contiguous():
            return tensor
        self._copied[index] = tensor.detach().contiguous()
        return self._copied[index]

    def note_written(self, index: int) -> None:
        weight = self.weights.dense[index]
        if index in self._copied:
            weight.tensor.data.copy_(self._copied[index])
        if not weight.statistic:
            # So that autograd refuses a graph that was built on the old values.
            torch.autograd.graph.increment_version(weight.tensor)

    def gradient(self, index: int) -> Tensor | None:
        weight = self.weights.dense[index]
        gradient = weight.tensor.grad if weight.tensor.is_leaf else None
        # A pass may follow a change that no rebind has seen yet.
        if gradient is None or (gradient.shape, gradient.device) != (
            weight.shape,
            self.weights.device,
        ):
            return None
        if gradient.layout != torch.strided:
            gradient = gradient.to_dense()
        return gradient.float().contiguous()

    def new_gradient(self, index: int) -> Tensor:
        tensor = self.weights.dense[index].tensor
        if tensor.grad is None or tensor.grad.layout != torch.strided:
            tensor.grad = torch.empty_like(tensor)
        if tensor.grad.is_contiguous():
            return tensor.grad
        self._written.append((tensor.grad, tensor.new_empty(tensor.shape)))
        return self._written[-1][1]

    def note_gradients_written(self) -> None:
        while self._written:
            gradient, values = self._written.pop()
            gradient.data.copy_(values)

    def start_row_downloads(self) -> None:
        self._download = Download([table.gradient for table in self.tables.values()])

    def row_gradients(self) -> list[tuple[Tensor, Tensor] | tuple[None, None]]:
        gradients = self._download.finish()
        del self._download
        for table, (ids, _) in zip(self.tables.values(), gradients, strict=True):
            for copy in table.copies():
                copy.keep_rows(table, ids)
                if self._hidden_changes and any(link.anchor.requires_grad for link in table.links):
                    copy.lose_track(self._hidden_changes)
        return gradients

    def set_row_gradients(self, gradients: list[tuple[Tensor, Tensor]]) -> None:
        for table, (ids, rows) in zip(self.tables.values(), gradients, strict=True):
            table.gradient.replace(ids, rows.view(-1, table.dim).to(table.links[0].anchor.device))
            for copy in table.copies():
                copy.keep_rows(table, ids)
        self._note_rows_shared()

    def zero_grad(self) -> None:
        for weight in self.weights.dense:
            weight.tensor.grad = None
        self.clear_rows()

    def plain_tensors(self) -> list[plain.Plain]:
        tensors = self.weights.plain_parameters + self.weights.plain_buffers
        if self.own is not None:
            torch.save(self.own.state_dict(), state := io.BytesIO())
            as_bytes = torch.frombuffer(state.getbuffer(), dtype=torch.uint8)
            tensors.append((_core.OWN_OPTIMIZER_STATE, as_bytes))
        return plain.encode(tensors)

    def load_plain_tensors(self, saved: list[plain.Plain], assign: bool) -> str:
        tensors = self.weights.plain_parameters + self.weights.plain_buffers
        states = [each for each in saved if each[0] == _core.OWN_OPTIMIZER_STATE]
        faults = plain.load(
            [each for each in saved if each[0] != _core.OWN_OPTIMIZER_STATE], tensors, assign
        )
        if not self.loading_weights_only and (states or self.own is not None):
            faults += self._load_own_optimizer(states[0][3] if states else None, assign)
        return "; ".join(faults)

    def _load_own_optimizer(self, saved: Tensor | None, assign: bool) -> list[str]:
        if saved is None or self.own is None:
            return ["only one side has an optimizer of PyTorch's; load it with weights_only=True"]
        state = torch.load(io.BytesIO(saved.numpy().data), map_location="cpu", weights_only=True)
        sizes = [
            [len(each["params"]) for each in groups]
            for groups in (state["param_groups"], self.own.param_groups)
        ]
        if not self.loading_strictly:
            settings = state["param_groups"][0].keys() >= self.own.defaults.keys()
            self.kept_own_state = sizes[0] != sizes[1] or not settings
            if self.kept_own_state:
                return []
        if sizes[0] != sizes[1]:
            return [f"the optimizer was saved with groups of {sizes[0]} parameters, not {sizes[1]}"]
        if assign:
            self.own.load_state_dict(state)
        return []
