#pragma once

#include <cstdint>
#include <memory>

#include "models/bmn/dataset.h"
#include "models/bmn/proposals.h"
#include "models/bmn/shape.h"
#include "shardline/torch/model.h"

namespace shardline::bmn {

struct ProposerSettings {
  // Must be valid.
  NetworkShape shape;
  SoftNms nms;
  // As in PredictionFiles.
  std::filesystem::path candidate_folder;
};

// BMN as a Model.
std::unique_ptr<Model> MakeProposer(Dataset dataset, const ProposerSettings& settings,
                                    uint64_t seed);

}  // namespace shardline::bmn
