#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "models/minkunet/classes.h"
#include "models/minkunet/sample.h"
#include "models/minkunet/scans.h"
#include "ops/voxelize/quantize.h"
#include "shardline/split.h"
#include "shardline/torch/model.h"

namespace shardline::minkunet {

struct ScanBatch : Model::Batch {
  // What scoring and writing a scan's points need.
  struct Points {
    const Scan* scan;
    // Only its positions.
    PointCloud cloud;
    // Empty if the scan has no labels.
    std::vector<int32_t> targets;
    // The row of `voxels` that each point is in, or kNoRow.
    std::vector<int32_t> rows;
  };

  // Its labels are targets, and are there only for training.
  VoxelBatch voxels;
  // If not, `voxels` has a row for each point, and the batch has no weight yet.
  bool merged = true;
  // Empty for training.
  std::vector<Points> points;
};

struct Dataset {
  // What becomes of a scan that has no labels.
  enum class Unlabelled {
    kRefuse,
    // Its points get the number of their band of height, with equally many in each band.
    kLabelByHeight,
    kAccept,
  };

  int64_t SampleCount(Split split) const;
  // Thread-safe.
  absl::StatusOr<std::unique_ptr<ScanBatch>> Load(Split split, std::span<const int64_t> samples,
                                                  uint64_t key, bool merge) const;
  // Empty for a scan that is accepted without labels.
  absl::StatusOr<std::vector<int32_t>> TargetsOf(const PointCloud& cloud) const;

  Splits splits;
  // How often an epoch uses each training scan.
  int64_t repeats = 1;
  Classes classes;
  Sampling sampling;
  Unlabelled unlabelled = Unlabelled::kRefuse;
};

}  // namespace shardline::minkunet
