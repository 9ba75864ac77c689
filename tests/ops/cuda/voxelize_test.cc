#include "tests/ops/cuda/voxel_checks.h"

namespace shardline::cuda {
namespace {

using CudaVoxelize = DeviceTest;

constexpr std::array<double, 3> kSize = {0.1, 0.1, 0.3};
constexpr std::array<double, 6> kRange = {-0.8, -0.8, -0.9, 0.8, 0.8, 0.9};

// A third of the coordinates lie on a cell's border or next to it, and some are not finite.
template <typename T>
std::vector<T> Cloud(int64_t points, int64_t columns, Random& random) {
  std::vector<T> values = Noise<T>(points * columns, random);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % columns >= 3) continue;
    const T size = kSize[i % columns];
    T& value = values[i];
    if (random.Below(3) == 0) {
      value = std::round(value / size) * size;
      value = std::nextafter(value, value + static_cast<T>(random.Below(3)) - 1);
    }
    if (random.Below(100) == 0) value = random.Below(2) == 0 ? NAN : -INFINITY;
  }
  return values;
}

template <typename T>
void CheckRandomClouds() {
  const auto grid = VoxelGrid<T>::Create(kSize, kRange).value();
  Random random(1);
  for (int64_t count : {0, 1, 2, 33, 700, 3000}) {
    SCOPED_TRACE(count);
    const int64_t columns = 3 + random.Below(3);
    const std::vector<T> values = Cloud<T>(count, columns, random);
    const Points<T> points{values, columns};
    const int64_t all = ExpectSameVoxels<T>(points, grid, std::nullopt);
    ExpectSameVoxels<T>(points, grid, VoxelCaps{.max_points = 2, .max_voxels = all / 2 + 1});
    ExpectSameVoxels<T>(points, grid, VoxelCaps{.max_points = 3, .pad_with_mean = true});
    const HeightFilter filter{.factor = 1, .window = 2, .low = 0.5, .high = 1.6};
    const int64_t kept = ExpectSameVoxels<T>(points, grid, VoxelCaps{.height_filter = filter});
    EXPECT_TRUE(count < 700 || (kept > 0 && kept < all));

    std::vector<int32_t> labels(count);
    for (int32_t& label : labels) label = static_cast<int32_t>(random.Below(2));
    ExpectSameQuantized(points, kSize, labels);
  }
}

TEST_F(CudaVoxelize, ChoosesTheVoxelsOfTheCpuInItsOrder) {
  CheckRandomClouds<float>();
  CheckRandomClouds<double>();
}

TEST_F(CudaVoxelize, AGridOfOverTwoBillionCellsDoesNotOverflow) {
  Random random(2);
  const std::vector<float> values = Noise<float>(900, random);
  const auto grid = VoxelGrid<float>::Create({1e-4, 1e-4, 1e-4}, {-1, -1, -1, 1, 1, 1}).value();
  EXPECT_EQ(ExpectSameVoxels<float>({values}, grid, std::nullopt), 300);
}

TEST_F(CudaVoxelize, PointsThatAreAllOutsideGiveNoVoxels) {
  const std::vector<float> values(30, 5);
  const auto grid = VoxelGrid<float>::Create(kSize, kRange).value();
  EXPECT_EQ(ExpectSameVoxels<float>({values}, grid, VoxelCaps{.height_filter = HeightFilter()}), 0);
  EXPECT_EQ(ExpectSameVoxels<float>({values}, grid, std::nullopt), 0);
}

TEST_F(CudaVoxelize, NamesBadInput) {
  const Array<float> values = Up(std::vector<float>{0, 0, 0, 0, 1e30, 0, 1e30, 0, 0});
  const Points<float> points{values.span()};
  EXPECT_BAD_INPUT(Quantize(stream(), points, kSize), "point 1 is out of range: (0, 1e+30, 0)");
  const auto grid = VoxelGrid<float>::Create(kSize, kRange).value();
  EXPECT_BAD_INPUT(VoxelizeCapped(stream(), grid, points, {.max_points = 0}), "at least 1");
  EXPECT_BAD_INPUT(VoxelizeCapped(stream(), grid, points, {.max_points = 1 << 30}), "exceed 2^31");
}

}  // namespace
}  // namespace shardline::cuda
