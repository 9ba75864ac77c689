// Which rows of a sparse tensor meet which others, at each offset of a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ops/cell_index.h"
#include "ops/workers.h"

namespace shardline {

// By x, y, z.
using Triple = std::array<int32_t, 3>;
// Sample, x, y, z.
using Site = std::array<int32_t, 4>;
using SiteIndex = CellIndex<4>;

// Row `from[i]` feeds row `to[i]`. `to` ascends, and no row is on either side twice.
struct Pairs {
  std::vector<int32_t> from;
  std::vector<int32_t> to;
};

// One direction of a kernel map.
struct Routes {
  int64_t from_rows = 0;
  int64_t to_rows = 0;
  std::vector<std::shared_ptr<const Pairs>> by_offset;
};

// The pairs are kept in both directions, so that either pass can give each row that it writes to
// one thread. Copies share them.
struct KernelMap {
  // At offset k, output site u reads input site u * scale + offsets[k], which must fit in 32 bits.
  static KernelMap Build(const SiteIndex& inputs, const SiteIndex& outputs, Triple scale,
                         std::span<const Triple> offsets, const Workers& workers);

  KernelMap Transposed() const { return {backward, forward}; }

  Routes forward;
  Routes backward;
};

}  // namespace shardline
