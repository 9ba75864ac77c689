#include "models/minkunet/dataset.h"

#include <algorithm>
#include <utility>

#include "common/random.h"
#include "common/status.h"

namespace shardline::minkunet {
namespace {

std::vector<int32_t> HeightBands(const PointCloud& cloud, const Classes& classes) {
  std::vector<int32_t> bands;
  for (int32_t target = 0; target < classes.count; ++target) {
    if (classes.IsScored(target)) bands.push_back(target);
  }
  std::vector<std::pair<double, int64_t>> by_height;
  for (int64_t point = 0; point < cloud.size(); ++point) {
    if (cloud.IsFinite(point)) by_height.emplace_back(cloud.positions[3 * point + 2], point);
  }
  std::ranges::sort(by_height);
  std::vector<int32_t> targets(cloud.size(), kIgnored);
  for (size_t i = 0; i < by_height.size(); ++i) {
    targets[by_height[i].second] = bands[i * bands.size() / by_height.size()];
  }
  return targets;
}

absl::Status AddToBatch(const Dataset& dataset, const Scan& scan, PointCloud cloud, uint64_t key,
                        ScanBatch& batch) {
  ASSIGN_OR_RETURN(std::vector<int32_t> targets, dataset.TargetsOf(cloud));
  const bool training = batch.voxels.labelled;
  ASSIGN_OR_RETURN(Sample sample, training ? dataset.sampling.ForTraining(cloud, targets, key)
                                           : dataset.sampling.ForInference(cloud));
  if (batch.merged)
    sample = (training ? MergeForTraining : MergeForInference)(sample, batch.voxels.channels);
  if (!training) {
    for (int32_t& row : sample.row_of_point) {
      if (row != kNoRow) row += std::ssize(batch.voxels.coordinates);
    }
    batch.points.push_back(
        {&scan,
         {.positions = std::move(cloud.positions), .double_precision = cloud.double_precision},
         std::move(targets),
         std::move(sample.row_of_point)});
  }
  return batch.voxels.Append(sample.cells, sample.features, sample.targets);
}

}  // namespace

int64_t Dataset::SampleCount(Split split) const {
  return std::ssize(splits[static_cast<int>(split)]) * (split == Split::kTrain ? repeats : 1);
}

absl::StatusOr<std::vector<int32_t>> Dataset::TargetsOf(const PointCloud& cloud) const {
  if (!cloud.labels.empty() || cloud.size() == 0 || unlabelled == Unlabelled::kAccept) {
    return classes.ToTargets(cloud.labels);
  }
  if (unlabelled == Unlabelled::kRefuse) return BadInput("it has no labels");
  return HeightBands(cloud, classes);
}

absl::StatusOr<std::unique_ptr<ScanBatch>> Dataset::Load(Split split,
                                                         std::span<const int64_t> samples,
                                                         uint64_t key, bool merge) const {
  const std::vector<Scan>& scans = splits[static_cast<int>(split)];
  auto batch = std::make_unique<ScanBatch>();
  batch->merged = merge;
  batch->voxels = {.channels = sampling.features.channels(), .labelled = split == Split::kTrain};
  for (int64_t sample : samples) {
    const Scan& scan = scans[sample % scans.size()];
    ASSIGN_OR_RETURN(PointCloud cloud, scan.Read());
    RETURN_IF_ERROR(WithContext(AddToBatch(*this, scan, std::move(cloud), Key(key, sample), *batch),
                                scan.Describe()));
  }
  if (!merge) return batch;
  // So that a trainer with few labelled voxels counts for little.
  batch->weight =
      std::ranges::count_if(batch->voxels.labels, [](int32_t t) { return t != kIgnored; });
  return batch;
}

}  // namespace shardline::minkunet
