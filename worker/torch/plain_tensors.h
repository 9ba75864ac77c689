#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "checkpoint/plain_tensors.h"

namespace shardline {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// Copies to the host. A sparse tensor gives those of its indices and its values. Throws for a type
// that safetensors lacks.
std::vector<PlainTensor> ToPlainTensors(const NamedTensors& tensors);

// As ModelView's. A tensor without elements takes the shape that was saved.
absl::Status LoadPlainTensors(const Safetensors& saved, const NamedTensors& tensors, bool assign);

}  // namespace shardline
