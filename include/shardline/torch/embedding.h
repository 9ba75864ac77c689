#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string>

namespace shardline {

namespace internal {
class DistributedModel;
}  // namespace internal

// A learned row for every 64-bit id. The rows are in a table of the job rather than in the module,
// so it works only once a DistributedOptimizer has been made for a network that it is part of.
// Modules of one name share their rows. Like other modules, it throws on an error.
class Embedding : public torch::nn::Module {
 public:
  // A row starts out uniform in [-init_range, init_range).
  Embedding(std::string name, int dim, float init_range = 0.05f);

  // From int64 ids of any shape to float32 rows [..., dim] on the same device.
  at::Tensor forward(const at::Tensor& ids);

  // Starts to fetch what forward(ids) will return. In async and stale mode the rows may then lack
  // the steps that are taken in between. In the others it changes no result.
  void Prefetch(const at::Tensor& ids);

 private:
  friend class DistributedOptimizer;

  const std::string table_;
  const int dim_;
  const float init_range_;
  std::weak_ptr<internal::DistributedModel> model_;
};

}  // namespace shardline
