// The embedding modules and DistributedOptimizer, the faces that a distributed model has in C++.
#include <ATen/record_function.h>

#include <utility>

#include "common/catching.h"
#include "ops/torch/support.h"
#include "shardline/torch/distributed_optimizer.h"
#include "shardline/torch/embedding.h"
#include "worker/torch/torch_model.h"

namespace shardline {

using internal::DistributedModel;

constexpr const char* kNotDistributed =
    ": its network has no DistributedOptimizer, or the worker is closed";

// The inputs of one or more modules, for one lookup. It throws on an error.
class internal::EmbeddingCall {
 public:
  EmbeddingCall(const Embedding& module, const EmbeddingCollection::Input& input, bool pools) {
    Add(module, input, pools);
  }

  // `inputs` must not be empty.
  EmbeddingCall(const std::map<std::string, std::shared_ptr<Embedding>>& members,
                const EmbeddingCollection::Inputs& inputs) {
    for (const auto& [key, input] : inputs) {
      TORCH_CHECK(members.contains(key), "the collection has no embedding for the key ", key);
      Add(*members.at(key), input, /*pools=*/true);
    }
  }

  std::vector<at::Tensor> LookUp() {
    absl::StatusOr<std::vector<at::Tensor>> found = view().embeddings().LookUp(inputs_);
    TORCH_CHECK(found.ok(), found.status().message());
    return *std::move(found);
  }

  void Prefetch() {
    const absl::Status status = view().embeddings().Prefetch(inputs_);
    TORCH_CHECK(status.ok(), status.message());
  }

 private:
  void Add(const Embedding& module, const EmbeddingCollection::Input& input, bool pools) {
    TORCH_CHECK(!module.model_.expired(), "embedding ", module.table_, kNotDistributed);
    model_ = ops::ValueOrThrow("embedding", DistributedModel::Use(module.model_));
    Pooling pooling = Pooling::kNone;
    if (const auto* bag = module.as<EmbeddingBag>(); bag != nullptr && pools)
      pooling = bag->mode() == EmbeddingBag::Mode::kSum ? Pooling::kSum : Pooling::kMean;
    inputs_.push_back({ops::ValueOrThrow("embedding", view().FindEmbedding(module.table_)), pooling,
                       input.ids, input.offsets, input.weights});
  }

  TorchModel& view() const { return TorchModel::Of(*model_->bridge()); }

  std::shared_ptr<DistributedModel> model_;
  std::vector<EmbeddingRows::Input> inputs_;
};

using internal::EmbeddingCall;

Embedding::Embedding(std::string name, int dim, float init_range, EmbeddingRules rules)
    : table_(std::move(name)), dim_(dim), init_range_(init_range), rules_(std::move(rules)) {}

at::Tensor Embedding::forward(const at::Tensor& ids) {
  return EmbeddingCall(*this, {ids}, /*pools=*/false).LookUp()[0];
}

void Embedding::Prefetch(const at::Tensor& ids) {
  EmbeddingCall(*this, {ids}, /*pools=*/false).Prefetch();
}

Table Embedding::table() const {
  TORCH_CHECK(!model_.expired(), "embedding ", table_, kNotDistributed);
  const auto model = ops::ValueOrThrow("embedding", DistributedModel::Use(model_));
  return model->TableOf(
      ops::ValueOrThrow("embedding", TorchModel::Of(*model->bridge()).FindEmbedding(table_)));
}

EmbeddingBag::EmbeddingBag(std::string name, int dim, Mode mode, float init_range,
                           EmbeddingRules rules)
    : Embedding(std::move(name), dim, init_range, std::move(rules)), mode_(mode) {}

at::Tensor EmbeddingBag::forward(const at::Tensor& ids, const at::Tensor& offsets,
                                 const at::Tensor& weights) {
  return EmbeddingCall(*this, {ids, offsets, weights}, /*pools=*/true).LookUp()[0];
}

EmbeddingCollection::EmbeddingCollection(std::map<std::string, std::shared_ptr<Embedding>> members)
    : members_(std::move(members)) {
  for (const auto& [key, member] : members_) register_module(key, member);
}

std::map<std::string, at::Tensor> EmbeddingCollection::forward(const Inputs& inputs) {
  std::map<std::string, at::Tensor> rows;
  if (inputs.empty()) return rows;
  const std::vector<at::Tensor> found = EmbeddingCall(members_, inputs).LookUp();
  for (size_t i = 0; const auto& [key, input] : inputs) rows[key] = found[i++];
  return rows;
}

void EmbeddingCollection::Prefetch(const Inputs& inputs) {
  if (!inputs.empty()) EmbeddingCall(members_, inputs).Prefetch();
}

absl::StatusOr<DistributedOptimizer> DistributedOptimizer::Create(
    Worker& worker, torch::nn::Module& network, const DistributeOptions& options) {
  const std::vector<Embedding*> embeddings = ModulesIn<Embedding>(network);
  TorchModel::Parts parts = TorchModel::Parts::Of(network);
  for (const Embedding* each : embeddings)
    parts.embeddings.push_back({each->table_, each->dim_, each->init_range_, each->rules_});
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
