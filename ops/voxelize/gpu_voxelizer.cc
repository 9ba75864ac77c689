#include "ops/voxelize/gpu_voxelizer.h"

#include <vector>

#include "ops/voxelize/quantize_cuda.h"
#include "ops/voxelize/voxelize_cuda.h"

namespace shardline {
namespace {

const cuda::Stream* queue = nullptr;

template <typename T>
class Staged : public GpuVoxelizer<T> {
 public:
  static std::unique_ptr<GpuVoxelizer<T>> Make() { return std::make_unique<Staged>(); }

  absl::StatusOr<Voxels<T>> Capped(const VoxelGrid<T>& grid, const Points<T>& points,
                                   const VoxelCaps& caps) override {
    return Download(cuda::VoxelizeCapped(*queue, grid, Upload(points), caps));
  }

  absl::StatusOr<Voxels<T>> Mean(const VoxelGrid<T>& grid, const Points<T>& points) override {
    return Download(cuda::VoxelizeMean(*queue, grid, Upload(points)));
  }

  absl::StatusOr<Quantized> Quantize(const Points<T>& points, std::array<double, 3> size) override {
    ASSIGN_OR_RETURN(const cuda::Quantized voxels, cuda::Quantize(*queue, Upload(points), size));
    cells_ = queue->Download(voxels.cells.span());
    first_point_ = queue->Download(voxels.first_point.span());
    voxel_of_point_ = queue->Download(voxels.voxel_of_point.span());
    return Quantized{cells_, first_point_, voxel_of_point_, voxels.dropped};
  }

 private:
  Points<T> Upload(const Points<T>& points) {
    points_ = queue->Upload(points.values);
    return {points_.span(), points.columns};
  }

  absl::StatusOr<Voxels<T>> Download(const absl::StatusOr<cuda::Voxels<T>>& voxels) {
    RETURN_IF_ERROR(voxels.status());
    values_ = queue->Download(voxels->values.span());
    cells_ = queue->Download(voxels->cells.span());
    counts_ = queue->Download(voxels->counts.span());
    voxel_of_point_ = queue->Download(voxels->voxel_of_point.span());
    return Voxels<T>{values_, cells_, counts_, voxel_of_point_, voxels->outside};
  }

  cuda::Array<T> points_;
  std::vector<T> values_;
  std::vector<cuda::Cell<3>> cells_;
  std::vector<int32_t> counts_;
  std::vector<int32_t> first_point_;
  std::vector<int32_t> voxel_of_point_;
};

}  // namespace

void UseForGpuVoxelizers(const cuda::Stream& stream) {
  queue = &stream;
  GpuVoxelizer<float>::make = Staged<float>::Make;
  GpuVoxelizer<double>::make = Staged<double>::Make;
}

}  // namespace shardline
