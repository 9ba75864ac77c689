#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ops/sparse/site_set.h"
#include "ops/workers.h"

namespace shardline {

// Row `from[i]` feeds row `to[i]`, and `to` ascends.
struct Pairs {
  std::vector<int32_t> from;
  std::vector<int32_t> to;
};

// The CPU's routes.
struct PairRoutes : Routes {
  using Routes::Routes;

  // `routes` must be the CPU's.
  static const PairRoutes& Of(const Routes& routes) {
    return dynamic_cast<const PairRoutes&>(routes);
  }

  std::vector<std::shared_ptr<const Pairs>> by_offset;
};

// A map of one offset, at which row `rows[i]` of `from_rows` feeds row i. They must be distinct.
KernelMap GatherMap(std::span<const int64_t> rows, int32_t from_rows);

// Fails on the first site that `lattice` does not admit, or that `repeats` refuses.
absl::StatusOr<MergedSites> MergeSites(std::span<const Site> sites, const Lattice& lattice,
                                       Repeats repeats, Workers workers);

}  // namespace shardline
