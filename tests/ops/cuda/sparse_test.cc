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
      ExpectSameLinks(on_grid.Links([&](SiteFamily& family) {
        return family.RegularTransposed(family.root(), window, {1, 0, 1}, {0, 1, 0});
      }));
    }
  }
}

TEST_F(CudaSparse, NamesTheFirstBadSite) {
  const auto make = [](const std::vector<Site>& sites, const Lattice& lattice = {}) {
    return MergeSites(stream(), Up(sites).span(), lattice, Repeats::kRefuse);
  };
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}, {0, 1, 2, 3}, {-1, 0, 0, 0}}), "(0, 1, 2, 3) occurs twice");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}, {-1, 0, 0, 0}, {0, 1, 2, 3}}), "negative sample");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}}, {.stride = {1, 2, 2}}), "not a multiple");
  EXPECT_BAD_INPUT(make({{0, 1, 2, 3}}, {.bounded = true, .shape = {3, 3, 3}}), "outside the grid");
  EXPECT_BAD_INPUT(make({{0, kMaxCoordinate, 0, 0}})
                       .value()
                       .set->Derive({SiteRule::Kind::kSpread, {.size = {2, 1, 1}}}),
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

TEST_F(CudaSparse, MergesRepeatedSitesInTheOrderThatTheyAppear) {
  const std::vector<Site> given = {
      {0, 5, 0, 0}, {1, 5, 0, 0}, {0, 5, 0, 0}, {0, 1, 0, 0}, {1, 5, 0, 0}};
  const MergedSites merged = MergeSites(stream(), Up(given).span(), {}, Repeats::kMerge).value();
  using testing::ElementsAre;
  EXPECT_THAT(stream().Download(merged.set->sites()), ElementsAre(given[0], given[1], given[3]));
  EXPECT_THAT(stream().Download<int32_t>(merged.row_of_given.Values<int32_t>()),
              ElementsAre(0, 1, 0, 2, 1));
  EXPECT_THAT(stream().Download<int32_t>(merged.first_given.Values<int32_t>()),
              ElementsAre(0, 1, 3));
  const std::vector<Site> bad = {given[0], given[0], {-1, 0, 0, 0}};
  EXPECT_BAD_INPUT(MergeSites(stream(), Up(bad).span(), {}, Repeats::kMerge), "negative sample");
}

}  // namespace
}  // namespace shardline::cuda
