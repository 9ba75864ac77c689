"""The torch.optim.Optimizer of a model that the job shares."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, overload

import torch

from shardline import _core, optim
from shardline._torch import library, other_optimizers, rules
from shardline._torch.model import SharedModel
from shardline._torch.rules import Group, Rule
from shardline._torch.stamps import Stamp

# For weights that the job does not update.
NO_RULE = Rule(optim.SGD(lr=0), dense=True)


class DistributedOptimizer(torch.optim.Optimizer):
    """Takes the steps of a model that the job shares. `Worker.distribute` makes it.

    Its `param_groups` are those of the PyTorch optimizer that it was given, or else there is one
    for the whole model. An `embedding_optimizer` adds another, and then so does each different
    `optimizer` that embeddings have of their own. They are read at every step.
    """

    __module__ = "shardline.nn"
    _updates_rows = True
    # GradScaler then always calls `step`, as trainers in lockstep must skip a step together.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        worker: _core.Worker,
        network: torch.nn.Module,
        dense: optim.Optimizer | torch.optim.Optimizer | None,
        embedding: optim.Optimizer | None,
        managed: bool,
        make_options: Callable[[_core.UpdateRule, _core.UpdateRule], _core.DistributeOptions],
        hidden_changes: str,
    ) -> None:
        own = self._own = dense if isinstance(dense, torch.optim.Optimizer) else None
        self._dense = None if isinstance(dense, torch.optim.Optimizer) else dense
        self._embedding = embedding
        # The job's own rules have a group each, in this order.
        self._rules_given = [rule for rule in (self._dense, embedding) if rule]
        for rule in self._rules_given:
            optim._rule_of(rule, dense=True)
        self._model = SharedModel(network, managed, own)
        self._needs_closure = own is not None and self._check_closure(own, worker.trainers())
        shared = len(self._rules_given)
        # By table, the place of its rule among those, unless it follows a group of PyTorch's.
        self._place_of: dict[str, int] = {}
        for name, table in self._model.firsts.items():
            if table.optimizer is not None:
                if table.optimizer not in self._rules_given[shared:]:
                    self._rules_given.append(table.optimizer)
                self._place_of[name] = self._rules_given.index(table.optimizer, shared)
            elif shared:
                self._place_of[name] = shared - 1
        self._groups = [{"params": [], **rules.settings_of(rule)} for rule in self._rules_given]
        defaults = (
            own.defaults if own else rules.settings_of(self._dense or embedding or optim.SGD())
        )
        self._ready = False
        super().__init__([{"params": []}], defaults)
        for group in self._groups:
            group.update(defaults | group)
        self._arrange()
        self._ready = True

        dense_rule, table_rules = self._rules()
        usual = zip(table_rules, self._model.firsts.values(), strict=True)
        first = next(
            (rule for rule, each in usual if rule and not each.optimizer), self._spare_rule()
        )
        self._spare = first
        self._model.connect(
            worker, make_options(dense_rule.native(), first.native()), hidden_changes
        )
        self._has_state = any((rule or first).has_state() for rule in (dense_rule, *table_rules))
        self._tuning: object = None
        self._expected: Stamp | None = None
        self._changed_at = 0
        self._stepping = False
        self._closure: Callable[[], Any] | None = None
        if own is not None and managed:
            self._model.step_own_optimizer = self._step_own
        self._own_hooks = [] if own is None else self._watch(own)
        if self._model.tables:
            other_optimizers.install()

    @overload  # type: ignore[override]
    def step(self, weight: float = 1, closure: None = None) -> bool: ...
    @overload
    def step(self, weight: Callable[[], Any]) -> Any: ...
    @overload
    def step(self, weight: float = 1, *, closure: Callable[[], Any]) -> Any: ...
    @library.eager
    def step(self, weight: Any = 1, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients, and leaves the next step's weights in the model.

        It clears the gradients that a rule of `shardline.optim` has used. Those that an optimizer
        of PyTorch's has used stay until `zero_grad`, as in PyTorch.

        In sync, allreduce and hybrid mode the update is the mean of the trainers' gradients by
        their `weight`, such as the batch size. Returns False if it skipped the update, because a
        gradient was not finite. Given a `closure`, it runs that first, and returns its result.
        """
        if weight is None or callable(weight):
            weight, closure = 1, weight or closure
        with torch.enable_grad():
            loss = closure() if closure else None
        if self._needs_closure:
            if closure is None:
                raise TypeError(f"{type(self._own).__name__} needs a closure")
            first = [loss]
            self._closure = lambda: first.pop() if first else closure()
        self._prepare()
        overflowed = self._unscale()
        model = self._model
        applied = model.native.step(
            weight, overflowed, not model.dense_averaged, model.wants_rows()
        )
        if not model.managed and self._own is not None and not overflowed:
            self._step_own(1, "")
        self._note_steps()
        if self._dense is None and self._place_of:
            model.clear_rows(only_with_own_rule=self._embedding is None)
        return loss if closure else applied

    @library.eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients, with those of the embeddings."""
        self._rebind()
        self._model.clear_rows()
        if self._own is not None:
            self._own.zero_grad(set_to_none)
        elif set_to_none:
            self._model.zero_grad()
        else:
            super().zero_grad(set_to_none)

    @library.eager
    def join(self) -> None:
        """Every trainer calls it when it has run out of data, and takes empty steps until all have.

        They then have the same weights and the same step, and may evaluate, save or train on.
        """
        self._prepare()
        self._model.zero_grad()
        self._model.native.join(self._model.wants_rows())
        self._note_steps()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """As DistributedDataParallel's: backward passes within it send nothing."""
        before, self._model.syncing = self._model.syncing, False
        try:
            yield
        finally:
            self._model.syncing = before

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Only an optimizer of PyTorch's has more groups."""
        if not self._ready:
            return
        if self._own is None:
            raise ValueError(
                "a rule of shardline.optim has one group; for more, give worker.distribute an "
                "optimizer of PyTorch's, which works in a process that is alone and in the modes "
                "allreduce and hybrid"
            )
        self._own.add_param_group(param_group)
        self._arrange()

    def state_dict(self) -> dict[str, Any]:
        """The state of the job's own rules is only stamped. `Worker.save` keeps that."""
        state = self._own.state_dict() if self._own else {"state": {}, "param_groups": []}
        stamp = self._expected or self._model.history.stamp(self._changed_at)
        groups = [{n: v for n, v in group.items() if n != "params"} for group in self._groups]
        return state | {"shardline": {"groups": groups, "stamp": list(stamp)}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """If the job's rules have another state by the next step, that raises ValueError."""
        theirs = dict(state_dict)
        ours = theirs.pop("shardline", None)
        if len(ours["groups"]) != len(self._groups) if ours else self._own is None:
            raise ValueError("this state_dict is of another kind of optimizer")
        if self._own is not None:
            self._own.load_state_dict(theirs)
        if ours:
            for group, settings in zip(self._groups, ours["groups"], strict=True):
                group.update(settings)
            self._expected = ours["stamp"] if self._has_state else None

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a distributed optimizer cannot be copied or pickled; use its state_dict")

    def _check_closure(self, own: torch.optim.Optimizer, trainers: int) -> bool:
        closure = inspect.signature(type(own).step).parameters.get("closure")
        needs = closure is not None and closure.default is closure.empty
        if needs and (trainers > 1 or self._model.tables):
            raise TypeError(
                f"{type(own).__name__} tries several weights within a step, which works only in a "
                "process that is alone, and without embeddings"
            )
        return needs

    def _watch(self, own: Any) -> list[Any]:
        def refuse_direct_step(*_: object) -> None:
            if not self._stepping:
                raise ValueError("call step on the optimizer that the worker has returned instead")

        own._is_distributed = True
        return [
            own.register_step_pre_hook(refuse_direct_step),
            own.register_load_state_dict_post_hook(lambda _: self._arrange()),
        ]

    def _arrange(self) -> None:
        """Lists each parameter in one group."""
        model, own = self._model, self._own
        theirs = own.param_groups if own else []
        listed = {id(each) for group in theirs for each in group["params"]}
        members: list[list[torch.Tensor]] = [[] for _ in self._groups]
        if self._dense is not None:
            members[0] = [each.tensor for each in model.weights.dense if not each.statistic]
        for each in model.embeddings:
            if each.name in self._place_of and id(each.rows) not in listed:
                members[self._place_of[each.name]].append(each.rows)
        for group, parameters in zip(self._groups, members, strict=True):
            group["params"] = parameters
        self.param_groups = theirs + self._groups if self._groups else theirs
        if own is not None:
            self.state = own.state

    def _spare_rule(self) -> Rule:
        """For embeddings that are frozen and in no group, and may join one."""
        with contextlib.suppress(TypeError):
            if self._own is not None:
                return rules.following(self._own, self._own.defaults, "")
        return NO_RULE

    def _rules(self) -> tuple[Rule, list[Rule | None]]:
        """That of the dense weights, and that of each table that has one."""
        tables = self._model.tables
        given = zip(self._rules_given, self._groups, strict=True)
        tuned = [Rule(rules.tuned(rule, group), False) for rule, group in given]
        dense = Rule(tuned[0].optimizer, True) if self._dense else NO_RULE
        found: dict[str, Rule | None] = dict.fromkeys(tables)
        found |= {name: tuned[place] for name, place in self._place_of.items()}
        if self._own is None or len(self._place_of) == len(tables):
            return dense, list(found.values())
        groups: dict[int, Group] = {
            id(each): group for group in self._own.param_groups for each in group["params"]
        }
        for each in self._model.embeddings:
            frozen = not each.rows.requires_grad and not tables[each.name].gradient
            if frozen or each.name in self._place_of:
                continue
            if id(each.rows) in groups:
                found[each.name] = found[each.name] or rules.following(
                    self._own, groups[id(each.rows)], each.name
                )
            elif each.rows.requires_grad:
                raise ValueError(
                    f"embedding {each.name} is in none of the optimizer's groups; add its "
                    "parameters to one, give an embedding_optimizer, or freeze it"
                )
        return dense, list(found.values())

    def _rebind(self) -> None:
        before = [each.tensor for each in self._model.weights.dense]
        if self._model.rebind() and self._own is not None:
            listed = {id(each) for group in self._own.param_groups for each in group["params"]}
            for old, weight in zip(before, self._model.weights.dense, strict=True):
                if id(old) in listed and id(weight.tensor) not in listed:
                    weight.tensor = old
                    raise ValueError(
                        f"{weight.name} has been replaced, and the optimizer has only the old one"
                    )
        self._arrange()

    def _prepare(self) -> None:
        self._rebind()
        model = self._model
        model.check_expected()
        if self._expected and not model.history.accepts(self._expected, self._changed_at):
            raise ValueError(
                "the optimizer was given a state_dict that goes with another state than the job "
                "has, and a state_dict does not hold that. Restore it with worker.load, from a "
                "worker.save of the same step"
            )
        self._expected = None
        dense, tables = self._rules()
        own = (
            rules.encode(self._own.param_groups)
            if self._own and model.managed and model.averages
            else ""
        )
        if (tuning := (dense, tables, own)) != self._tuning:
            # Tables often share a rule, and a scheduler changes it at every step.
            distinct = {id(rule): rule or self._spare for rule in tables}
            native = {key: rule.native() for key, rule in distinct.items()}
            model.native.tune(dense.native(), [native[id(rule)] for rule in tables], own)
            self._tuning = tuning

    def _unscale(self) -> bool:
        """Does what GradScaler leaves to us. Returns whether that has found an overflow."""
        if not hasattr(self, "found_inf"):
            return False
        for table in self._model.tables.values():
            table.gradient.note_user("GradScaler")
        if (scale := getattr(self, "grad_scale", None)) is not None:
            self._multiply(self.param_groups, 1 / float(scale))
        return bool(self.found_inf)

    @staticmethod
    def _multiply(groups: list[Group], factor: float) -> None:
        gradients = [each.grad for group in groups for each in group["params"]]
        if found := [each for each in gradients if each is not None]:
            torch._foreach_mul_(found, factor)

    def _step_own(self, factor: float, settings: str) -> None:
        own: Any = self._own
        if factor != 1:
            self._multiply(own.param_groups, factor)
        self._stepping = True
        try:
            with (
                rules.borrowed(own.param_groups, settings) if settings else contextlib.nullcontext()
            ):
                own.step(*filter(None, [self._closure]))
        finally:
            self._stepping, self._closure = False, None

    def _note_steps(self) -> None:
        before = self._model.history.step
        self._model.note_steps()
        if self._model.history.step != before:
            self._changed_at = self._model.history.step

    # The worker calls these.

    def _before_save(self) -> None:
        self._rebind()
        self._model.check_expected()

    @contextlib.contextmanager
    def _loading(self, weights_only: bool, strict: bool) -> Iterator[None]:
        self._rebind()
        self._model.loading_weights_only, self._model.loading_strictly = weights_only, strict
        self._model.kept_own_state = False
        yield
        self._model.note_load(weights_only)
        self._changed_at = 0

    def _disconnect(self) -> None:
        self._model.disconnect()
        for hook in self._own_hooks:
            hook.remove()
