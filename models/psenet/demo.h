#pragma once

#include "models/psenet/scenes.h"

namespace shardline::psenet {

inline constexpr int kDemoSide = 128;

// Square images of words among shapes, to train and to test on. They are the same on every call.
SceneSplits GenerateScenes();

}  // namespace shardline::psenet
