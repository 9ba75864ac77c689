#include "worker/torch/torch_model.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>

#include "common/catching.h"
#include "worker/torch/c10d.h"
#include "worker/torch/torch_device.h"
#include "worker/worker_state.h"

namespace shardline {

using at::Tensor;

TorchModel::Tensors TorchModel::Tensors::Of(const torch::nn::Module& network) {
  return {network.named_parameters().pairs(), network.named_buffers().pairs()};
}

TorchModel::Parts TorchModel::Parts::Of(torch::nn::Module& network) {
  return {.tensors = Tensors::Of(network), .norms = ModulesIn<BatchNorm>(network)};
}

std::optional<size_t> TorchModel::PlaceOf(const std::string& name, const Tensor& tensor) const {
  if (const auto named = places_.find(name); named != places_.end()) return named->second;
  const auto same = std::ranges::find_if(
      weights_, [&](const Weight& other) { return other.tensor.is_same(tensor); });
  return same == weights_.end() ? std::nullopt : std::optional<size_t>(same - weights_.begin());
}

absl::Status TorchModel::Add(const std::string& name, const Tensor& tensor, bool buffer) {
  if (!tensor.defined()) return absl::OkStatus();
  if (const std::optional<size_t> tied = PlaceOf(name, tensor)) {
    places_[name] = *tied;
    layout_.dense[*tied].aliases.push_back(name);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckUsable(tensor.device(), name));
  if (tensor.scalar_type() != at::kFloat || tensor.layout() != at::kStrided ||
      tensor.numel() == 0 || (buffer && !tensor.isfinite().all().item<bool>())) {
    return absl::OkStatus();
  }
  if (weights_.empty()) where_ = tensor.device();
  if (tensor.device() != where_) {
    return BadInput(layout_.dense[0].name, " is on ", where_.str(), " and ", name, " on ",
                    tensor.device().str(), ", but a trainer has one device");
  }
  for (size_t i = 0; !buffer && i < weights_.size(); ++i) {
    if (weights_[i].tensor.const_data_ptr() != tensor.const_data_ptr()) continue;
    return BadInput(layout_.dense[i].name, " and ", name,
                    " share their memory; to tie them, make them one parameter");
  }
  places_[name] = weights_.size();
  weights_.push_back({tensor});
  layout_.dense.push_back({name, tensor.sizes().vec(), tensor.numel(), buffer});
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<TorchModel>> TorchModel::Create(Job& job, Parts parts) {
  return Catching([&]() -> absl::StatusOr<std::unique_ptr<TorchModel>> {
    std::unique_ptr<TorchModel> made(new TorchModel(job));
    for (const auto& [name, tensor] : parts.tensors.parameters)
      RETURN_IF_ERROR(made->Add(name, tensor, false));
    for (const auto& [name, tensor] : parts.tensors.buffers)
      RETURN_IF_ERROR(made->Add(name, tensor, true));
    RETURN_IF_ERROR(made->Rebind(parts.tensors));
    RETURN_IF_ERROR(made->Read());
    std::vector<Model::Embedding>& distinct = made->layout_.embeddings;
    for (const Model::Embedding& each : parts.embeddings) {
      const auto first = std::ranges::find(distinct, each.name, &Model::Embedding::name);
      if (first == distinct.end()) {
        distinct.push_back(each);
      } else if (first->dim != each.dim ||
                 internal::SettingsOf(*first) != internal::SettingsOf(each)) {
        return BadInput("two embeddings are called ", each.name, ", with different settings");
      }
    }
    made->layout_.synchronized = !parts.norms.empty();
    made->norms_ = std::move(parts.norms);
    made->network_ = parts.network;
    made->device_ = MakeDevice(job, made->where_);
    return made;
  });
}

absl::StatusOr<std::weak_ptr<internal::DistributedModel>> TorchModel::Distribute(
    Worker& worker, Parts parts, const DistributeOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<TorchModel> model,
                   Create(internal::WorkerState::Of(worker).job, std::move(parts)));
  return Catching([&] {
    // Trainer 0 does not send these to the others.
    std::vector<std::string> facts;
    for (const auto& frozen : std::span(model->plain_).first(model->plain_parameters_)) {
      for (const auto& [layout, bytes] : ToPlainTensors({frozen})) {
        if (!bytes.empty())
          facts.push_back(absl::StrCat("the frozen ", layout.name, " with the checksum ",
                                       FileDigest::Of(bytes).crc32c));
      }
    }
    return internal::DistributedModel::Create(worker, std::move(model), options, std::move(facts));
  });
}

absl::Status TorchModel::Rebind(const Tensors& tensors) {
  std::vector<Tensor> found(weights_.size());
  NamedTensors plain;
  size_t plain_parameters = 0;
  for (const NamedTensors* list : {&tensors.parameters, &tensors.buffers}) {
    plain_parameters = plain.size();
    for (const auto& [name, tensor] : *list) {
      if (!tensor.defined()) continue;
      const std::optional<size_t> place = PlaceOf(name, tensor);
      if (!place) {
        plain.emplace_back(name, tensor);
      } else if (const Tensor before = std::exchange(found[*place], tensor);
                 before.defined() && !before.is_same(tensor)) {
        return BadInput(name, " is no longer tied to ", layout_.dense[*place].name,
                        "; a distributed model must keep its ties");
      }
    }
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined())
      return BadInput(layout_.dense[i].name,
                      " has been removed; a distributed model must keep its weights");
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].is_same(weights_[i].tensor)) weights_[i] = {found[i]};
  }
  plain_ = std::move(plain);
  plain_parameters_ = plain_parameters;
  return absl::OkStatus();
}

