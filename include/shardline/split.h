#pragma once

#include <string_view>

namespace shardline {

// A part of a data set.
enum class Split { kTrain, kValidation, kTest };

constexpr std::string_view SplitName(Split split) {
  if (split == Split::kTrain) return "train";
  return split == Split::kValidation ? "validation" : "test";
}

}  // namespace shardline
