#include "ops/voxelize/voxelize.h"

#include <cmath>
#include <map>

#include "common/random.h"
#include "ops/voxelize/quantize.h"
#include "tests/instruction_sets.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

using Cell = std::array<int32_t, 3>;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::IsEmpty;

constexpr std::array<double, 3> kUnit = {1, 1, 1};

template <typename T = float>
VoxelGrid<T> Grid(std::array<double, 3> size, std::array<double, 6> range) {
  return VoxelGrid<T>::Create(size, range).value();
}

// spconv's loop, one point at a time.
template <typename T>
struct Expected {
  Expected(const VoxelGrid<T>& grid, const Points<T>& points, const VoxelCaps& caps) {
    std::map<Cell, int32_t> numbers;
    voxel_of_point.assign(points.count(), kNoRow);
    for (int64_t i = 0; i < points.count(); ++i) {
      Cell cell;
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const T place = std::floor((points[i][axis] - grid.origin[axis]) / grid.size[axis]);
        inside = inside && place >= 0 && place < grid.cells[axis];
        cell[2 - axis] = inside ? static_cast<int32_t>(place) : 0;
      }
      outside += !inside;
      if (!inside || (!numbers.contains(cell) && std::ssize(cells) == caps.max_voxels)) continue;
      if (numbers.try_emplace(cell, cells.size()).second) {
        cells.push_back(cell);
        counts.push_back(0);
        values.resize(values.size() + caps.max_points * points.columns);
      }
      const int64_t voxel = voxel_of_point[i] = numbers[cell];
      if (counts[voxel] == caps.max_points) continue;
      const int64_t slot = voxel * caps.max_points + counts[voxel]++;
      std::copy_n(points[i], points.columns, &values[slot * points.columns]);
    }
  }

  std::vector<T> values;
  std::vector<Cell> cells;
  std::vector<int32_t> counts;
  std::vector<int32_t> voxel_of_point;
  int64_t outside = 0;
};

// Half of the coordinates lie on a border between cells, or one float to either side of it.
template <typename T>
std::vector<T> RandomValues(Random& random, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) {
    const T border = static_cast<T>(static_cast<int>(random.Below(9)) - 4) * T{0.1};
    const T near = std::nextafter(border, border + static_cast<T>(random.Below(3)) - 1);
    value = random.Below(2) == 0 ? near : random.Signed() * T{0.4};
  }
  return values;
}

// One Voxelizer takes every cloud, so what one call leaves in its buffers would show in the next.
template <typename T>
void CheckRandomClouds() {
  const auto grid = Grid<T>({0.1, 0.2, 0.1}, {-0.3, -0.4, -0.3, 0.3, 0.4, 0.24});
  Voxelizer<T> voxelizer(grid);
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    const int64_t columns = 3 + round / 20;
    const std::vector<T> values = RandomValues<T>(random, columns * random.Below(600));
    const Points<T> points{values, columns};
    VoxelCaps caps{.max_points = 1 + round / 5 % 4, .max_voxels = round % 3 == 0 ? 20 : kMaxRows};
    const Expected<T> expected(grid, points, caps);
    const Voxels<T> voxels = voxelizer.Capped(points, caps).value();
    EXPECT_THAT(voxels.cells, ElementsAreArray(expected.cells));
    EXPECT_THAT(voxels.counts, ElementsAreArray(expected.counts));
    EXPECT_THAT(voxels.values, ElementsAreArray(expected.values));
    EXPECT_THAT(voxels.voxel_of_point, ElementsAreArray(expected.voxel_of_point));
    EXPECT_EQ(voxels.outside, expected.outside);
    caps.pad_with_mean = round % 2 == 0;
    ASSERT_OK(voxelizer.Capped(points, caps));
  }
}

TEST(Voxelizer, PutsPointsOnBordersWhereThePlainLoopDoesAtEveryVectorWidth) {
  ForEachInstructionSet([&] {
    CheckRandomClouds<float>();
    CheckRandomClouds<double>();
  });
}

