// A device's kernel maps. Their sizes are known beforehand, so making one does not wait.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "ops/cuda/groups.h"
#include "ops/cuda/stream.h"
#include "ops/sparse/site_set.h"

namespace shardline::cuda {

// The rows that a table leads to, in tiles. They are sorted by the offsets at which they have a
// neighbour, so that a tile has nothing at most offsets.
struct Tiles {
  static constexpr int kRows = 128;

  // For kernels.
  struct View {
    // The `entry`-th offset at which `tile` has a neighbour, and the row that feeds each of its
    // places there, or kNoRow.
    constexpr int32_t offset(int64_t tile, int entry) const {
      return offsets[tile * volume + entry];
    }
    constexpr const int32_t* feeders(int64_t tile, int entry) const {
      return from + (tile * volume + entry) * kRows;
    }

    int64_t count;
    int64_t rows;
    int32_t volume;
    // The row at each place.
    int64_t* order;
    // For each tile, how many entries it has.
    int32_t* entries;
    int32_t* offsets;
    int32_t* from;
  };

  View view() const {
    return {entries.size(), order.size(),   volume,     order.data(),
            entries.data(), offsets.data(), from.data()};
  }

  int32_t volume = 0;
  Array<int64_t> order;
  Array<int32_t> entries;
  Array<int32_t> offsets;
  Array<int32_t> from;
};

// A table's pairs, offset after offset. Only the device knows how many there are.
struct PairList {
  // For kernels.
  struct View {
    // Where the pairs of offset k begin, or for `volume` where all end.
    constexpr int64_t start(int64_t k) const { return starts[k * starts_per_offset]; }

    int32_t volume;
    const int32_t* from;
    const int32_t* to;
    const int64_t* starts;
    int64_t starts_per_offset;
  };

  Array<int32_t> from;
  Array<int32_t> to;
};

// The row that feeds each row at each offset, and what is made of that when it is first needed.
// Thread-safe.
class NeighborTable {
 public:
  // `from` is [offsets, to_rows] for a kernel of `size`, with kNoRow where there is no neighbour.
  NeighborTable(Array<int32_t> from, Triple size, int64_t from_rows, int64_t to_rows)
      : from_(std::move(from)), size_(size), from_rows_(from_rows), to_rows_(to_rows) {}

  const int32_t* from() const { return from_.data(); }
  // These two need rows on both sides.
  Tiles::View tiles(const Stream& stream) const;
  PairList::View pairs(const Stream& stream) const;

 private:
  Array<int32_t> from_;
  Triple size_;
  int64_t from_rows_;
  int64_t to_rows_;
  mutable std::once_flag tiled_;
  mutable Tiles tiles_;
  // By offset and warp of a tile: first its number of pairs, and once they are listed their start.
  mutable Array<int64_t> starts_;
  mutable std::once_flag listed_;
  mutable PairList pairs_;
};

struct TableRoutes : Routes {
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

  TableRoutes(const Routes& shape, std::shared_ptr<const NeighborTable> table, bool reversed)
      : Routes(shape), table(std::move(table)), reversed(reversed) {}

  // `routes` must be a device's.
  static const TableRoutes& Of(const Routes& routes) {
    return dynamic_cast<const TableRoutes&>(routes);
  }

  View view() const { return {table->from(), to_rows, volume, reversed}; }
  // For each row those that feed it, by offset rather than ascending. Waits.
  Groups Feeders(const Stream& stream) const;

  std::shared_ptr<const NeighborTable> table;
  // Whether the table has the last offset first. Both directions of a submanifold map share one so.
  bool reversed;
};

}  // namespace shardline::cuda
