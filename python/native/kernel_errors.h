// As in PyTorch, a bad tensor raises RuntimeError.
#pragma once

#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace shardline::python {

inline void Require(const char* operation, const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(absl::StrCat(operation, ": ", status.message()));
}

template <typename T>
T Require(const char* operation, absl::StatusOr<T> result) {
  Require(operation, result.status());
  return *std::move(result);
}

}  // namespace shardline::python
