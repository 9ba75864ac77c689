// What tests/reference/test_sparse_ops.py cannot reach: other CPUs, threads, and large inputs.

#include <atomic>
#include <cmath>
#include <thread>

#include "common/random.h"
#include "ops/cell_index.h"
#include "ops/sparse/convolution.h"
#include "ops/sparse/site_family.h"
#include "tests/instruction_sets.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

constexpr int kThreads = 3;

void RunOnThreads(int64_t count, Workers::Task task) {
  std::atomic<int64_t> next = 0;
  std::array<std::jthread, kThreads> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int64_t i = next++; i < count; i = next++) task(i);
    });
  }
}

std::shared_ptr<SiteFamily> RandomFamily(int32_t sites, int32_t side, Workers workers = {}) {
  Random random(1);
  const auto place = [&] { return static_cast<int32_t>(random.Below(side)) - side / 2; };
  CellIndex<4> index;
  while (index.size() < sites) index.Insert({0, place(), place(), place()});
  return SiteFamily::Create({1, 1, 1}, {},
                            [&](const Lattice& lattice) {
                              return MergeSites(index.cells(), lattice, Repeats::kRefuse, workers);
                            })
      .value();
}

// The input, the weight and the output's gradient; or the output and the other two's gradients.
template <typename T>
struct Tensors {
  bool operator==(const Tensors&) const = default;

  std::vector<T> input, weight, output;
};

template <typename T>
Tensors<T> Filled(const SparseConvolution<T>& layer, auto value) {
  const Routes& routes = *layer.map.forward;
  Tensors<T> tensors;
  tensors.input.resize(routes.from_rows * layer.in_channels);
  tensors.weight.resize(routes.volume * layer.in_channels * layer.out_channels);
  tensors.output.resize(routes.to_rows * layer.out_channels);
  for (auto* each : {&tensors.input, &tensors.weight, &tensors.output}) {
    std::ranges::generate(*each, value);
  }
  return tensors;
}

template <typename T>
Tensors<T> Fused(const SparseConvolution<T>& layer, const Tensors<T>& given) {
  Tensors<T> results = Filled(layer, [] { return NAN; });
  layer.Forward(given.input.data(), given.weight.data(), results.output.data());
  layer.InputGradient(given.output.data(), given.weight.data(), results.input.data());
  layer.WeightGradient(given.input.data(), given.output.data(), results.weight.data());
  return results;
}

template <typename T>
Tensors<T> ByDefinition(const SparseConvolution<T>& layer, const Tensors<T>& given) {
  Tensors<T> results = Filled(layer, [] { return 0; });
  int64_t w = 0;
  for (const auto& pairs : PairRoutes::Of(*layer.map.forward).by_offset) {
    for (int64_t c = 0; c < layer.in_channels * layer.out_channels; ++c, ++w) {
      for (size_t pair = 0; pair < pairs->to.size(); ++pair) {
        const int64_t i = pairs->from[pair] * layer.in_channels + c / layer.out_channels;
        const int64_t o = pairs->to[pair] * layer.out_channels + c % layer.out_channels;
        results.output[o] += given.input[i] * given.weight[w];
        results.input[i] += given.output[o] * given.weight[w];
        results.weight[w] += given.input[i] * given.output[o];
      }
    }
  }
  return results;
}

// Small whole numbers add up exactly, in any order.
template <typename T>
void CheckAtEveryVectorWidth(const SparseConvolution<T>& layer) {
  Random random(2);
  const Tensors<T> given = Filled(layer, [&] { return static_cast<T>(random.Below(7)) - 3; });
  const Tensors<T> expected = ByDefinition(layer, given);
  ForEachInstructionSet([&] {
    EXPECT_TRUE(Fused(layer, given) == expected)
        << layer.in_channels << " to " << layer.out_channels;
  });
}

TEST(SparseConvolution, EqualsItsDefinitionForAnyChannels) {
  const auto family = RandomFamily(120, 8);
  for (const Window& window : {Window::Cube(3), Window::Cube(2, 2)}) {
    const KernelMap& map = family->Convolution(family->root(), window).value()->map;
    for (const auto& [in, out] : {std::pair{1, 1}, {3, 32}, {7, 9}, {48, 17}, {65, 96}, {130, 5}}) {
      CheckAtEveryVectorWidth<float>({map, in, out});
      CheckAtEveryVectorWidth<double>({map, out, in});
    }
  }
}

TEST(SparseConvolution, EqualsItsDefinitionWithNoSitesAndAcrossManyTiles) {
  for (int32_t sites : {0, 1, 9000}) {
    const auto family = RandomFamily(sites, 40);
    const KernelMap& map = family->Convolution(family->root(), Window::Cube(3)).value()->map;
    CheckAtEveryVectorWidth<float>({map, 19, 5, {kThreads, RunOnThreads}});
  }
}

TEST(SparseConvolution, GivesTheSameBitsOnAnyNumberOfThreads) {
  const auto run = [](Workers workers) {
    const auto family = RandomFamily(9000, 40, workers);
    const SparseConvolution<float> layer{
        family->Convolution(family->root(), Window::Cube(3)).value()->map, 21, 34, workers};
    Random random(3);
    return Fused(layer, Filled(layer, [&] { return random.Signed(); }));
  };
  EXPECT_TRUE(run({}) == run({kThreads, RunOnThreads}));
}

TEST(SiteFamily, BuildsEachMapOnceAndSharesItWithTheDecoder) {
  const auto family = RandomFamily(100, 8);
  const auto* same = family->Convolution(family->root(), Window::Cube(3)).value();
  EXPECT_EQ(same->output, &family->root());
  EXPECT_EQ(family->Convolution(*same->output, Window::Cube(3)).value(), same);

  const auto* down = family->Convolution(family->root(), Window::Cube(2, 2)).value();
  const auto* up = family->Transposed(*down->output, Window::Cube(2, 2), false).value();
  int64_t pairs = 0;
  for (const auto& each : PairRoutes::Of(*down->map.forward).by_offset)
    pairs += std::ssize(each->to);
  EXPECT_EQ(pairs, 100);
  EXPECT_EQ(up->output, &family->root());
  EXPECT_EQ(up->map.forward, down->map.backward);
  EXPECT_BAD_INPUT(family->Transposed(*up->output, Window::Cube(2, 2), false), "cannot be refined");
}

}  // namespace
}  // namespace shardline
