#include "shardline/torch/neighbor_sampler.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;

constexpr const char* kName = "neighbour sampling";

void CheckVector(const char* what, const Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(tensor.dim() == 1 && (type == at::kInt || type == at::kLong), kName, ": expected ",
              what, " as a vector of int32 or int64, got ", tensor.toString(), tensor.sizes());
}

}  // namespace

struct GraphSampler::State {
  Tensor offsets;
  Tensor neighbors;
  std::mutex mutex;
  Kernels::Sampler sample;
};

GraphSampler::GraphSampler(const Tensor& offsets, const Tensor& neighbors)
    : state_(std::make_shared<State>()) {
  CheckVector("offsets", offsets);
  CheckVector("neighbors", neighbors);
  const OnDevice kernels(kName, {offsets, neighbors});
  state_->offsets = offsets.to(at::kLong).contiguous();
  const Tensor on_host = state_->offsets.cpu();
  const std::span<const int64_t> starts = Values<int64_t>(on_host);
  TORCH_CHECK(!starts.empty() && starts.front() == 0 && starts.back() == neighbors.numel() &&
                  std::ranges::is_sorted(starts),
              kName, ": the offsets must ascend from 0 to the number of neighbors, ",
              neighbors.numel());
  const int64_t nodes = std::ssize(starts) - 1;
  TORCH_CHECK(nodes <= std::numeric_limits<int32_t>::max(), kName, ": too many nodes, ", nodes);
  TORCH_CHECK(neighbors.numel() == 0 ||
                  (neighbors.min().item<int64_t>() >= 0 && neighbors.max().item<int64_t>() < nodes),
              kName, ": a neighbor is not one of the ", nodes, " nodes");
  state_->neighbors = neighbors.to(at::kInt).contiguous();
  state_->sample = kernels->PrepareSampler(ViewOf(state_->offsets), ViewOf(state_->neighbors));
}

Neighborhood GraphSampler::Sample(const Tensor& seeds, const std::vector<int>& fanouts,
                                  uint64_t key) const {
  CheckVector("seeds", seeds);
  const OnDevice kernels(kName, {state_->offsets, seeds});
  const Tensor wide = seeds.to(at::kLong).contiguous();
  const std::lock_guard lock(state_->mutex);
  const SubgraphViews found = ValueOrThrow(kName, state_->sample(ViewOf(wide), fanouts, key));
  return {TensorOf(found.nodes, seeds.device()), TensorOf(found.sources, seeds.device()),
          TensorOf(found.offsets, seeds.device()), found.within_hops, found.edges_within_hops};
}

}  // namespace shardline::ops
