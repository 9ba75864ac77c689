#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <ranges>

namespace shardline {

// A tensor over a batch's values, which must outlive it and must not be changed through it.
template <std::ranges::contiguous_range Values, typename T = std::ranges::range_value_t<Values>>
at::Tensor TensorOver(const Values& values, at::IntArrayRef shape,
                      at::ScalarType type = c10::CppTypeToScalarType<T>::value) {
  if (values.empty()) return at::empty(shape, type);
  return at::from_blob(const_cast<T*>(values.data()), shape, type);
}

template <std::ranges::contiguous_range Values>
at::Tensor TensorOver(const Values& values) {
  return TensorOver(values, {std::ssize(values)});
}

}  // namespace shardline
