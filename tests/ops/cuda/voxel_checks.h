// Each runs an operator on both devices, expects the same, and returns the number of voxels.
#pragma once

#include <optional>

#include "ops/voxelize/quantize_cuda.h"
#include "ops/voxelize/voxelize_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {

// With no `caps`, for the mean.
template <typename T>
int64_t ExpectSameVoxels(const Points<T>& points, const VoxelGrid<T>& grid,
                         const std::optional<VoxelCaps>& caps) {
  Voxelizer<T> voxelizer(grid);
  const auto expected = (caps ? voxelizer.Capped(points, *caps) : voxelizer.Mean(points)).value();
  const Array<T> values = Up(points.values);
  const Points<T> own{values.span(), points.columns};
  const Voxels<T> actual =
      (caps ? VoxelizeCapped(stream(), grid, own, *caps) : VoxelizeMean(stream(), grid, own))
          .value();
  EXPECT_TRUE(Equal(actual.cells, expected.cells));
  EXPECT_TRUE(Equal(actual.counts, expected.counts));
  EXPECT_TRUE(Equal(actual.voxel_of_point, expected.voxel_of_point));
  EXPECT_TRUE(Equal(actual.values, expected.values));
  EXPECT_EQ(actual.outside, expected.outside);
  return expected.size();
}

template <typename T>
int64_t ExpectSameQuantized(const Points<T>& points, std::array<double, 3> size,
                            std::span<const int32_t> labels) {
  Quantizer quantizer;
  const shardline::Quantized expected = quantizer.Quantize(points, size).value();
  const Array<T> values = Up(points.values);
  const int64_t columns = points.columns;
  const Quantized actual = Quantize<T>(stream(), {values.span(), columns}, size).value();
  EXPECT_TRUE(Equal(actual.cells, expected.cells));
  EXPECT_TRUE(Equal(actual.first_point, expected.first_point));
  EXPECT_TRUE(Equal(actual.voxel_of_point, expected.voxel_of_point));
  EXPECT_TRUE(
      Equal(actual.Labels(stream(), Up(labels).data(), -100), expected.Labels(labels, -100)));
  EXPECT_TRUE(Equal(actual.FirstRows(stream(), values.data(), columns),
                    expected.FirstRows(points.values, columns)));
  EXPECT_TRUE(Equal(actual.MeanRows(stream(), values.data(), columns),
                    expected.MeanRows(points.values, columns)));
  return std::ssize(expected.cells);
}

}  // namespace shardline::cuda
