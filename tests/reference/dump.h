#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <map>
#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "common/status.h"

namespace shardline {

// Writes `tensors` as safetensors of float64 and int64, with the weights/ and gradients/ of
// `network`.
inline absl::Status WriteDump(std::map<std::string, at::Tensor> tensors,
                              const torch::nn::Module& network, const char* path) {
  for (const auto& parameter : network.named_parameters()) {
    tensors["weights/" + parameter.key()] = parameter.value();
    tensors["gradients/" + parameter.key()] = parameter->grad();
  }
  std::vector<TensorLayout> layout;
  layout.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    layout.push_back({name, tensor.is_floating_point() ? "F64" : "I64", tensor.sizes().vec()});
  }
  ASSIGN_OR_RETURN(SafetensorsWriter file, SafetensorsWriter::Create(path, layout));
  for (size_t index = 0; const auto& [name, tensor] : tensors) {
    const at::Tensor flat =
        tensor.to(tensor.is_floating_point() ? at::kDouble : at::kLong).contiguous();
    RETURN_IF_ERROR(
        file.Append(index++, {static_cast<const char*>(flat.data_ptr()), flat.nbytes()}));
  }
  return file.Finish().status();
}

}  // namespace shardline
