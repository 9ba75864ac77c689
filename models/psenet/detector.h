#pragma once

#include <cstdint>
#include <memory>

#include "models/psenet/decoder.h"
#include "models/psenet/sample.h"
#include "models/psenet/scenes.h"
#include "models/psenet/shape.h"
#include "shardline/torch/model.h"

namespace shardline::psenet {

struct DetectorSettings {
  NetworkShape shape;
  Sampling sampling;
  Decoding decoding;
};

// PSENet as a Model. The scenes to train on must have their truth. Unless `backbone` is empty, it
// is a safetensors file of a ResNet.
absl::StatusOr<std::unique_ptr<Model>> MakeDetector(SceneSplits scenes,
                                                    const DetectorSettings& settings, uint64_t seed,
                                                    const std::filesystem::path& backbone);

}  // namespace shardline::psenet