absl::Status TorchModel::Read() {
  if (const std::shared_ptr<torch::nn::Module> network = network_.lock()) {
    RETURN_IF_ERROR(Rebind(Tensors::Of(*network)));
    for (const BatchNorm* norm : ModulesIn<BatchNorm>(*network)) {
      if (synchronizes_ && norm->bridge_.expired())
        return BadInput(
            "a BatchNorm is new since the model was distributed, and is not synchronised");
    }
  }
  for (const auto& [name, tensor] : std::span(plain_).first(plain_parameters_)) {
    if (!tensor.requires_grad() || tensor.numel() == 0) continue;
    if (tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided) {
      return BadInput("parameter ", name,
                      " is new since the model was distributed, and would never be trained");
    }
    return BadInput("parameter ", name, " is a ", tensor.toString(),
                    ", and must be dense float32 or frozen");
  }
  for (size_t i = 0; i < weights_.size(); ++i) {
    auto& [tensor, values, gradient, hook] = weights_[i];
    if (tensor.scalar_type() != at::kFloat || tensor.layout() != at::kStrided ||
        tensor.device() != where_ || tensor.sizes() != layout_.dense[i].shape) {
      return BadInput(layout_.dense[i].name, " has become a ", tensor.toString(),
                      c10::str(tensor.sizes()),
                      "; a distributed model must keep its dtype, shapes and device");
    }
    values.reset();
    if (hook == nullptr && !overlapping_.expired() && tensor.requires_grad() && tensor.is_leaf())
      Hook(i);
  }
  return absl::OkStatus();
}

void TorchModel::Hook(size_t index) {
  using torch::autograd::variable_list;
  const auto note = [weak = overlapping_, index](const variable_list& outputs,
                                                 const variable_list&) {
    RECORD_USER_SCOPE("shardline::overlap");
    if (const std::shared_ptr<Bridge> bridge = weak.lock()) bridge->NoteGradient(index);
    return outputs;
  };
  // A tensor keeps its accumulator only as long as something else does.
  const auto accumulator = torch::autograd::impl::grad_accumulator(weights_[index].tensor);
  const auto key =
      accumulator->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(note));
  weights_[index].hook = {accumulator.get(),
                          [accumulator, key](void*) { accumulator->del_post_hook(key); }};
}

absl::StatusOr<std::unique_ptr<Collectives>> TorchModel::Connect(size_t bytes) {
  return ConnectCollectives(job_, *device_, MakeProcessGroups(where_), bytes);
}

void TorchModel::Attach(const std::shared_ptr<Bridge>& bridge) {
  embeddings_ = std::make_unique<EmbeddingRows>(*bridge);
  synchronizes_ = bridge->synchronizes();
  for (BatchNorm* norm : std::exchange(norms_, {}))
    norm->bridge_ = synchronizes_ ? bridge : nullptr;
  if (bridge->overlaps()) overlapping_ = bridge;
}

absl::StatusOr<size_t> TorchModel::FindEmbedding(std::string_view name) const {
  const auto found = std::ranges::find(layout_.embeddings, name, &Model::Embedding::name);
  if (found == layout_.embeddings.end()) return BadInput("the model has no embedding ", name);
  return found - layout_.embeddings.begin();
}

float* TorchModel::values(size_t index) {
  auto& [tensor, values, gradient, hook] = weights_[index];
  if (tensor.is_contiguous()) return tensor.data_ptr<float>();
  if (!values.defined()) values = tensor.detach().contiguous();
  return values.data_ptr<float>();
}

const float* TorchModel::gradient(size_t index) {
  auto& [tensor, values, gradient, hook] = weights_[index];
  // A pass may follow a change that no Read has seen yet.
  if (!tensor.is_leaf() || !tensor.grad().defined() || tensor.device() != where_ ||
      tensor.sizes() != layout_.dense[index].shape)
    return nullptr;
  const Tensor& own = tensor.grad();
  if (own.layout() == at::kStrided && own.scalar_type() == at::kFloat && own.is_contiguous())
    return own.const_data_ptr<float>();
  gradient = own.detach().to_dense().to(at::kFloat).contiguous();
  return gradient.const_data_ptr<float>();
}

void TorchModel::NoteWritten(size_t index) {
  const auto& [tensor, values, gradient, hook] = weights_[index];
  if (values.defined()) tensor.detach().copy_(values);
  // So that autograd refuses a graph that was built on the old values.
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

void TorchModel::ZeroGrad() {
  for (Weight& weight : weights_) {
    weight.tensor.mutable_grad().reset();
    weight.gradient.reset();
  }
  if (embeddings_ != nullptr) TakeRowGradients();
}

}  // namespace shardline
