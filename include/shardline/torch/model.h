// All that the training loop knows of a model. The model in turn knows nothing of the cluster.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/split.h"
#include "shardline/table_options.h"

// Declared here, as LibTorch's headers take many seconds to compile.
namespace at {
class Tensor;
}  // namespace at
namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace shardline {

using Metrics = std::map<std::string, double>;

// A network together with its data.
class Model {
 public:
  // A sparse table of learned rows.
  struct Embedding {
    std::string name;
    int dim = 0;
    float init_range = 0;
    EmbeddingRules rules;
  };

  // A model derives from this to hold its inputs and targets.
  struct Batch {
    virtual ~Batch() = default;

    // For each of embeddings(), the rows that the batch needs.
    std::vector<std::vector<uint64_t>> embedding_ids;
    // How many terms the loss is the mean of, if that is not the number of samples. Batches count
    // in a step's mean by this. Loss may set it, if the terms are counted on a GPU.
    mutable std::optional<double> weight;
  };

  virtual ~Model() = default;

  // Its parameters, all float32, are the dense weights. Its float32 buffers are statistics, which a
  // pass updates in place: trainers share them, and checkpoints keep them.
  virtual torch::nn::Module& network() = 0;
  virtual std::vector<Embedding> embeddings() const = 0;

  virtual int64_t SampleCount(Split split) const = 0;

  // Tells this training data from other data of the same size, wherever its files lie. A run is not
  // resumed on data with another.
  virtual uint64_t DataFingerprint() const { return 0; }

  // Runs on several threads at once. Anything random in the result must follow from `key`.
  // `samples` is never empty.
  virtual absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                                      uint64_t key) const = 0;

  // `rows` has a matrix for each list of `batch.embedding_ids`.
  virtual at::Tensor Loss(const Batch& batch, const std::vector<at::Tensor>& rows) = 0;

  // Counts that can be added up over batches and trainers, and the metrics that their sums give.
  virtual std::vector<double> Tally(const Batch& batch, const std::vector<at::Tensor>& rows) = 0;
  virtual Metrics Summarize(std::span<const double> totals) const = 0;
  // The metric, higher being better, that picks the best checkpoint.
  virtual std::string main_metric() const = 0;
  // If there are many, the few to log. They are also reported without a split's name, for the last
  // split that is measured.
  virtual std::vector<std::string> headline_metrics() const { return {}; }

  // As Tally, but also writes the batch's predictions into a folder.
  virtual absl::StatusOr<std::vector<double>> Predict(const Batch&, const std::vector<at::Tensor>&,
                                                      const std::filesystem::path&) {
    return absl::UnimplementedError("the model does not write predictions");
  }
  // Runs on one trainer after all have predicted, to write files that cover all the samples.
  virtual absl::Status JoinPredictions(const std::filesystem::path&) const {
    return absl::OkStatus();
  }
};

}  // namespace shardline
