#include "tests/ops/cuda/implicit_gemm_checks.h"

namespace shardline::cuda {
namespace {

using CudaImplicitGemm = DeviceTest;

void ExpectRightInEveryPrecision(const Links& links, int64_t in, int64_t out) {
  for (const GemmCase& each : InEveryPrecision(in, out)) each.ExpectRight(links);
}

TEST_F(CudaImplicitGemm, EveryWidthOfBlockGivesTheFloat64Result) {
  const Families families(RandomSites(150, 6, -2));
  const Links links = families.Convolution({.size = {3, 1, 1}});
  for (int64_t width : {32, 64, 96, 128}) ExpectRightInEveryPrecision(links, width, width);
}

TEST_F(CudaImplicitGemm, AnyNumberOfChannelsWorks) {
  const Families families(RandomSites(140, 6, -2));
  const Links links = families.Convolution({.size = {1, 2, 1}, .stride = {1, 2, 1}});
  for (const auto& [in, out] : {std::pair(1, 1), {3, 20}, {33, 7}, {8, 131}, {132, 40}})
    ExpectRightInEveryPrecision(links, in, out);
}

TEST_F(CudaImplicitGemm, NoSitesAndOneSiteWork) {
  for (int32_t count : {0, 1}) {
    const Families families(RandomSites(count, 4, 0));
    ExpectRightInEveryPrecision(families.Convolution(Window::Cube(3)), 5, 8);
  }
}

TEST_F(CudaImplicitGemm, RowsThatNothingFeedsAreZero) {
  // The stride passes over every site of the first, and over most of the second.
  for (const auto& sites : {std::vector<Site>{{0, 1, 1, 1}}, RandomSites(300, 8, 0)}) {
    const Families families(sites, Triple{8, 8, 8});
    const Links links = families.Links(
        [](SiteFamily& family) { return family.Regular(family.root(), Window::Cube(1, 2), {}); });
    GemmCase{8, 8, Element::kFloat16}.ExpectRight(links);
  }
}

TEST_F(CudaImplicitGemm, EveryKindOfMapWorksInBothLayoutsOfTheWeight) {
  const Families families(RandomSites(300, 7, -3));
  for (const Window& window :
       {Window::Cube(1), Window::Cube(3), Window::Cube(2, 2), Window{{5, 3, 3}}}) {
    SCOPED_TRACE(ToText(window.size));
    const Links up = families.Links([&](SiteFamily& family) {
      return family.Transposed(*family.Convolution(family.root(), window).value()->output, window,
                               false);
    });
    GemmCase{8, 5, Element::kBFloat16}.ExpectRight(families.Convolution(window));
    GemmCase{.in = 4, .out = 9, .options = {.outputs_first = true}}.ExpectRight(up);
  }
}

TEST_F(CudaImplicitGemm, WeightsMayHaveSixteenBitsAndTensorsNeedNotBeAligned) {
  const Families families(RandomSites(40, 4, 0));
  const Links links = families.Convolution({.size = {3, 1, 1}});
  for (GemmCase each : InEveryPrecision(16, 8)) {
    each.weight_type = each.type;
    each.skipped = 1;
    each.ExpectRight(links);
  }
}

TEST_F(CudaImplicitGemm, TheBitsDependOnNeitherTheRunNorTheWidthOfBlocks) {
  const std::vector<Site> sites = RandomSites(200, 6, 0);
  const Window line = {.size = {3, 1, 1}};
  for (GemmCase each : InEveryPrecision(40, 64)) {
    const Results wide = each.Actual(Families(sites).Convolution(line));
    each.enough_blocks = 1000;
    EXPECT_EQ(each.Actual(Families(sites).Convolution(line)), wide);
  }
}

TEST_F(CudaImplicitGemm, Tf32RoundsWithoutBias) {
  const Families families(RandomSites(100, 5, 0));
  const Links links = families.Convolution(Window::Cube(1));
  const GemmCase tf32{.in = 32, .out = 32, .options = {.tf32 = true}};
  const std::vector<double> actual = tf32.Actual(links)[0], expected = tf32.Expected(links)[0];
  const auto dot = [&](const auto& other) {
    return std::inner_product(other.begin(), other.end(), expected.begin(), 0.0);
  };
  // Cutting the factors' last bits off would give 7e-4.
  EXPECT_NEAR(dot(actual) / dot(expected), 1, 1e-4);
}

TEST_F(CudaImplicitGemm, AgreesWithTheSimpleKernel) {
  const Families families(RandomSites(260, 8, 0));
  const Links links = families.Convolution({.size = {3, 3, 1}});
  for (const GemmCase& each : InEveryPrecision(16, 24))
    EXPECT_LE(each.Excess(each.Actual(links), each.Expected(links, /*on_device=*/true)), 1);
}

}  // namespace
}  // namespace shardline::cuda
