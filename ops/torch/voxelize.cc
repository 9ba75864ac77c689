#include "shardline/torch/voxelize.h"

#include <vector>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;

Tensor CheckedPoints(const char* name, const Tensor& points) {
  const at::ScalarType type = points.scalar_type();
  TORCH_CHECK(
      points.dim() == 2 && points.size(1) >= 3 && (type == at::kFloat || type == at::kDouble), name,
      ": expected [points, 3 or more] of float32 or float64, got ", points.toString(),
      points.sizes());
  return points.contiguous();
}

// With no `caps`, the means.
Voxelization OnGrid(const Tensor& points, const Grid& grid, const VoxelCaps* caps) {
  constexpr const char* kName = "voxelize";
  const OnDevice kernels(kName, {points});
  const auto [values, cells, counts, of_point] = ValueOrThrow(
      kName,
      kernels->Voxelize(ViewOf(CheckedPoints(kName, points)), grid.voxel_size, grid.range, caps));
  const at::Device device = points.device();
  Voxelization voxels{TensorOf(values, device), TensorOf(cells, device), TensorOf(counts, device),
                      TensorOf(of_point, device)};
  std::vector<int64_t> shape = {voxels.counts.numel(), points.size(1)};
  if (caps != nullptr) shape.insert(shape.begin() + 1, caps->max_points);
  voxels.values = voxels.values.view(shape);
  voxels.cells = voxels.cells.view({shape[0], 3});
  return voxels;
}

}  // namespace

Voxelization Voxelize(const Tensor& points, const Grid& grid, int32_t max_points,
                      std::optional<int64_t> max_voxels) {
  const VoxelCaps caps{max_points, max_voxels.value_or(kMaxRows)};
  return OnGrid(points, grid, &caps);
}

Voxelization VoxelizeMean(const Tensor& points, const Grid& grid) {
  return OnGrid(points, grid, nullptr);
}

Quantization Quantize(const Tensor& points, std::array<double, 3> voxel_size) {
  constexpr const char* kName = "quantize";
  const OnDevice kernels(kName, {points});
  const auto [cells, first_point, of_point] =
      ValueOrThrow(kName, kernels->Quantize(ViewOf(CheckedPoints(kName, points)), voxel_size));
  const at::Device device = points.device();
  return {TensorOf(cells, device).view({first_point.size(), 3}), TensorOf(first_point, device),
          TensorOf(of_point, device)};
}

}  // namespace shardline::ops
