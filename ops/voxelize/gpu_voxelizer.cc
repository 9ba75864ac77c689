#include "ops/voxelize/gpu_voxelizer.h"

#include <algorithm>
#include <vector>

#include "ops/voxelize/quantize_cuda.h"
#include "ops/voxelize/voxelize_cuda.h"

namespace shardline {
namespace {

template <typename T>
class Staged : public GpuVoxelizer<T> {
 public:
  explicit Staged(const cuda::Stream& stream) : stream_(stream) {}

  absl::StatusOr<Voxels<T>> Capped(const VoxelGrid<T>& grid, const Points<T>& points,
                                   const VoxelCaps& caps) override {
    return Download(cuda::VoxelizeCapped(stream_, grid, Upload(points), caps));
  }

  absl::StatusOr<Voxels<T>> Mean(const VoxelGrid<T>& grid, const Points<T>& points) override {
    return Download(cuda::VoxelizeMean(stream_, grid, Upload(points)));
  }

  absl::StatusOr<Quantized> Quantize(const Points<T>& points, std::array<double, 3> size) override {
    ASSIGN_OR_RETURN(const cuda::Quantized voxels, cuda::Quantize(stream_, Upload(points), size));
    cells_ = stream_.Download(voxels.cells.span());
    first_point_ = stream_.Download(voxels.first_point.span());
    voxel_of_point_ = stream_.Download(voxels.voxel_of_point.span());
    return Quantized{cells_, first_point_, voxel_of_point_,
                     std::ranges::count(voxel_of_point_, kNoRow)};
  }

 private:
  Points<T> Upload(const Points<T>& points) {
    points_ = stream_.Upload(points.values);
    return {points_.span(), points.columns};
  }

  absl::StatusOr<Voxels<T>> Download(const absl::StatusOr<cuda::Voxels<T>>& voxels) {
    RETURN_IF_ERROR(voxels.status());
    values_ = stream_.Download(voxels->values.span());
    cells_ = stream_.Download(voxels->cells.span());
    counts_ = stream_.Download(voxels->counts.span());
    voxel_of_point_ = stream_.Download(voxels->voxel_of_point.span());
    return Voxels<T>{values_, cells_, counts_, voxel_of_point_, voxels->outside};
  }

  const cuda::Stream& stream_;
  cuda::Array<T> points_;
  std::vector<T> values_;
  std::vector<cuda::Cell<3>> cells_;
  std::vector<int32_t> counts_;
  std::vector<int32_t> first_point_;
  std::vector<int32_t> voxel_of_point_;
};

}  // namespace

GpuVoxelizers MakeGpuVoxelizers(const cuda::Stream& stream) {
  return {std::make_unique<Staged<float>>(stream), std::make_unique<Staged<double>>(stream)};
}

}  // namespace shardline
