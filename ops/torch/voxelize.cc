#include "shardline/torch/voxelize.h"

#include <memory>
#include <vector>

#include "ops/torch/support.h"
#include "ops/voxelize/quantize.h"
#include "ops/voxelize/voxelize.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using Owner = std::shared_ptr<void>;

// Calls `body` with the Points, in their own type.
template <typename Body>
auto WithPoints(const char* name, const Tensor& points, Body body) {
  const at::ScalarType type = points.scalar_type();
  TORCH_CHECK(points.is_cpu(), name, ": expected points on the CPU, got them on ", points.device());
  TORCH_CHECK(
      points.dim() == 2 && points.size(1) >= 3 && (type == at::kFloat || type == at::kDouble), name,
      ": expected [points, 3 or more] of float32 or float64, got ", points.toString(),
      points.sizes());
  const Tensor rows = points.contiguous();
  const auto size = static_cast<size_t>(rows.numel());
  return type == at::kFloat ? body(Points<float>{{Data<float>(rows), size}, rows.size(1)})
                            : body(Points<double>{{Data<double>(rows), size}, rows.size(1)});
}

Tensor Numbers(std::span<const int32_t> numbers, const Owner& owner) {
  return Borrow(numbers.data(), {std::ssize(numbers)}, owner);
}

Tensor Cells(std::span<const std::array<int32_t, 3>> cells, const Owner& owner) {
  return Borrow(reinterpret_cast<const int32_t*>(cells.data()), {std::ssize(cells), 3}, owner);
}

// With no `caps`, the means.
Voxelization OnGrid(const Tensor& input, const Grid& grid, const VoxelCaps* caps) {
  constexpr const char* kName = "voxelize";
  return WithPoints(kName, input, [&]<typename T>(const Points<T>& points) {
    const auto owner = std::make_shared<Voxelizer<T>>(
        ValueOrThrow(kName, VoxelGrid<T>::Create(grid.voxel_size, grid.range)));
    const Voxels<T> voxels =
        ValueOrThrow(kName, caps != nullptr ? owner->Capped(points, *caps) : owner->Mean(points));
    std::vector<int64_t> shape = {voxels.size(), points.columns};
    if (caps != nullptr) shape.insert(shape.begin() + 1, caps->max_points);
    return Voxelization{Borrow(voxels.values.data(), shape, owner), Cells(voxels.cells, owner),
                        Numbers(voxels.counts, owner), Numbers(voxels.voxel_of_point, owner)};
  });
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
  return WithPoints("quantize", points, [&](const auto& typed) {
    const auto owner = std::make_shared<Quantizer>();
    const Quantized voxels = ValueOrThrow("quantize", owner->Quantize(typed, voxel_size));
    return Quantization{Cells(voxels.cells, owner), Numbers(voxels.first_point, owner),
                        Numbers(voxels.voxel_of_point, owner)};
  });
}

}  // namespace shardline::ops
