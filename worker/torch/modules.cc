// Embedding and DistributedOptimizer, the two faces that a distributed model has in C++.
#include <ATen/record_function.h>

#include <utility>

#include "common/catching.h"
#include "ops/torch/support.h"
#include "shardline/torch/distributed_optimizer.h"
#include "shardline/torch/embedding.h"
#include "worker/torch/torch_model.h"

namespace shardline {

using internal::DistributedModel;

namespace {

// Runs `call(rows)` on an embedding of `model`, and throws if that fails.
template <typename Call>
void WithRows(const std::weak_ptr<DistributedModel>& model, const std::string& table, Call call) {
  TORCH_CHECK(!model.expired(), "embedding ", table,
              ": its network has no DistributedOptimizer, or the worker is closed");
  const auto alive = ops::ValueOrThrow("embedding", DistributedModel::Use(model));
  const absl::Status status =
      call(*ops::ValueOrThrow("embedding", TorchModel::Of(*alive->bridge()).Find(table)));
  TORCH_CHECK(status.ok(), status.message());
}

}  // namespace

Embedding::Embedding(std::string name, int dim, float init_range)
    : table_(std::move(name)), dim_(dim), init_range_(init_range) {}

at::Tensor Embedding::forward(const at::Tensor& ids) {
  absl::StatusOr<at::Tensor> found;
  WithRows(model_, table_,
           [&](EmbeddingRows& rows) { return (found = rows.Lookup(ids)).status(); });
  return *std::move(found);
}

void Embedding::Prefetch(const at::Tensor& ids) {
  WithRows(model_, table_, [&](EmbeddingRows& rows) { return rows.Prefetch(ids); });
}

absl::StatusOr<DistributedOptimizer> DistributedOptimizer::Create(
    Worker& worker, torch::nn::Module& network, const DistributeOptions& options) {
  const std::vector<Embedding*> embeddings = ModulesIn<Embedding>(network);
  TorchModel::Parts parts = TorchModel::Parts::Of(network);
  for (const Embedding* each : embeddings)
    parts.embeddings.push_back({each->table_, each->dim_, each->init_range_});
  parts.network = network.weak_from_this();
  DistributedOptimizer optimizer;
  ASSIGN_OR_RETURN(optimizer.model_, TorchModel::Distribute(worker, std::move(parts), options));
  for (Embedding* each : embeddings) each->model_ = optimizer.model_;
  return optimizer;
}

absl::StatusOr<bool> DistributedOptimizer::Step(double weight) {
  RECORD_USER_SCOPE("shardline::step");
  ASSIGN_OR_RETURN(const auto model, DistributedModel::Use(model_));
  return model->Step({.weight = weight});
}

absl::Status DistributedOptimizer::ZeroGrad() {
  ASSIGN_OR_RETURN(const auto model, DistributedModel::Use(model_));
  return Catching([&] {
    RETURN_IF_ERROR(model->bridge()->view().Read());
    model->bridge()->view().ZeroGrad();
    return absl::OkStatus();
  });
}

absl::Status DistributedOptimizer::Join() {
  ASSIGN_OR_RETURN(const auto model, DistributedModel::Use(model_));
  return model->Join();
}

}  // namespace shardline
