// All that the training loop knows of a model. The model in turn knows nothing of the cluster.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/split.h"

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
  };

  // A model derives from this to hold its inputs and targets.
  struct Batch {
    virtual ~Batch() = default;

    // For each of embeddings(), the rows that the batch needs.
    std::vector<std::vector<uint64_t>> embedding_ids;
  };

  virtual ~Model() = default;

  // Its float32 parameters are the dense weights.
  virtual torch::nn::Module& network() = 0;
  virtual std::vector<Embedding> embeddings() const = 0;

  virtual int64_t SampleCount(Split split) const = 0;

  // Runs on several threads at once. Anything random in the result must follow from `key`.
  virtual absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                                      uint64_t key) const = 0;

  // `rows` has a matrix for each list of `batch.embedding_ids`.
  virtual at::Tensor Loss(const Batch& batch, const std::vector<at::Tensor>& rows) = 0;

  // Counts that can be added up over batches and trainers, and the metrics that their sums give.
  virtual std::vector<double> Tally(const Batch& batch, const std::vector<at::Tensor>& rows) = 0;
  virtual Metrics Summarize(std::span<const double> totals) const = 0;
};

}  // namespace shardline
