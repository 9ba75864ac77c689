#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "models/graphsage/graph_store.h"
#include "shardline/torch/neighbor_sampler.h"

namespace shardline::graphsage {

// As much of a local graph as stays on the network's device. On the CPU that is the features. A GPU
// takes them, and then the edges too, while they fit in half of its free memory. The other half is
// left for the steps.
class ResidentGraph {
 public:
  // `store` must outlive this.
  ResidentGraph(const GraphStore& store, at::Device device);

  // Thread-safe.
  bool has_features() const { return has_features_; }
  bool has_edges() const { return has_edges_; }

  // The first call of each copies its part to the device.
  const at::Tensor& features();
  const ops::GraphSampler& sampler();

 private:
  const GraphStore& store_;
  const at::Device device_;
  bool has_features_ = false;
  bool has_edges_ = false;
  at::Tensor features_;
  std::optional<ops::GraphSampler> sampler_;
};

}  // namespace shardline::graphsage
