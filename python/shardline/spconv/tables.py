"""Modules that make or take a list of tensors."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Self

import torch

from shardline.spconv.core import SparseConvTensor
from shardline.spconv.functional import sparse_add
from shardline.spconv.modules import SparseModule


class ConcatTable(SparseModule):
    """Gives its input to each of its modules."""

    def add(self, module: torch.nn.Module) -> Self:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class JoinTable(SparseModule):
    """Joins the channels of tensors that have the same indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([input[0]._beside(each) for each in input], 1))


class AddTable(SparseModule):
    """Adds tensors that have the same indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return functools.reduce(operator.add, input)


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)
