// Embedding and DistributedOptimizer, the two faces that a SharedModel has in C++.

#include <utility>

#include "common/status.h"
#include "ops/torch/support.h"
#include "shardline/torch/distributed_optimizer.h"
#include "shardline/torch/embedding.h"
#include "worker/torch/shared_model.h"

namespace shardline {

using internal::SharedModel;

Embedding::Embedding(std::string name, int dim, float init_range)
    : table_(std::move(name)), dim_(dim), init_range_(init_range) {}

std::shared_ptr<SharedModel> Embedding::model() const {
  TORCH_CHECK(!model_.expired(), "embedding ", table_,
              ": its network has no DistributedOptimizer, or the worker is closed");
  return ops::ValueOrThrow("embedding", SharedModel::Use(model_));
}

at::Tensor Embedding::forward(const at::Tensor& ids) {
  absl::StatusOr<at::Tensor> rows = model()->Lookup(table_, ids);
  TORCH_CHECK(rows.ok(), rows.status().message());
  return *std::move(rows);
}

void Embedding::Prefetch(const at::Tensor& ids) {
  const absl::Status started = model()->Prefetch(table_, ids);
  TORCH_CHECK(started.ok(), started.message());
}

absl::StatusOr<DistributedOptimizer> DistributedOptimizer::Create(
    Worker& worker, torch::nn::Module& network, const DistributeOptions& options) {
  std::vector<Embedding*> embeddings;
  if (auto* own = dynamic_cast<Embedding*>(&network)) embeddings.push_back(own);
  for (const auto& module : network.modules(/*include_self=*/false)) {
    if (auto* found = dynamic_cast<Embedding*>(module.get())) embeddings.push_back(found);
  }
  SharedModel::Parts parts{network.named_parameters().pairs(), network.named_buffers().pairs()};
  for (const Embedding* each : embeddings) {
    parts.embeddings.push_back({each->table_, each->dim_, each->init_range_});
  }
  DistributedOptimizer optimizer;
  ASSIGN_OR_RETURN(optimizer.model_, SharedModel::Create(worker, parts, options));
  for (Embedding* each : embeddings) each->model_ = optimizer.model_;
  return optimizer;
}

absl::StatusOr<bool> DistributedOptimizer::Step(double weight) {
  ASSIGN_OR_RETURN(const auto model, SharedModel::Use(model_));
  return model->Step(weight);
}

absl::Status DistributedOptimizer::ZeroGrad() {
  ASSIGN_OR_RETURN(const auto model, SharedModel::Use(model_));
  return model->ZeroGrad();
}

absl::Status DistributedOptimizer::Join() {
  ASSIGN_OR_RETURN(const auto model, SharedModel::Use(model_));
  return model->Join();
}

}  // namespace shardline
