// What the files of operators share.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace shardline::ops {

// Autocast makes 16-bit inputs, which the kernels do not take.
inline at::Tensor Widen(const at::Tensor& input) {
  return c10::isReducedFloatingType(input.scalar_type()) ? input.to(at::kFloat) : input;
}

template <typename T>
T ValueOrThrow(const char* operation, absl::StatusOr<T> result) {
  TORCH_CHECK(result.ok(), operation, ": ", result.status().message());
  return *std::move(result);
}

// A contiguous tensor's values.
template <typename T>
T* Data(const at::Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

template <typename T>
std::span<const T> Values(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<T>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace shardline::ops
