#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/strategies/strategy.h"

namespace shardline::internal {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// The parameters and statistics of a network that somebody else runs, and so could change in any
// way between calls. Its functions may throw.
class DenseWeights {
 public:
  // Leaves out the buffers that are not float32 or not finite, and whatever has no elements.
  static absl::StatusOr<DenseWeights> Create(const NamedTensors& parameters,
                                             const NamedTensors& buffers);

  std::vector<WeightLayout::Dense> Layout() const;
  at::Device device() const { return device_; }

  // In these two, `held` keeps the floats alive.
  std::vector<std::span<float>> CopyValues(std::vector<at::Tensor>& held) const;
  // As Strategy::Step takes them, for a loss that counts `weight` times. Clears them.
  absl::StatusOr<std::vector<std::span<float>>> TakeGradients(double weight, bool on_gpu,
                                                              std::vector<at::Tensor>& held);
  // Fails if a parameter is no longer as it was fetched, since the job would undo that.
  absl::Status CheckUnchanged() const;

  void ZeroGrad();

  // Overwrites all the weights, or those that this trainer's steps have had a part in.
  absl::Status Fetch(Strategy& strategy, bool all);

 private:
  struct Weight {
    WeightLayout::Dense layout;
    at::Tensor tensor;
    // Frozen parameters and constant buffers need not travel at each step. Nor must constants be
    // averaged, which would round them.
    bool live = false;
    // Its value as it was fetched, unless it is a buffer that is live. A count of changes would
    // miss those made through `.data`.
    at::Tensor fetched;
  };

  absl::Status Add(const std::string& name, const at::Tensor& tensor, bool statistic);
  absl::Status CheckForm(const Weight& weight) const;

  std::vector<Weight> weights_;
  at::Device device_ = at::kCPU;
};

// Fails unless it is the CPU, or a GPU that this build can use.
absl::Status CheckUsable(at::Device device, std::string_view what);

}  // namespace shardline::internal
