#include "data/graph/demo.h"

#include "common/random.h"

namespace shardline {
namespace {

constexpr int32_t kNodes = 6000;
constexpr int32_t kClasses = 6;
constexpr int kEdgesPerNode = 5;
constexpr int kPercentWithinClass = 75;
constexpr int64_t kDim = 32;
constexpr float kNoise = 5;

}  // namespace

GraphParts GenerateDemoGraph() {
  Random random(Fingerprint("demo graph"));
  std::vector<float> centers(kClasses * kDim);
  for (float& value : centers) value = random.Signed();

  GraphParts parts{.classes = kClasses, .features = {.dim = kDim}};
  for (int32_t node = 0; node < kNodes; ++node) {
    const int32_t label = node % kClasses;
    parts.keys.push_back(node);
    parts.labels.emplace_back(node, label);
    for (int64_t j = 0; j < kDim; ++j) {
      parts.features.values.push_back(centers[label * kDim + j] + kNoise * random.Signed());
    }
    for (int i = 0; i < kEdgesPerNode; ++i) {
      auto other = static_cast<int32_t>(random.Below(kNodes));
      if (random.Below(100) < kPercentWithinClass) other += label - other % kClasses;
      parts.edges.emplace_back(node, other);
    }
  }
  return parts;
}

}  // namespace shardline
