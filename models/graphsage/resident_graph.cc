#include "models/graphsage/resident_graph.h"

#include <span>

#include "common/log.h"
#include "models/tensor_view.h"
#include "ops/torch/kernels.h"

namespace shardline::graphsage {

// A graph without features is sampled on the host, which has to fetch its nodes' embeddings.
ResidentGraph::ResidentGraph(const GraphStore& store, at::Device device)
    : store_(store), device_(device) {
  const GraphStore::Shape shape = store.shape();
  has_features_ = shape.feature_dim > 0 && store.all_features() != nullptr;
  if (device.is_cpu() || !has_features_) return;
  const Adjacency edges = store.all_edges().value();
  const size_t room = ops::FreeGpuBytes(device) / 2;
  const size_t feature_bytes = shape.nodes * shape.feature_dim * sizeof(float);
  has_features_ = feature_bytes <= room;
  has_edges_ = feature_bytes + edges.offsets.size_bytes() + edges.neighbors.size_bytes() <= room;
  LogInfo(has_edges_ ? "the graph is kept and sampled on the GPU"
          : has_features_
              ? "the GPU has room for the graph's features but not its edges, so the host samples"
              : "the GPU has no room for the graph, so the host samples and gathers features");
}

const at::Tensor& ResidentGraph::features() {
  if (!features_.defined()) {
    const GraphStore::Shape shape = store_.shape();
    features_ =
        at::from_blob(const_cast<float*>(store_.all_features()), {shape.nodes, shape.feature_dim})
            .to(device_);
  }
  return features_;
}

const ops::GraphSampler& ResidentGraph::sampler() {
  if (!sampler_) {
    const Adjacency edges = store_.all_edges().value();
    sampler_.emplace(TensorOver(edges.offsets).to(device_),
                     TensorOver(edges.neighbors).to(device_));
  }
  return *sampler_;
}

}  // namespace shardline::graphsage