// Enough of them share a slot for several rounds of hashing.
TEST(Voxelizer, TellsThousandsOfCellsApart) {
  const auto grid = Grid({0.02, 0.02, 0.02}, {-0.3, -0.4, -0.3, 0.3, 0.4, 0.24});
  Random random(2);
  const std::vector<float> values = RandomValues<float>(random, 129'000);
  for (const int64_t max_voxels : {int64_t{5000}, kMaxRows}) {
    const VoxelCaps caps{.max_points = 2, .max_voxels = max_voxels};
    const Expected<float> expected(grid, {values}, caps);
    Voxelizer<float> voxelizer(grid);
    const Voxels<float> voxels = voxelizer.Capped({values}, caps).value();
    EXPECT_GE(voxels.size(), 5000);
    EXPECT_TRUE(std::ranges::equal(voxels.voxel_of_point, expected.voxel_of_point));
    EXPECT_TRUE(std::ranges::equal(voxels.values, expected.values));
  }
}

TEST(Voxelizer, ReusesItsBuffers) {
  Voxelizer<float> voxelizer(Grid(kUnit, {0, 0, 0, 4, 4, 4}));
  const std::vector<float> first = {0, 0, 0, 1, 1, 1, 2, 2, 2};
  const std::vector<float> second = {3, 3, 3, 2, 1, 0};
  const Voxels<float> a = voxelizer.Capped({first}, {}).value();
  const Voxels<float> b = voxelizer.Capped({second}, {}).value();
  EXPECT_EQ(a.values.data(), b.values.data());
  EXPECT_EQ(a.cells.data(), b.cells.data());
  EXPECT_EQ(a.voxel_of_point.data(), b.voxel_of_point.data());
}

TEST(Voxelizer, PadsEachVoxelWithItsOwnMean) {
  Voxelizer<float> voxelizer(Grid({4, 4, 4}, {0, 0, 0, 8, 4, 4}));
  const std::vector<float> points = {0, 1, 2, 6, 0, 0, 2, 3, 2};
  EXPECT_THAT(voxelizer.Capped({points}, {.max_points = 3, .pad_with_mean = true})->values,
              ElementsAre(0, 1, 2, 2, 3, 2, 1, 2, 2, 6, 0, 0, 6, 0, 0, 6, 0, 0));
}

TEST(Voxelizer, SortsMeansByXFirst) {
  Voxelizer<float> voxelizer(Grid({2, 2, 2}, {0, 0, 0, 4, 4, 4}));
  const std::vector<float> points = {2, 0, 0, 10, 0, 0, 2, 20, 3, 1, 1, 30, 4, 0, 0, 40};
  const Voxels<float> voxels = voxelizer.Mean({points, 4}).value();
  EXPECT_THAT(voxels.cells, ElementsAre(Cell{1, 0, 0}, Cell{0, 0, 1}));
  EXPECT_THAT(voxels.values, ElementsAre(0, 0, 2, 20, 2.5, 0.5, 0.5, 20));
  EXPECT_THAT(voxels.voxel_of_point, ElementsAre(1, 0, 1, kNoRow));
}

TEST(Voxelizer, CountsThePointsThatItDrops) {
  Voxelizer<float> voxelizer(Grid(kUnit, {0, 0, 0, 8, 8, 8}));
  const std::vector<float> bad = {NAN, 1, 1, 1, INFINITY, 1, 1, 1, -3e38, 8, 1, 1, 1, -1e-9, 1};
  for (const Points<float>& points : {Points<float>{}, Points<float>{bad}}) {
    for (const auto& voxels :
         {voxelizer.Mean(points), voxelizer.Capped(points, {.max_points = 5}),
          voxelizer.Capped(points, {.pad_with_mean = true, .height_filter = HeightFilter()})}) {
      ASSERT_OK(voxels);
      EXPECT_EQ(voxels->size(), 0);
      EXPECT_THAT(voxels->values, IsEmpty());
      EXPECT_EQ(voxels->outside, points.count());
    }
  }
}

TEST(Voxelizer, TakesAGridOfMoreThan2ToThe31Cells) {
  Voxelizer<float> voxelizer(Grid(kUnit, {0, 0, 0, 1324, 1324, 1324}));
  const std::vector<float> points = {1323, 1323, 1323, 0, 0, 0, 1323, 0, 1};
  EXPECT_THAT(voxelizer.Mean({points})->cells,
              ElementsAre(Cell{0, 0, 0}, Cell{1, 0, 1323}, Cell{1323, 1323, 1323}));
}

TEST(Voxelizer, RefusesWhatItCannotDo) {
  EXPECT_BAD_INPUT(VoxelGrid<float>::Create({1, 0, 1}, {0, 0, 0, 1, 1, 1}), "positive number");
  EXPECT_BAD_INPUT(VoxelGrid<float>::Create({1, 1, NAN}, {0, 0, 0, 1, 1, 1}), "positive number");
  EXPECT_BAD_INPUT(VoxelGrid<float>::Create(kUnit, {0, 1, 0, 1, 1, 1}), "the range of y");
  EXPECT_BAD_INPUT(VoxelGrid<float>::Create(kUnit, {0, 0, 0, 1, 1, 3e9}), "the range of z");
  Voxelizer<float> voxelizer(Grid(kUnit, {0, 0, 0, 12, 8, 1}));
  const std::vector<float> point = {0, 0, 0};
  EXPECT_BAD_INPUT(voxelizer.Capped({point, 2}, {}), "x, y and z");
  EXPECT_BAD_INPUT(voxelizer.Capped({point}, {.max_points = 0}), "at least 1");
  EXPECT_BAD_INPUT(voxelizer.Capped({point}, {.max_points = 1 << 30}), "exceed 2^31 values");
  EXPECT_BAD_INPUT(voxelizer.Capped({point}, {.height_filter = HeightFilter()}), "must divide");
}

TEST(VoxelGrid, RoundsHalfACellUp) {
  EXPECT_EQ(Grid(kUnit, {0, 0, 0, 2.5, 2.4, 3.5}).cells, (Cell{3, 2, 4}));
}

TEST(Quantizer, FloorsAndKeepsFirstPoints) {
  const std::vector<float> points = {0.06, 0, 0, -0.01, 0, 0, NAN, 0, 0, 0.08, 0.01, 0.02};
  const std::vector<float> features = {1, 2, 3, 5};
  Quantizer quantizer;
  const Quantized voxels = quantizer.Quantize<float>({points}, {0.05, 0.05, 0.05}).value();
  EXPECT_THAT(voxels.cells, ElementsAre(Cell{1, 0, 0}, Cell{-1, 0, 0}));
  EXPECT_THAT(voxels.first_point, ElementsAre(0, 1));
  EXPECT_THAT(voxels.voxel_of_point, ElementsAre(0, 1, kNoRow, 0));
  EXPECT_EQ(voxels.dropped, 1);
  EXPECT_THAT(voxels.FirstRows<float>(features, 1), ElementsAre(1, 2));
  EXPECT_THAT(voxels.MeanRows<float>(features, 1), ElementsAre(3, 2));
  EXPECT_THAT(quantizer.Quantize<float>({}, kUnit)->cells, IsEmpty());
}

TEST(Quantizer, IgnoresTheVoxelWhoseLabelsDisagree) {
  const std::vector<float> points = {0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0};
  Quantizer quantizer;
  const Quantized voxels = quantizer.Quantize<float>({points}, kUnit).value();
  EXPECT_THAT(voxels.Labels(std::array{1, 1, 2, 3}, -100), ElementsAre(1, -100));
  EXPECT_THAT(voxels.Labels(std::array{-100, 1, 2, 2}, -100), ElementsAre(-100, 2));
}

TEST(Quantizer, PlacesUtmCoordinatesOrSaysThatTheyAreOutOfRange) {
  const std::vector<double> points = {512700.02, 5403500.02, 300.02, 512700.02, 5403500.07, 300.02};
  Quantizer quantizer;
  EXPECT_THAT(quantizer.Quantize<double>({points}, {0.05, 0.05, 0.05})->cells,
              ElementsAre(Cell{10254000, 108070000, 6000}, Cell{10254000, 108070001, 6000}));
  EXPECT_BAD_INPUT(quantizer.Quantize<double>({points}, {1, 0.001, 1}), "point 0 is out of range");
}

TEST(VoxelBatch, NumbersEmptySamplesAndChecksEachSample) {
  VoxelBatch batch{.channels = 2, .labelled = true};
  const std::vector<Cell> cell = {{-1, 2, 3}};
  const std::vector<float> row = {4, 5};
  ASSERT_OK(batch.Append(cell, row, std::array{6}));
  ASSERT_OK(batch.Append({}, {}, {}));
  EXPECT_BAD_INPUT(batch.Append(cell, {}, std::array{6}), "sample 2 has 1 cells");
  EXPECT_BAD_INPUT(batch.Append(cell, row, {}), "0 labels");
  ASSERT_OK(batch.Append(cell, row, std::array{7}));
  EXPECT_THAT(batch.coordinates, ElementsAre(std::array{0, -1, 2, 3}, std::array{2, -1, 2, 3}));
  EXPECT_THAT(batch.features, ElementsAre(4, 5, 4, 5));
  EXPECT_THAT(batch.labels, ElementsAre(6, 7));
}

}  // namespace
}  // namespace shardline
