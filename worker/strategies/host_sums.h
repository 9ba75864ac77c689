#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/buffer.h"
#include "worker/strategies/process_group.h"

namespace shardline {

// Sums the dense gradients of trainers that are all on one host, in memory that they share. Each
// works out a part of the result and writes it to all, which is one pass where Gloo takes several.
class HostSums {
 public:
  // Every trainer calls this. The result is null unless all can and may share memory. `group` must
  // outlive it.
  static absl::StatusOr<std::unique_ptr<HostSums>> Create(Job& job, ProcessGroup& group,
                                                          size_t bytes);

  // This trainer's floats.
  const Buffer& buffer() const { return buffers_[rank_]; }

  // Replaces every trainer's floats with their sums, times `factor`. All call this once they know
  // that all have filled their buffers.
  absl::Status Sum(float factor);

 private:
  HostSums(ProcessGroup& group, int rank) : group_(group), rank_(rank) {}

  ProcessGroup& group_;
  const int rank_;
  // By rank.
  std::vector<Buffer> buffers_;
};

}  // namespace shardline
