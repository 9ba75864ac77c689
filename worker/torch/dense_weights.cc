#include "worker/torch/dense_weights.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cstring>

#include "common/status.h"
#include "ops/torch/kernels.h"
#include "worker/torch/transfer.h"

namespace shardline::internal {

using at::Tensor;

namespace {

// The strategy overwrites the result, so it is a copy unless only the parameter can see `gradient`.
Tensor Scaled(const Tensor& gradient, double weight) {
  const bool alone = gradient.layout() == at::kStrided && gradient.is_contiguous() &&
                     gradient.use_count() == 1 && gradient.storage().use_count() == 1;
  if (!alone) return gradient.to_dense().mul(weight);
  return weight == 1 ? gradient : gradient.mul_(weight);
}

}  // namespace

absl::Status CheckUsable(at::Device device, std::string_view what) {
  if (device.is_cpu() || device.type() == ops::GpuType()) return absl::OkStatus();
  return BadInput(what, " is on the device ", device.str(), ", which this build cannot use");
}

absl::Status DenseWeights::Add(const std::string& name, const Tensor& tensor, bool statistic) {
  const auto is_tied = [&](const Weight& other) { return other.tensor.is_same(tensor); };
  if (!tensor.defined() || tensor.numel() == 0 || std::ranges::any_of(weights_, is_tied)) {
    return absl::OkStatus();
  }
  if (tensor.scalar_type() != at::kFloat || tensor.layout() != at::kStrided) {
    if (statistic) return absl::OkStatus();
    return BadInput("parameter ", name, " is a ", tensor.toString(), ", and must be dense float32");
  }
  RETURN_IF_ERROR(CheckUsable(tensor.device(), name));
  if (statistic && !tensor.isfinite().all().item<bool>()) return absl::OkStatus();
  if (weights_.empty()) device_ = tensor.device();
  if (tensor.device() != device_) {
    return BadInput(weights_[0].layout.name, " is on ", device_.str(), " and ", name, " on ",
                    tensor.device().str(), ", but a trainer has one device");
  }
  weights_.push_back({{name, tensor.sizes().vec(), tensor.numel(), statistic}, tensor});
  return absl::OkStatus();
}

absl::StatusOr<DenseWeights> DenseWeights::Create(const NamedTensors& parameters,
                                                  const NamedTensors& buffers) {
  DenseWeights made;
  for (const auto& [name, tensor] : parameters) RETURN_IF_ERROR(made.Add(name, tensor, false));
  for (const auto& [name, tensor] : buffers) RETURN_IF_ERROR(made.Add(name, tensor, true));
  return made;
}

std::vector<WeightLayout::Dense> DenseWeights::Layout() const {
  std::vector<WeightLayout::Dense> layout;
  layout.reserve(weights_.size());
  for (const Weight& weight : weights_) layout.push_back(weight.layout);
  return layout;
}

absl::Status DenseWeights::CheckForm(const Weight& weight) const {
  const Tensor& tensor = weight.tensor;
  if (tensor.scalar_type() == at::kFloat && tensor.device() == device_ &&
      tensor.sizes() == weight.layout.shape) {
    return absl::OkStatus();
  }
  return BadInput(weight.layout.name, " has become a ", tensor.toString(), c10::str(tensor.sizes()),
                  "; a distributed model must keep its dtype, shapes and device");
}

std::vector<std::span<float>> DenseWeights::CopyValues(std::vector<Tensor>& held) const {
  std::vector<std::span<float>> values;
  values.reserve(weights_.size());
  for (const Weight& weight : weights_) {
    const Tensor& copy = held.emplace_back(EmptyStaging(weight.layout.shape, device_));
    values.push_back(Floats(copy.copy_(weight.tensor.detach())));
  }
  return values;
}

absl::Status DenseWeights::CheckUnchanged() const {
  const auto bits = [](const Tensor& tensor) { return tensor.detach().view(at::kInt); };
  std::vector<const Weight*> parameters;
  std::vector<Tensor> changes;
  for (const Weight& each : weights_) {
    RETURN_IF_ERROR(CheckForm(each));
    if (each.layout.statistic) continue;
    if (device_.is_cpu() && each.tensor.is_contiguous() &&
        std::memcmp(each.tensor.const_data_ptr(), each.fetched.const_data_ptr(),
                    each.tensor.nbytes()) == 0)
      continue;
    parameters.push_back(&each);
    changes.push_back(bits(each.tensor).ne(bits(each.fetched)).any());
  }
  if (changes.empty()) return absl::OkStatus();
  // Together, so that a GPU is waited for only once.
  const Tensor changed = at::stack(changes).cpu().nonzero();
  if (changed.numel() == 0) return absl::OkStatus();
  return BadInput("parameter ", parameters[changed[0].item<int64_t>()]->layout.name,
                  " was changed in place, which the job would undo; set weights before "
                  "distributing the model, or load a checkpoint");
}

absl::StatusOr<std::vector<std::span<float>>> DenseWeights::TakeGradients(
    double weight, bool on_gpu, std::vector<Tensor>& held) {
  const at::NoGradGuard no_grad;
  RETURN_IF_ERROR(CheckUnchanged());
  std::vector<std::span<float>> gradients;
  for (Weight& each : weights_) {
    Tensor gradient;
    if (each.layout.statistic) {
      each.live = each.live || !each.tensor.equal(each.fetched);
      if (each.live && weight > 0) gradient = each.tensor.mul(-weight);
    } else if (each.tensor.grad().defined() && weight > 0) {
      each.live = true;
      gradient = Scaled(each.tensor.grad(), weight);
    }
    if (gradient.defined()) gradient = on_gpu ? gradient.contiguous() : StartDownload(gradient);
    gradients.push_back(Floats(held.emplace_back(gradient)));
  }
  AwaitDownloads(device_);
  ZeroGrad();
  return gradients;
}

void DenseWeights::ZeroGrad() {
  for (const Weight& weight : weights_) weight.tensor.mutable_grad().reset();
}

absl::Status DenseWeights::Fetch(Strategy& strategy, bool all) {
  const at::NoGradGuard no_grad;
  std::vector<Tensor> rooms(weights_.size());
  WeightValues wanted;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Weight& weight = weights_[i];
    RETURN_IF_ERROR(CheckForm(weight));
    if (all || weight.live || weight.tensor.requires_grad()) {
      const bool direct = device_.is_cpu() && weight.tensor.is_contiguous();
      rooms[i] = direct ? weight.tensor : EmptyStaging(weight.layout.shape, device_);
    }
    wanted.dense.push_back(Floats(rooms[i]));
  }
  RETURN_IF_ERROR(strategy.FetchForStep(wanted).get());
  for (size_t i = 0; i < weights_.size(); ++i) {
    Weight& weight = weights_[i];
    if (!rooms[i].defined()) continue;
    if (rooms[i].is_same(weight.tensor)) {
      // So that autograd refuses a graph that was built on the old values.
      weight.tensor.unsafeGetTensorImpl()->bump_version();
    } else {
      weight.tensor.copy_(rooms[i], /*non_blocking=*/true);
    }
    if (weight.layout.statistic && weight.live) {
      weight.fetched = Tensor();
    } else if (weight.fetched.defined()) {
      weight.fetched.copy_(weight.tensor);
    } else {
      weight.fetched = weight.tensor.clone(at::MemoryFormat::Contiguous);
    }
  }
  return absl::OkStatus();
}

}  // namespace shardline::internal
