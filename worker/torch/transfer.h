// Copies between the host and a trainer's device. On the CPU they copy nothing.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "common/buffer.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace shardline {

// Those of a contiguous float32 tensor, and none of an undefined one.
std::span<float> Floats(const at::Tensor& tensor);

// Where the weights of `network` are.
at::Device DeviceOf(const torch::nn::Module& network);

// Floats on the host that `device` can copy while the host goes on.
at::Tensor EmptyStaging(at::IntArrayRef shape, at::Device device);

// Does not wait. Unless `host` is from EmptyStaging, a GPU has no need of it afterwards.
at::Tensor Upload(const at::Tensor& host, at::Device device);

// Does not wait. The contiguous result has its values once the current stream has been waited for.
at::Tensor StartDownload(const at::Tensor& tensor);

// These share the memory of a contiguous tensor, and of bytes that are on `device`.
Buffer AsBuffer(const at::Tensor& tensor);
at::Tensor AsTensor(const Buffer& bytes, at::Device device);

}  // namespace shardline
