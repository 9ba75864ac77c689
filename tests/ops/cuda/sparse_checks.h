#pragma once

#include "ops/cell_index.h"
#include "ops/sparse/convolution.h"
#include "ops/sparse/convolution_cuda.h"
#include "ops/sparse/site_family.h"
#include "ops/sparse/site_set_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {

// One batch on both devices.
struct Families {
  explicit Families(std::span<const Site> sites, std::optional<Triple> shape = {})
      : host(SiteFamily::Create({1, 1, 1}, shape,
                                [&](const Lattice& lattice) {
                                  return shardline::MergeSites(sites, lattice, Repeats::kRefuse,
                                                               {});
                                })
                 .value()),
        device(SiteFamily::Create({1, 1, 1}, shape, [&](const Lattice& lattice) {
                 return MergeSites(stream(), Up(sites).span(), lattice, Repeats::kRefuse);
               }).value()) {}

  // The CPU's link and the device's, which `layer` makes of a family.
  auto Links(auto layer) const { return std::pair(layer(*host).value(), layer(*device).value()); }
  auto Convolution(const Window& window) const {
    return Links([&](SiteFamily& family) { return family.Convolution(family.root(), window); });
  }

  std::shared_ptr<SiteFamily> host;
  std::shared_ptr<SiteFamily> device;
};

using Links = std::pair<const SiteFamily::Link*, const SiteFamily::Link*>;

inline std::vector<Site> RandomSites(int32_t count, int32_t side, int32_t lowest) {
  Random random(count);
  const auto below = [&](int32_t bound) { return static_cast<int32_t>(random.Below(bound)); };
  CellIndex<4> index;
  while (index.size() < count) {
    index.Insert({below(2), lowest + below(side), lowest + below(side), lowest + below(side)});
  }
  return {index.cells().begin(), index.cells().end()};
}

inline void ExpectSameRoutes(const Routes& host, const Routes& device) {
  ASSERT_EQ(std::tie(host.from_rows, host.to_rows, host.volume),
            std::tie(device.from_rows, device.to_rows, device.volume));
  const TableRoutes& routes = TableRoutes::Of(device);
  const std::vector<int32_t> table =
      stream().Download(std::span(routes.table->from(), host.volume * host.to_rows));
  const TableRoutes::View copy{table.data(), host.to_rows, host.volume, routes.reversed};
  std::vector<std::vector<int64_t>> feeders(host.to_rows);
  for (int32_t k = 0; k < host.volume; ++k) {
    const Pairs& pairs = *PairRoutes::Of(host).by_offset[k];
    std::vector<int32_t> expected(host.to_rows, kNoRow);
    for (size_t i = 0; i < pairs.to.size(); ++i) {
      expected[pairs.to[i]] = pairs.from[i];
      feeders[pairs.to[i]].push_back(pairs.from[i]);
    }
    for (int64_t to = 0; to < host.to_rows; ++to) ASSERT_EQ(copy.From(k, to), expected[to]);
  }

  std::vector<int64_t> members;
  std::vector<int64_t> starts = {0};
  for (const std::vector<int64_t>& own : feeders) {
    members.insert(members.end(), own.begin(), own.end());
    starts.push_back(std::ssize(members));
  }
  const Groups groups = routes.Feeders(stream());
  EXPECT_TRUE(Equal(groups.starts, starts));
  EXPECT_TRUE(Equal(groups.members, members));
}

inline void ExpectSameLinks(const Links& links) {
  const auto [host, device] = links;
  EXPECT_TRUE(std::ranges::equal(stream().Download(device->output->set->sites()),
                                 host->output->set->sites()));
  ExpectSameRoutes(*host->map.forward, *device->map.forward);
  ExpectSameRoutes(*host->map.backward, *device->map.backward);
}

// For the output, the input's gradient and the weight's.
template <typename T>
std::array<testing::AssertionResult, 3> CompareConvolutions(const Links& links, int64_t in,
                                                            int64_t out) {
  const SparseConvolution<T> host{links.first->map, in, out};
  const TiledConvolution<T> device{stream(), links.second->map, in, out};
  const Routes& routes = *host.map.forward;
  Random random(3);
  const std::vector<T> x = Noise<T>(routes.from_rows * in, random);
  const std::vector<T> w = Noise<T>(routes.volume * in * out, random);
  const std::vector<T> dy = Noise<T>(routes.to_rows * out, random);
  const auto compare = [&](auto on_host, auto on_device, const auto& a, const auto& b,
                           size_t size) {
    std::vector<T> expected(size);
    (host.*on_host)(a.data(), b.data(), expected.data());
    const Array<T> actual = stream().Allocate<T>(size);
    (device.*on_device)(Up(a).data(), Up(b).data(), actual.data());
    return Close(actual, expected);
  };
  using Host = SparseConvolution<T>;
  using Device = TiledConvolution<T>;
  return {compare(&Host::Forward, &Device::Forward, x, w, dy.size()),
          compare(&Host::InputGradient, &Device::InputGradient, dy, w, x.size()),
          compare(&Host::WeightGradient, &Device::WeightGradient, x, dy, w.size())};
}

template <typename T>
void ExpectSameConvolution(const Links& links, int64_t in, int64_t out) {
  for (const testing::AssertionResult& same : CompareConvolutions<T>(links, in, out)) {
    EXPECT_TRUE(same) << in << " to " << out << " channels";
  }
}

}  // namespace shardline::cuda
