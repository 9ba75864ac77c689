// What only the host's stand-in for CUDA can show.

#include <inspection.h>

#include <stdexcept>

#include "ops/boundary_matching/boundary_matching_cuda.h"
#include "ops/dice/dice_cuda.h"
#include "tests/ops/cuda/embedding_checks.h"
#include "tests/ops/cuda/graph_checks.h"
#include "tests/ops/cuda/implicit_gemm_checks.h"
#include "tests/ops/cuda/voxel_checks.h"

namespace shardline::cuda {
namespace {

using host_runtime::state;

class CudaOnHost : public testing::Test {
 protected:
  void SetUp() override { host_runtime::Reset(); }
  void TearDown() override { host_runtime::Reset(); }
};

TEST_F(CudaOnHost, EachBarrierOfTheTiledKernelsIsNeeded) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "it races on purpose";
#endif
  const Families families(RandomSites(100, 4, 0));
  const Links links = families.Convolution({.size = {3, 3, 1}});
  ExpectSameConvolution<float>(links, 32, 32);
  const std::set<int> barriers = state().barriers;
  ASSERT_EQ(barriers.size(), 2);
  for (int line : barriers) {
    state().removed_barrier = line;
    for (const auto& same : CompareConvolutions<float>(links, 32, 32)) EXPECT_FALSE(same) << line;
  }
}

TEST_F(CudaOnHost, EachBarrierOfTheImplicitProductIsNeeded) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "it races on purpose";
#endif
  const Families families(RandomSites(128, 4, 0));
  const Links links = families.Convolution({.size = {2, 1, 1}});
  const GemmCase layer{64, 64, Element::kFloat16};
  // The first call also makes the tiles.
  layer.ExpectRight(links);
  host_runtime::Reset();
  layer.ExpectRight(links);
  const std::set<int> barriers = state().barriers;
  ASSERT_EQ(barriers.size(), 2);
  for (int line : barriers) {
    state().removed_barrier = line;
    EXPECT_GT(layer.Excess(layer.Actual(links), layer.Expected(links)), 1) << line;
  }
}

TEST_F(CudaOnHost, AConvolutionIsSixLaunchesForwardAndBackward) {
  const Families families(RandomSites(40, 4, 0));
  const Links links = families.Convolution(Window::Cube(3));
  GemmCase{1, 1}.Actual(links);
  for (const GemmCase& each : InEveryPrecision(3, 130)) {
    host_runtime::Reset();
    each.Actual(links);
    EXPECT_EQ(state().launches + state().fills, 6);
    // The test's own, for the three results.
    EXPECT_EQ(state().waits, 3);
  }
}

TEST_F(CudaOnHost, OnlyNewSitesWaitAndOnlyOnce) {
  const Families families(RandomSites(40, 4, 0), Triple{4, 4, 4});
  EXPECT_EQ(state().waits, 1);
  SiteFamily& family = *families.device;
  const auto waits_for = [&](const SiteFamily::Result& link) {
    for (const auto& routes : {link.value()->map.forward, link.value()->map.backward})
      TableRoutes::Of(*routes).table->pairs(stream());
    return state().waits.exchange(0);
  };
  host_runtime::Reset();
  const Window half = Window::Cube(2, 2);
  EXPECT_EQ(waits_for(family.Convolution(family.root(), Window::Cube(3))), 0);
  EXPECT_EQ(waits_for(family.Convolution(family.root(), half)), 1);
  EXPECT_EQ(waits_for(family.Transposed(*family.Convolution(family.root(), half).value()->output,
                                        half, false)),
            0);
  EXPECT_EQ(waits_for(family.Regular(family.root(), half, {})), 1);
  EXPECT_EQ(waits_for(family.RegularTransposed(family.root(), half, {}, {})), 1);
}

