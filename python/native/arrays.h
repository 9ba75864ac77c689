// NumPy's arrays.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "pybind11/numpy.h"

namespace shardline::python {

template <typename T>
using Array = pybind11::array_t<T, pybind11::array::c_style>;

template <typename T>
std::span<const T> ValuesOf(const Array<T>& array) {
  return std::span(array.data(), array.size());
}

// A vector that takes over the memory of `values`.
template <typename T>
pybind11::array Adopt(std::vector<T>& values) {
  auto* owned = new std::vector<T>(std::move(values));
  const pybind11::capsule owner(owned,
                                [](void* data) { delete static_cast<std::vector<T>*>(data); });
  return pybind11::array_t<T>(std::ssize(*owned), owned->data(), owner);
}

}  // namespace shardline::python
