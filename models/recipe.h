#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "worker/model.h"

namespace shardline {

class Job;

// A model's own settings, and the way from them to the model.
class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual void AddTo(Options& options) = 0;

  // Reads `data`, which is a path, "demo" or empty. The first weights must follow from `seed`.
  // `job` outlives the model, and is only for a recipe that keeps its data on the pservers to join.
  virtual absl::StatusOr<std::unique_ptr<Model>> Build(const std::string& data, uint64_t seed,
                                                       Job& job) const = 0;
};

}  // namespace shardline