TEST_F(CudaOnHost, EmptyInputsLaunchNothing) {
  const auto grid = VoxelGrid<float>::Create({1, 1, 1}, {0, 0, 0, 8, 8, 8}).value();
  ExpectSameVoxels<float>({}, grid,
                          VoxelCaps{.pad_with_mean = true, .height_filter = HeightFilter()});
  ExpectSameVoxels<float>({}, grid, std::nullopt);
  ExpectSameQuantized<float>({}, {1, 1, 1}, {});
  const Families families({});
  const Links links = families.Convolution(Window::Cube(2, 2));
  ExpectSameLinks(links);
  ExpectSameConvolution<float>(links, 3, 4);
  const std::vector<int64_t> offsets = {0};
  ExpectSameSample({offsets}, {}, {2, 2}, 0);
  ExpectSameReductions<float>({offsets, {}, 3}, {});
  ExpectSameLookup({}, 3);
  SparseMatrix<float>(stream(), MatchingMatrix({.steps = 4}).value())
      .Multiply(stream(), nullptr, 0, 3, nullptr);
  SelectHardExamples<float>(stream(), 0, 9, nullptr, nullptr, nullptr, nullptr);
  DiceBatch<float>{.maps = 7, .pixels = 9}.Sum(stream(), nullptr);
  DiceBatch<float>{.maps = 7, .pixels = 9}.Backward(stream(), nullptr, nullptr, nullptr);
  EXPECT_EQ(state().launches, 0);
}

TEST_F(CudaOnHost, WorkOfAKnownSizeDoesNotWait) {
  const Families families(RandomSites(20, 4, 0));
  const Array<float> in = stream().Filled<float>(1000, 0), out = stream().Allocate<float>(1000);
  const Array<int64_t> index = Up(std::vector<int64_t>{0, 1, 3});
  const Array<int32_t> winners = stream().Allocate<int32_t>(2);
  const Array<bool> selected = stream().Allocate<bool>(20);
  const Array<DiceSums> sums = stream().Allocate<DiceSums>(2);
  const Array<uint64_t> ids = Up(std::vector<uint64_t>{7, 7});
  const Array<int64_t> plan = stream().Allocate<int64_t>(7),
                       distinct = stream().Allocate<int64_t>(4);
  Lookup lookup({{.ids = 2, .bags = 2}}, {{2}}, {});
  lookup.NoteRows(std::array<int64_t, 2>{0, 1}.data());
  host_runtime::Reset();

  const TiledConvolution<float> layer{stream(), families.Convolution(Window::Cube(3)).second->map,
                                      2, 2};
  layer.Forward(in.data(), in.data(), out.data());
  layer.InputGradient(in.data(), in.data(), out.data());
  layer.WeightGradient(in.data(), in.data(), out.data());
  const Segments segments{index.span(), index.span(), 1};
  RequireValid(stream(), segments, 4);
  SegmentMean(stream(), segments, in.data(), out.data());
  SegmentMeanBackward(stream(), segments, in.data(), 4, out.data());
  SegmentMax(stream(), segments, in.data(), out.data(), winners.data());
  SegmentMaxBackward(stream(), segments, in.data(), winners.data(), 4, out.data());
  FindDistinct(stream(), lookup, {.plan = plan.data()}, ids.data(), distinct.data());
  Pool(stream(), lookup, {.plan = plan.data()}, in.data(), out.data());
  SumGradients(stream(), lookup, {.plan = plan.data()}, in.data(), out.data());
  SparseMatrix<float>(stream(), MatchingMatrix({.steps = 4}).value())
      .Multiply(stream(), in.data(), 1, 2, out.data());
  SelectHardExamples(stream(), 2, 10, in.data(), in.data(), in.data(), selected.data());
  const DiceBatch<float> dice{2, 1, 10, in.data(), in.data(), selected.data()};
  dice.Sum(stream(), sums.data());
  dice.Backward(stream(), sums.data(), in.data(), out.data());
  EXPECT_GT(state().launches, 0);
  EXPECT_EQ(state().waits, 0);
}

TEST_F(CudaOnHost, BadSegmentsStopTheDeviceAndTheNextLaunchFails) {
  using List = std::vector<int64_t>;
  for (const auto& [offsets, sources] : {std::pair<List, List>({0, 1}, {2}),
                                         {{0, 1}, {-1}},
                                         {{0, 2}, {0}},
                                         {{0, 5, 1}, {0}},
                                         {{1, 1}, {0}}}) {
    host_runtime::Reset();
    const Array<int64_t> own_offsets = Up(offsets), own_sources = Up(sources);
    const Segments segments{own_offsets.span(), own_sources.span(), 1};
    RequireValid(stream(), segments, 2);
    EXPECT_THROW(SegmentMean<float>(stream(), segments, nullptr, nullptr), std::runtime_error);
  }
}

}  // namespace
}  // namespace shardline::cuda
