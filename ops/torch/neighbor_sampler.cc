#include "shardline/torch/neighbor_sampler.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <optional>

#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;

constexpr const char* kName = "neighbour sampling";

void CheckVector(const char* what, const Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(tensor.is_cpu() && tensor.dim() == 1 && (type == at::kInt || type == at::kLong),
              kName, ": expected ", what, " as a vector of int32 or int64 on the CPU, got ",
              tensor.toString(), tensor.sizes());
}

template <typename T>
std::span<const T> View(const Tensor& vector) {
  return {vector.const_data_ptr<T>(), static_cast<size_t>(vector.numel())};
}

}  // namespace

struct GraphSampler::State {
  Tensor offsets;
  Tensor neighbors;
  std::mutex mutex;
  std::optional<NeighborSampler> sampler;
};

GraphSampler::GraphSampler(const Tensor& offsets, const Tensor& neighbors)
    : state_(std::make_shared<State>()) {
  CheckVector("offsets", offsets);
  CheckVector("neighbors", neighbors);
  state_->offsets = offsets.to(at::kLong).contiguous();
  const std::span<const int64_t> starts = View<int64_t>(state_->offsets);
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
  state_->sampler.emplace(Adjacency{starts, View<int32_t>(state_->neighbors)});
}

Neighborhood GraphSampler::Sample(const Tensor& seeds, const std::vector<int>& fanouts,
                                  uint64_t key) const {
  CheckVector("seeds", seeds);
  const Tensor wide = seeds.to(at::kLong).contiguous();
  const std::lock_guard lock(state_->mutex);
  const auto found = std::make_shared<Subgraph>(
      ValueOrThrow(kName, state_->sampler->Sample(View<int64_t>(wide), fanouts, key)));
  const auto tensor = [&](const std::vector<int64_t>& list) {
    return Borrow(list.data(), {std::ssize(list)}, found);
  };
  return {tensor(found->nodes), tensor(found->sources), tensor(found->offsets), found->within_hops};
}

}  // namespace shardline::ops
