#pragma once

#include <cstdint>
#include <memory>

#include "models/minkunet/architecture.h"
#include "models/minkunet/dataset.h"
#include "shardline/torch/model.h"

namespace shardline::minkunet {

// Learns by cross-entropy over labelled voxels. Each point takes its voxel's prediction, and it is
// points that are scored.
std::unique_ptr<Model> MakeSegmenter(Dataset dataset, const NetworkShape& shape, uint64_t seed);

}  // namespace shardline::minkunet
