#include "models/minkunet/prediction_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "data/npy_writer.h"
#include "data/points/ply_writer.h"
#include "data/points/top_view.h"
#include "models/minkunet/scans.h"

namespace shardline::minkunet {
namespace {

// Hues a golden angle apart, at three brightnesses, tell any number of classes apart.
std::array<uint8_t, 3> ColorOf(int32_t target) {
  if (target == kIgnored) return {0, 0, 0};
  const double hue = 6 * std::fmod(target * std::numbers::phi, 1);
  const double brightness = 240 - 55 * (target % 3);
  const auto channel = [&](double start) {
    const double sector = std::fmod(start + hue, 6);
    return static_cast<uint8_t>(brightness *
                                (1 - 0.85 * std::clamp(std::min(sector, 4 - sector), 0.0, 1.0)));
  };
  return {channel(5), channel(3), channel(1)};
}

absl::Status WriteKittiLabels(std::span<const int32_t> targets, const std::filesystem::path& path) {
  std::vector<uint32_t> raw;
  raw.reserve(targets.size());
  for (int32_t target : targets)
    raw.push_back(SemanticKittiClasses().classes[std::max(target, 0)].raw_ids[0]);
  return ReplaceFile(path, AsBytes(std::span(raw)));
}

}  // namespace

absl::Status WritePredictions(PointCloud cloud, std::span<const int32_t> targets,
                              const Classes& classes, const std::filesystem::path& name) {
  cloud.labels.clear();
  cloud.colors.clear();
  for (int32_t target : targets) {
    cloud.labels.push_back(classes.ToLabel(target));
    for (uint8_t channel : ColorOf(target)) cloud.colors.push_back(channel);
  }
  const std::string stem = absl::StrCat(name.string(), kPredictionMark);
  RETURN_IF_ERROR(CreateFolder(name.parent_path()));
  RETURN_IF_ERROR(WritePly(cloud, stem + "ply"));
  RETURN_IF_ERROR(WriteNpy(ArrayView::Of<int32_t>(cloud.labels), stem + "npy"));
  RETURN_IF_ERROR(WriteTopView(cloud, stem + "png"));
  if (classes.scheme != Classes::Scheme::kSemanticKitti) return absl::OkStatus();
  return WriteKittiLabels(targets, stem + "label");
}

}  // namespace shardline::minkunet
