#include "data/points/class_map.h"

#include <algorithm>

namespace shardline {

std::optional<int32_t> ClassMap::FromRaw(int32_t raw_id) const {
  for (int32_t id = 0; id < std::ssize(classes); ++id) {
    if (std::ranges::count(classes[id].raw_ids, raw_id) > 0) return id;
  }
  return std::nullopt;
}

const ClassMap& SemanticKittiClasses() {
  static const ClassMap map = {{
      {"unlabeled", {0, 1, 52, 99}},
      {"car", {10, 252}},
      {"bicycle", {11}},
      {"motorcycle", {15}},
      {"truck", {18, 258}},
      {"other_vehicle", {20, 13, 16, 256, 257, 259}},
      {"person", {30, 254}},
      {"bicyclist", {31, 253}},
      {"motorcyclist", {32, 255}},
      {"road", {40, 60}},
      {"parking", {44}},
      {"sidewalk", {48}},
      {"other_ground", {49}},
      {"building", {50}},
      {"fence", {51}},
      {"vegetation", {70}},
      {"trunk", {71}},
      {"terrain", {72}},
      {"pole", {80}},
      {"traffic_sign", {81}},
  }};
  return map;
}

const ClassMap& ScanNetClasses() {
  static const ClassMap map = {{
      {"wall", {1}},    {"floor", {2}},      {"cabinet", {3}},       {"bed", {4}},
      {"chair", {5}},   {"sofa", {6}},       {"table", {7}},         {"door", {8}},
      {"window", {9}},  {"bookshelf", {10}}, {"picture", {11}},      {"counter", {12}},
      {"desk", {14}},   {"curtain", {16}},   {"refrigerator", {24}}, {"shower_curtain", {28}},
      {"toilet", {33}}, {"sink", {34}},      {"bathtub", {36}},      {"other_furniture", {39}},
  }};
  return map;
}

}  // namespace shardline
