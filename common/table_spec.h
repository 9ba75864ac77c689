// What follows from a table's specification, for both sides of the wire.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "proto/table.pb.h"

namespace shardline {

inline constexpr int kMaxRowFloats = 1 << 20;

absl::Status ValidateSpec(const proto::TableSpec& spec);

// How many floats of state the optimizer keeps for each weight.
int StateSlots(const proto::Optimizer& optimizer);

// Such as "lazy_adam".
std::string OptimizerName(const proto::Optimizer& optimizer);

// The elements of a dense tensor; 0 for a sparse table or an impossible shape.
int64_t TensorElements(const proto::TableSpec& spec);

// "[602, 128]" for a dense tensor, "[any, 64]" for a sparse table.
std::string ShapeText(const proto::TableSpec& spec);

}  // namespace shardline
