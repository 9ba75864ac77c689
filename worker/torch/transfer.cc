#include "worker/torch/transfer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <torch/nn/module.h>

namespace shardline {

std::span<float> Floats(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

at::Device DeviceOf(const torch::nn::Module& network) {
  const std::vector<at::Tensor> parameters = network.parameters();
  return parameters.empty() ? at::kCPU : parameters[0].device();
}

at::Tensor EmptyStaging(at::IntArrayRef shape, at::Device device) {
  return at::empty(shape, at::TensorOptions(at::kFloat).pinned_memory(!device.is_cpu()));
}

at::Tensor Upload(const at::Tensor& host, at::Device device) {
  if (device.is_cpu()) return host;
  return host.pin_memory().to(device, host.scalar_type(), /*non_blocking=*/true);
}

at::Tensor StartDownload(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor.contiguous();
  return at::empty(tensor.sizes(), tensor.options().device(at::kCPU).pinned_memory(true))
      .copy_(tensor, /*non_blocking=*/true);
}

Buffer AsBuffer(const at::Tensor& tensor) {
  return {{static_cast<char*>(tensor.data_ptr()), [tensor](char*) {}}, tensor.nbytes()};
}

at::Tensor AsTensor(const Buffer& bytes, at::Device device) {
  return at::from_blob(
      bytes.data(), {static_cast<int64_t>(bytes.size())}, [bytes](void*) {},
      at::device(device).dtype(at::kByte), device);
}

}  // namespace shardline
