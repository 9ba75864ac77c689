#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <type_traits>

#include "absl/container/inlined_vector.h"

namespace shardline {

enum class Element { kBool, kUint8, kInt32, kInt64, kFloat32, kFloat64, kFloat16, kBFloat16 };

template <typename T>
constexpr Element ElementOf() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Element::kFloat32 : Element::kFloat64;
  return sizeof(T) == 1 ? Element::kUint8 : sizeof(T) == 4 ? Element::kInt32 : Element::kInt64;
}

// A contiguous tensor of any front. Whoever takes or gives one knows its device and stream.
struct View {
  // A vector over `values`.
  template <typename T>
  static View Of(std::span<T> values, std::shared_ptr<void> owner) {
    return {const_cast<std::remove_const_t<T>*>(values.data()),
            ElementOf<T>(),
            {std::ssize(values)},
            std::move(owner)};
  }

  int64_t size() const {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }
  template <typename T>
  T* As() const {
    return static_cast<T*>(data);
  }
  template <typename T>
  std::span<T> Values() const {
    return {As<T>(), static_cast<size_t>(size())};
  }

  void* data = nullptr;
  Element element = Element::kUint8;
  absl::InlinedVector<int64_t, 4> shape;
  // Keeps the memory alive. It may be null in an argument that is not kept.
  std::shared_ptr<void> owner;
};

// Returns `body.operator()<T>()`, where T is float or double. Throws for another element.
template <typename Body>
auto WithFloat(Element element, Body body) {
  if (element == Element::kFloat32) return body.template operator()<float>();
  if (element == Element::kFloat64) return body.template operator()<double>();
  throw std::runtime_error("expected a tensor of float32 or float64");
}

}  // namespace shardline
