#pragma once

#include "absl/container/flat_hash_map.h"
#include "shardline/torch/batch_norm.h"
#include "worker/distributed_model.h"
#include "worker/torch/embedding_rows.h"
#include "worker/torch/plain_tensors.h"

namespace shardline {

// The modules of one type in `network`, which may itself be one.
template <typename Module>
std::vector<Module*> ModulesIn(torch::nn::Module& network) {
  std::vector<Module*> found = {network.as<Module>()};
  for (const auto& module : network.modules(/*include_self=*/false))
    found.push_back(module->as<Module>());
  std::erase(found, nullptr);
  return found;
}

// A network of LibTorch's, as the bridge sees it. Its user may change the tensors in
// any way between calls. Its functions may throw.
class TorchModel final : public ModelView {
 public:
  // A tensor that is tied comes once for each of its names.
  struct Tensors {
    static Tensors Of(const torch::nn::Module& network);

    NamedTensors parameters;
    NamedTensors buffers;
  };
  struct Parts {
    // All but the embeddings.
    static Parts Of(torch::nn::Module& network);

    Tensors tensors;
    // A name may repeat.
    std::vector<Model::Embedding> embeddings;
    std::vector<BatchNorm*> norms;
    // If it is set, each Read first takes up the tensors that this has then.
    std::weak_ptr<torch::nn::Module> network;
  };

  // Float32 parameters and finite float32 buffers become the dense weights, and the other buffers
  // and frozen parameters plain tensors. The norms must live until Attach, and `job` as long as the
  // result.
  static absl::StatusOr<std::unique_ptr<TorchModel>> Create(Job& job, Parts parts);
  // For a program's own loop.
  static absl::StatusOr<std::weak_ptr<internal::DistributedModel>> Distribute(
      Worker& worker, Parts parts, const DistributeOptions& options);
  static TorchModel& Of(const Bridge& bridge) { return static_cast<TorchModel&>(bridge.view()); }

  // Takes up the tensors that the network has now, which may have replaced the earlier ones.
  absl::Status Rebind(const Tensors& tensors);
  absl::StatusOr<size_t> FindEmbedding(std::string_view name) const;
  // After Attach.
  EmbeddingRows& embeddings() { return *embeddings_; }

  const WeightLayout& layout() const override { return layout_; }
  Device& device() override { return *device_; }
  absl::StatusOr<std::unique_ptr<Collectives>> Connect(size_t bytes) override;
  void Attach(const std::shared_ptr<Bridge>& bridge) override;
  absl::Status Read() override;
  float* values(size_t index) override;
  const float* gradient(size_t index) override;
  bool trainable(size_t index) const override { return weights_[index].tensor.requires_grad(); }
  void NoteWritten(size_t index) override;
  std::vector<OwnedRows> TakeRowGradients() override { return embeddings_->TakeGradients(); }
  void ZeroGrad() override;
  void RenewRows(bool stale_will_do) override { embeddings_->Renew(stale_will_do); }
  std::vector<PlainTensor> PlainTensors() override { return ToPlainTensors(plain_); }
  absl::Status LoadPlainTensors(const Safetensors& saved, bool assign) override {
    return shardline::LoadPlainTensors(saved, plain_, assign);
  }

 private:
  struct Weight {
    at::Tensor tensor;
    // Contiguous copies, if they are not so themselves.
    at::Tensor values;
    at::Tensor gradient;
    // Tells the bridge of each gradient, until it is released.
    std::shared_ptr<void> hook;
  };

  explicit TorchModel(Job& job) : job_(job) {}
  absl::Status Add(const std::string& name, const at::Tensor& tensor, bool buffer);
  std::optional<size_t> PlaceOf(const std::string& name, const at::Tensor& tensor) const;
  void Hook(size_t index);

  Job& job_;
  WeightLayout layout_;
  at::Device where_ = at::kCPU;
  std::unique_ptr<Device> device_;
  std::vector<Weight> weights_;
  // Of every name of a weight.
  absl::flat_hash_map<std::string, size_t> places_;
  NamedTensors plain_;
  // The first of those are parameters.
  size_t plain_parameters_ = 0;
  std::vector<BatchNorm*> norms_;
  bool synchronizes_ = false;
  std::weak_ptr<torch::nn::Module> network_;
  std::unique_ptr<EmbeddingRows> embeddings_;
  // Set if it sums gradients during the backward pass.
  std::weak_ptr<Bridge> overlapping_;
};

}  // namespace shardline
