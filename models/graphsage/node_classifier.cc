#include "models/graphsage/node_classifier.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "common/buffer_pool.h"
#include "common/random.h"
#include "common/status.h"
#include "models/graphsage/network.h"
#include "models/graphsage/prediction_files.h"
#include "models/graphsage/resident_graph.h"
#include "models/tensor_view.h"
#include "worker/torch/transfer.h"

namespace shardline::graphsage {
namespace {

using at::Tensor;

// Small, so that what a node's neighbours teach it soon outweighs the noise that it starts with.
constexpr float kEmbeddingRange = 0.05f;

struct SampledBatch : Model::Batch {
  std::vector<int64_t> seeds;
  uint64_t key = 0;
  // Empty if the GPU samples.
  Subgraph subgraph;
  // [seeds, classes], 1 where the node is of the class.
  Tensor targets;
  // A row for each of the subgraph's nodes, if the features are not on the device.
  Tensor features;
  // In training, what the learned embeddings of those nodes are multiplied by.
  Tensor dropout;
};

// Drops half of the values, and doubles the rest. Without that, a node's own row memorises its
// label.
Tensor DropoutFactors(int64_t nodes, int64_t width, uint64_t key) {
  constexpr uint64_t kOneBitOfEachByte = 0x0202020202020202;
  Tensor words = at::empty({(nodes * width + 7) / 8}, at::kLong);
  Random random(Key(key, Fingerprint("dropout")));
  std::generate_n(words.data_ptr<int64_t>(), words.numel(),
                  [&] { return random.Next() & kOneBitOfEachByte; });
  return words.view(at::kByte).slice(0, 0, nodes * width).view({nodes, width});
}

enum Count { kNodes, kTopIsRight, kTruePositives, kPredictedAndTrue, kCounts };

std::vector<double> CountsOf(const Tensor& logits, const Tensor& targets) {
  const Tensor predicted = logits > 0;
  std::vector<double> counts(kCounts);
  counts[kNodes] = static_cast<double>(logits.size(0));
  counts[kTopIsRight] = targets.gather(1, logits.argmax(1, true)).sum().item<double>();
  counts[kTruePositives] = (predicted * targets).sum().item<double>();
  counts[kPredictedAndTrue] = (predicted.sum() + targets.sum()).item<double>();
  return counts;
}

class NodeClassifier : public Model {
 public:
  NodeClassifier(std::unique_ptr<GraphStore> store, const NetworkShape& shape,
                 std::vector<int> fanouts, uint64_t seed)
      : store_(std::move(store)),
        graph_(store_->shape()),
        shape_(shape),
        fanouts_(std::move(fanouts)),
        network_(shape, seed) {}

  torch::nn::Module& network() override { return network_; }

  std::vector<Embedding> embeddings() const override {
    if (graph_.feature_dim > 0) return {};
    return {{"node_embedding", static_cast<int>(shape_.inputs), kEmbeddingRange}};
  }

  int64_t SampleCount(Split split) const override {
    return graph_.split_sizes[static_cast<int>(split)];
  }

  uint64_t DataFingerprint() const override { return graph_.fingerprint; }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                              uint64_t key) const override {
    auto batch = std::make_unique<SampledBatch>();
    batch->targets = at::empty({std::ssize(samples), shape_.classes});
    float* targets = batch->targets.data_ptr<float>();
    std::fill_n(targets, batch->targets.numel(), 0);
    ASSIGN_OR_RETURN(batch->seeds, store_->Seeds(split, samples, targets, shape_.classes));
    batch->key = key;
    if (resident().has_edges()) return batch;
    ASSIGN_OR_RETURN(batch->subgraph, store_->Sample(batch->seeds, fanouts_, key));
    const std::vector<int64_t>& nodes = batch->subgraph.nodes;
    if (graph_.feature_dim == 0) {
      ASSIGN_OR_RETURN(batch->embedding_ids.emplace_back(), store_->Keys(nodes));
      if (split == Split::kTrain)
        batch->dropout = DropoutFactors(std::ssize(nodes), shape_.inputs, key);
    } else if (!resident().has_features()) {
      const Buffer room = feature_buffers_.Lend(nodes.size() * shape_.inputs * sizeof(float));
      batch->features = at::from_blob(
          room.data(), {std::ssize(nodes), shape_.inputs}, [room](void*) {}, at::kFloat);
      RETURN_IF_ERROR(store_->CopyFeatures(nodes, batch->features.data_ptr<float>()));
    }
    return batch;
  }

