// What the files of sparse operators share.
#pragma once

#include <c10/util/Exception.h>

#include <utility>

#include "absl/status/statusor.h"
#include "ops/sparse/workers.h"

namespace shardline::ops {

// LibTorch's threads.
Workers TorchWorkers();

template <typename T>
T ValueOrThrow(const char* operation, absl::StatusOr<T> result) {
  TORCH_CHECK(result.ok(), operation, ": ", result.status().message());
  return *std::move(result);
}

}  // namespace shardline::ops
