// site_set.h on a device.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "ops/cuda/groups.h"
#include "ops/cuda/stream.h"
#include "ops/sparse/site_set.h"

namespace shardline::cuda {

// A table of the row that feeds each row at each offset. Its size is known beforehand, so making
// one does not wait.
class TableRoutes : public Routes {
 public:
  // For kernels.
  struct View {
    // kNoRow if there is none.
    constexpr int32_t From(int64_t k, int64_t to) const {
      return table[(reversed ? volume - 1 - k : k) * rows + to];
    }

    const int32_t* table;
    int64_t rows;
    int32_t volume;
    bool reversed;
  };

  // At offset k, the pairs are those in [starts[k], starts[k + 1]), and `to` ascends.
  struct Pairs {
    Array<int32_t> from;
    Array<int32_t> to;
    std::vector<int64_t> starts;
  };

  // `table` is [offsets, to_rows], with the last offset first if `reversed`.
  TableRoutes(const Routes& shape, Array<int32_t> table, bool reversed)
      : Routes(shape), table_(std::move(table)), reversed_(reversed) {}

  // `routes` must be a device's.
  static const TableRoutes& Of(const Routes& routes) {
    return dynamic_cast<const TableRoutes&>(routes);
  }

  View view() const { return {table_.data(), to_rows, volume, reversed_}; }
  // Waits the first time.
  const Pairs& pairs(const Stream& stream) const;
  // For each row those that feed it, by offset rather than ascending. Waits.
  Groups Feeders(const Stream& stream) const;

 private:
  Array<int32_t> table_;
  bool reversed_;
  mutable std::once_flag listed_;
  mutable Pairs pairs_;
};

// As shardline::MakeSiteSet. `stream` must outlive the result. This and SiteSet::Derive wait.
SiteSet::Result MakeSiteSet(const Stream& stream, std::span<const Site> sites,
                            const Lattice& lattice);

}  // namespace shardline::cuda
