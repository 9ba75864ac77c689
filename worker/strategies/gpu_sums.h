#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/strategies/process_group.h"
#include "worker/strategies/weights.h"

namespace shardline {

// Sums the trainers' dense gradients from GPU to GPU, by NCCL, and brings only the sum to the host.
class GpuSums {
 public:
  // Each of several trainers calls this, with its GPU's number or -1. The result is null unless
  // each has a GPU to itself, as NCCL demands. `job` must outlive it.
  static absl::StatusOr<std::unique_ptr<GpuSums>> Create(Job& job, const ProcessGroup& group,
                                                         const WeightLayout& layout, int gpu);
  ~GpuSums();

  // Copies gradients that are in the GPU's memory, an empty one standing for zeros. Returns whether
  // all are finite. Throws if the GPU fails.
  bool Collect(const std::vector<std::span<float>>& gradients);
  // Call this only when all trainers are about to. A GPU that is waiting for a peer also holds up
  // any other call that frees its memory.
  absl::Status Sum();
  // On the host, after Sum.
  std::span<float> values(size_t index) const;

 private:
  struct State;

  GpuSums(Job& job, std::shared_ptr<State> state);

  Job& job_;
  std::shared_ptr<State> state_;
};

}  // namespace shardline
