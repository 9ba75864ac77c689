#include "tests/ops/cuda/sparse_checks.h"

namespace shardline::cuda {
namespace {

using CudaSparse = DeviceTest;

TEST_F(CudaSparse, EveryKindOfLayerHasTheSitesAndPairsOfTheCpu) {
  const std::vector<Window> windows = {Window::Cube(1),
                                       Window::Cube(3),
                                       Window::Cube(2),
                                       Window::Cube(2, 2),
                                       {{3, 1, 2}, {2, 1, 3}, {1, 2, 2}}};
  for (int32_t count : {0, 1, 300}) {
    const Families anywhere(RandomSites(count, 9, -4));
    const Families on_grid(RandomSites(count, 9, 0), Triple{9, 9, 9});
    for (const Window& window : windows) {
      SCOPED_TRACE(absl::StrCat(count, " sites, size ", ToText(window.size)));
      ExpectSameLinks(anywhere.Convolution(window));
      for (bool generative : {false, true}) {
        ExpectSameLinks(anywhere.Links([&](SiteFamily& family) {
          const Sites& coarse = *family.Convolution(family.root(), window).value()->output;
          return family.Transposed(coarse, window, generative);
        }));
      }
      ExpectSameLinks(on_grid.Links(
          [&](SiteFamily& family) { return family.Regular(family.root(), window, {1, 0, 1}); }));
    }
  }
}

TEST_F(CudaSparse, NamesTheFirstBadSite) {
  const auto make = [](const std::vector<Site>& sites, const Lattice& lattice = {}) {
    return MakeSiteSet(stream(), Up(sites).span(), lattice);
  };
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}, {0, 1, 2, 3}, {-1, 0, 0, 0}}), "(0, 1, 2, 3) occurs twice");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}, {-1, 0, 0, 0}, {0, 1, 2, 3}}), "negative sample");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}}, {.stride = {1, 2, 2}}), "not a multiple");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}}, {.bounded = true, .shape = {3, 3, 3}}), "outside the grid");
  EXPECT_BAD_INPUT(make({{0, kMaxCoordinate, 0, 0}})
                       .value()
                       ->Derive({SiteRule::Kind::kSpread, {.size = {2, 1, 1}}}),
                   "(0, 1073741825, 0, 0) is out of range");
}

TEST_F(CudaSparse, ConvolvesAsTheCpuAroundTheEdgesOfTiles) {
  const Families families(RandomSites(70, 5, -2));
  ExpectSameConvolution<float>(families.Convolution(Window::Cube(3)), 3, 32);
  const Links down = families.Convolution(Window::Cube(2, 2));
  ExpectSameConvolution<float>(down, 33, 7);
  ExpectSameConvolution<double>(down, 1, 1);
  ExpectSameConvolution<double>(families.Convolution({.size = {3, 1, 1}}), 34, 65);
}

TEST_F(CudaSparse, ConvolvesAsTheCpuWithNoSitesAndAcrossStripes) {
  for (int32_t count : {0, 1, 1100}) {
    const Families families(RandomSites(count, 12, 0));
    ExpectSameConvolution<float>(families.Convolution({.size = {1, 2, 1}}), 5, 4);
  }
}

TEST_F(CudaSparse, AddsRowsWhereTheyBelong) {
  const Array<float> sums = Up(std::vector<float>{1, 2, 3, 4, 5, 6});
  AddRows(stream(), Up(std::vector<float>{10, 20, 30, 40}).data(),
          Up(std::vector<int32_t>{2, 0}).span(), 2, sums.data());
  EXPECT_TRUE(Equal(sums, std::vector<float>{31, 42, 3, 4, 15, 26}));
}

}  // namespace
}  // namespace shardline::cuda
