// Which device a trainer computes on.
#pragma once

#include <c10/core/Device.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "shardline/torch/model.h"

namespace shardline {

// Fails if `--device` is "cuda" and there is no GPU to use.
absl::Status CheckDevice(std::string_view flag);

// The device that `--device` and the process's rank on its machine pick. Makes it the current one.
absl::StatusOr<c10::Device> TakeDevice(std::string_view flag, const Cluster& cluster);

// Moves the network to that device.
absl::Status PlaceModel(Model& model, std::string_view flag, const Cluster& cluster);

}  // namespace shardline
