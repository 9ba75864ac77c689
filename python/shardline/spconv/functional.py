"""Sums of tensors whose indices differ."""

import functools
import operator

from shardline._torch import library
from shardline.spconv._layout import Layout
from shardline.spconv.core import SparseConvTensor, checked


@library.eager
def sparse_add(first: SparseConvTensor, *others: SparseConvTensor) -> SparseConvTensor:
    """At the sites of any. If one of them has all those sites, the sum has its `indice_key`s."""
    tensors = sorted(map(checked, (first, *others)), key=lambda each: -len(each.indices))
    if any(each.batch_size != first.batch_size for each in others):
        raise ValueError("tensors that are added must have the same batch_size")
    largest = tensors[0]
    total = functools.reduce(operator.add, (each._sparse() for each in tensors))
    if len(total.features) == len(largest.indices) and not largest._layout().has_repeats:
        return largest.replace_feature(total.features)
    result = largest._moved(total.features, Layout.of(total, len(first.spatial_shape)))
    result.indice_dict = {}
    return result


sparse_add_hash_based = sparse_add
