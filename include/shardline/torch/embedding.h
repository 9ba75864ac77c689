// Modules with a learned row for every 64-bit id. The rows are in tables of the job rather than in
// the modules, so they work only once a DistributedOptimizer has been made for a network that they
// are part of. Ids are int64, and results are float32 on the ids' device. Like other modules, they
// throw on an error.
#pragma once

#include <torch/nn/module.h>

#include <map>
#include <memory>
#include <string>

#include "shardline/table.h"
#include "shardline/table_options.h"

namespace shardline {

namespace internal {
class DistributedModel;
class EmbeddingCall;
}  // namespace internal

// Modules of one name share their rows, and must have the same settings.
class Embedding : public torch::nn::Module {
 public:
  // A row starts out uniform in [-init_range, init_range).
  Embedding(std::string name, int dim, float init_range = 0.05f, EmbeddingRules rules = {});

  // From ids of any shape to rows [..., dim].
  at::Tensor forward(const at::Tensor& ids);

  // Starts to fetch the rows for a later forward with these ids. In async and stale mode they may
  // then lack the steps that are taken in between. In the others it changes no result.
  void Prefetch(const at::Tensor& ids);

  // That of its rows, to count, list, assign or delete them.
  Table table() const;

 private:
  friend class DistributedOptimizer;
  friend class internal::EmbeddingCall;

  const std::string table_;
  const int dim_;
  const float init_range_;
  const EmbeddingRules rules_;
  std::weak_ptr<internal::DistributedModel> model_;
};

// An Embedding that gives one row for each bag of ids. An empty bag gives zeros.
class EmbeddingBag : public Embedding {
 public:
  enum class Mode { kSum, kMean };

  EmbeddingBag(std::string name, int dim, Mode mode = Mode::kMean, float init_range = 0.05f,
               EmbeddingRules rules = {});

  // To [bags, dim], from a matrix of ids, or from a vector and where each bag starts in it.
  // `weights` are for a sum. They are float32, have the shape of the ids, and get no gradient.
  at::Tensor forward(const at::Tensor& ids, const at::Tensor& offsets = {},
                     const at::Tensor& weights = {});

  Mode mode() const { return mode_; }

 private:
  const Mode mode_;
};

// Looks up rows in all its members at once: with one call to each pserver, and on a GPU with one
// wait and a fixed number of launches.
class EmbeddingCollection : public torch::nn::Module {
 public:
  // The arguments of a member's forward.
  struct Input {
    at::Tensor ids;
    at::Tensor offsets;
    at::Tensor weights;
  };
  using Inputs = std::map<std::string, Input>;

  // A key must be a valid name for a submodule.
  explicit EmbeddingCollection(std::map<std::string, std::shared_ptr<Embedding>> members);

  // Returns what the member of each key in `inputs` would. The results share their memory, and
  // cannot be changed in place.
  std::map<std::string, at::Tensor> forward(const Inputs& inputs);
  // As Embedding's.
  void Prefetch(const Inputs& inputs);

 private:
  const std::map<std::string, std::shared_ptr<Embedding>> members_;
};

}  // namespace shardline
