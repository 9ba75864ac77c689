#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "shardline/torch/model.h"

namespace shardline {

// Sets the weights and statistics of `network` whose names begin with `prefix` to the tensors of a
// safetensors file, which names them without it. Sets all of them or none, and logs what was and
// was not loaded.
absl::Status LoadPretrained(torch::nn::Module& network, std::string_view prefix,
                            const std::filesystem::path& path);

}  // namespace shardline
