// The tensors of a model that a checkpoint keeps as they are: those that are not float32, such as
// counters and masks.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/saved_rows.h"
#include "shardline/table.h"

namespace shardline {

struct PlainTensor {
  TensorLayout layout;
  std::string bytes;
};

// Beside them, the state of an optimizer of the program's own, as bytes that only its front reads.
inline constexpr const char* kOwnOptimizerState = "@optimizer";

// Adds their file to the folder `draft` and to `manifest`, unless there are none.
absl::Status WritePlainTensors(std::vector<PlainTensor> tensors, const std::filesystem::path& draft,
                               proto::Manifest& manifest);

// Verifies the checksum. A checkpoint without the file has no such tensors.
absl::StatusOr<Safetensors> ReadPlainTensors(const Checkpoint& checkpoint);

// For a load that is not strict: each of a model's `own` tensors, with the saved values where the
// type and shape match. It refers to the bytes of both arguments. Adds the names to `report`, which
// must have those of the tables already.
Safetensors MatchPlainTensors(const Safetensors& saved, const std::vector<PlainTensor>& own,
                              bool weights_only, LoadReport& report);

}  // namespace shardline
