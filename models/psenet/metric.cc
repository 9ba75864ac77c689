#include "models/psenet/metric.h"

#include <algorithm>
#include <vector>

#include "models/psenet/polygon.h"

namespace shardline::psenet {

void Matches::Add(std::span<const TextBox> truth, std::span<const TextBox> found) {
  std::vector<TextBox> free(found.begin(), found.end());
  std::erase_if(free, [&](const TextBox& box) {
    const double area = Area(box.corners);
    return std::ranges::any_of(truth, [&](const TextBox& region) {
      return region.ignored && OverlapArea(box.corners, region.corners) > area / 2;
    });
  });
  detections += free.size();
  for (const TextBox& word : truth) {
    if (word.ignored) continue;
    ++words;
    const auto match = std::ranges::find_if(free, [&](const TextBox& box) {
      const double overlap = OverlapArea(word.corners, box.corners);
      return overlap > 0 && overlap > (Area(word.corners) + Area(box.corners) - overlap) / 2;
    });
    if (match == free.end()) continue;
    free.erase(match);
    ++matched;
  }
}

}  // namespace shardline::psenet
