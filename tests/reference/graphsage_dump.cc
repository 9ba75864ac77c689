// Runs GraphSAGE forward and backward in float64 on a small random graph, and writes everything
// that test_graphsage.py needs to do the same.
// Usage: graphsage_dump AGGREGATOR LAYERS INPUTS HIDDEN CLASSES FILE

#include "common/log.h"
#include "common/random.h"
#include "models/graphsage/network.h"
#include "tests/reference/dump.h"

namespace shardline::graphsage {
namespace {

constexpr int kNodes = 120;

absl::Status Dump(const NetworkShape& shape, const char* path) {
  Random random(1);
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> neighbors;
  for (int node = 0; node < kNodes; ++node) {
    for (int i = 0; i < node % 7; ++i) neighbors.push_back(random.Below(kNodes));
    offsets.push_back(std::ssize(neighbors));
  }
  const std::vector<int64_t> seeds = {6, 0, 13, 1, 9, 26, 7, 4};
  ASSIGN_OR_RETURN(
      const Subgraph subgraph,
      NeighborSampler({offsets, neighbors}).Sample(seeds, std::vector<int>(shape.layers, 4), 1));

  Network network(shape, 1);
  network.to(at::kDouble);
  for (const at::Tensor& parameter : network.parameters()) {
    if (parameter.dim() == 1) parameter.detach().uniform_(-0.1, 0.1);
  }
  const at::Tensor features = at::randn({kNodes, shape.inputs}, at::kDouble);
  const at::Tensor inputs = features.index_select(0, at::tensor(subgraph.nodes)).requires_grad_();
  const at::Tensor labels = at::randint(shape.classes, {std::ssize(seeds)}, at::kLong);
  const at::Tensor logits =
      network.Classify(network.Embed(inputs, false, NeighborhoodOf(subgraph, at::kCPU)));
  at::cross_entropy_loss(logits, labels).backward();

  return WriteDump(
      {{"offsets", at::tensor(subgraph.offsets)},
       {"sources", at::tensor(subgraph.sources)},
       {"labels", labels},
       {"logits", logits},
       {"logits_from_whole_graph",
        network.Classify(network.Embed(features, true, NeighborhoodOf(subgraph, at::kCPU)))},
       {"weights/inputs", inputs},
       {"gradients/inputs", inputs.grad()}},
      network, path);
}

}  // namespace
}  // namespace shardline::graphsage

int main(int argc, char** argv) {
  namespace graphsage = shardline::graphsage;
  if (argc != 7) return 2;
  at::manual_seed(1);
  const graphsage::NetworkShape shape{.aggregator = graphsage::Aggregator(std::stoi(argv[1])),
                                      .inputs = std::stoi(argv[3]),
                                      .hidden = std::stoi(argv[4]),
                                      .layers = std::stoi(argv[2]),
                                      .classes = std::stoi(argv[5])};
  return shardline::ReportExit(graphsage::Dump(shape, argv[6]));
}
