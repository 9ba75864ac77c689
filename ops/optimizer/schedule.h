#pragma once

#include <cstdint>

#include "proto/table.pb.h"

namespace shardline {

// The factor on the learning rate for a trainer that has already taken `steps` steps.
double ScheduleFactor(const proto::Schedule& schedule, int64_t steps);

}  // namespace shardline
