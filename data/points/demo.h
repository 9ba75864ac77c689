#pragma once

#include <cstdint>

#include "data/points/point_cloud.h"

namespace shardline {

// A small generated room with colours and labels: floor 0, walls 1, boxes 2, balls 3 and poles 4.
// Colour only hints at the class, so a network has to use shape as well.
PointCloud GenerateRoom(uint64_t key);

}  // namespace shardline
