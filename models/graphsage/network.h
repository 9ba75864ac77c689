// GraphSAGE (Hamilton, Ying and Leskovec, 2017) with the layers of PGL's example.
#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "models/graphsage/shape.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "shardline/torch/neighbor_sampler.h"

namespace shardline::graphsage {

class Dense;
class Layer;

// `subgraph` on a device. On the CPU it shares the memory of `subgraph`.
ops::Neighborhood NeighborhoodOf(const Subgraph& subgraph, at::Device device);

class Network : public torch::nn::Module {
 public:
  Network(const NetworkShape& shape, uint64_t seed);

  // The embeddings of the seeds of `subgraph`, which has a hop for each layer. `inputs` has a row
  // for each of its nodes or, if `whole_graph`, for each node of the graph that it was sampled
  // from. `subgraph` must live until the backward pass is done.
  //
  // A layer computes only the nodes that the layers above it will read.
  at::Tensor Embed(const at::Tensor& inputs, bool whole_graph,
                   const ops::Neighborhood& subgraph) const;
  // Returns their logits.
  at::Tensor Classify(const at::Tensor& embeddings) const;

 private:
  std::vector<std::shared_ptr<Layer>> layers_;
  std::shared_ptr<Dense> head_;
};

}  // namespace shardline::graphsage
