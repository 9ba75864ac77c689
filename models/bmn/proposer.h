#pragma once

#include <cstdint>
#include <memory>

#include "models/bmn/dataset.h"
#include "models/bmn/proposals.h"
#include "models/bmn/shape.h"
#include "worker/model.h"

namespace shardline::bmn {

// BMN as a Model. `shape` must be valid.
std::unique_ptr<Model> MakeProposer(Dataset dataset, const NetworkShape& shape, const SoftNms& nms,
                                    uint64_t seed);

}  // namespace shardline::bmn