  Tensor Loss(const Batch& batch, const std::vector<Tensor>& rows) override {
    const auto [logits, targets] = LogitsAndTargets(batch, rows);
    return graph_.multi_label ? at::binary_cross_entropy_with_logits(logits, targets)
                              : at::cross_entropy_loss(logits, targets);
  }

  std::vector<double> Tally(const Batch& batch, const std::vector<Tensor>& rows) override {
    const auto [logits, targets] = LogitsAndTargets(batch, rows);
    return CountsOf(logits, targets);
  }

  // The samples are then all nodes, in their order.
  absl::StatusOr<std::vector<double>> Predict(const Batch& base, const std::vector<Tensor>& rows,
                                              const std::filesystem::path& folder) override {
    const auto& batch = static_cast<const SampledBatch&>(base);
    const Tensor embeddings = Embed(batch, rows);
    const Tensor logits = network_.Classify(embeddings).to(at::kFloat);
    const Tensor chances = graph_.multi_label ? logits.sigmoid() : logits.softmax(1);
    const Tensor both = at::cat({chances, embeddings.to(at::kFloat)}, 1).cpu().contiguous();
    RETURN_IF_ERROR(PredictionFiles(folder, shape_)
                        .WriteBatch(batch.seeds[0], {both.const_data_ptr<float>(),
                                                     static_cast<size_t>(both.numel())}));
    const Tensor labelled = batch.targets.any(1);
    return CountsOf(logits.cpu().index({labelled}), batch.targets.index({labelled}));
  }

  absl::Status JoinPredictions(const std::filesystem::path& folder) const override {
    return PredictionFiles(folder, shape_).Join(*store_);
  }

  Metrics Summarize(std::span<const double> totals) const override {
    if (totals[kNodes] == 0) return {};
    Metrics metrics = {{"accuracy", totals[kTopIsRight] / totals[kNodes]}};
    if (graph_.multi_label) {
      metrics["micro_f1"] = 2 * totals[kTruePositives] / std::max(totals[kPredictedAndTrue], 1.0);
    }
    return metrics;
  }

  std::string main_metric() const override { return graph_.multi_label ? "micro_f1" : "accuracy"; }

 private:
  std::pair<Tensor, Tensor> LogitsAndTargets(const Batch& base, const std::vector<Tensor>& rows) {
    const auto& batch = static_cast<const SampledBatch&>(base);
    return {network_.Classify(Embed(batch, rows)), Upload(batch.targets, DeviceOf(network_))};
  }

  Tensor Embed(const SampledBatch& batch, const std::vector<Tensor>& rows) {
    const at::Device device = DeviceOf(network_);
    ResidentGraph& graph = resident();
    Tensor inputs = graph.has_features()       ? graph.features()
                    : batch.features.defined() ? Upload(batch.features, device)
                                               : rows[0];
    if (batch.dropout.defined() && network_.is_training())
      inputs = inputs * Upload(batch.dropout, device);
    return network_.Embed(
        inputs, graph.has_features(),
        graph.has_edges()
            ? graph.sampler().Sample(Upload(TensorOver(batch.seeds), device), fanouts_, batch.key)
            : NeighborhoodOf(batch.subgraph, device));
  }

  // Made by the first batch, as the network is not on its device before that.
  ResidentGraph& resident() const {
    std::call_once(placed_, [&] { resident_.emplace(*store_, DeviceOf(network_)); });
    return *resident_;
  }

  const std::unique_ptr<GraphStore> store_;
  const GraphStore::Shape graph_;
  const NetworkShape shape_;
  const std::vector<int> fanouts_;
  Network network_;
  mutable std::once_flag placed_;
  mutable std::optional<ResidentGraph> resident_;
  mutable BufferPool feature_buffers_;
};

}  // namespace

std::unique_ptr<Model> MakeNodeClassifier(std::unique_ptr<GraphStore> graph,
                                          const NetworkShape& shape, std::vector<int> fanouts,
                                          uint64_t seed) {
  return std::make_unique<NodeClassifier>(std::move(graph), shape, std::move(fanouts), seed);
}

}  // namespace shardline::graphsage
