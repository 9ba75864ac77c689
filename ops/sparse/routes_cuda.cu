#include <algorithm>
#include <array>
#include <numeric>

#include "ops/cell_index.h"
#include "ops/cuda/algorithms.h"
#include "ops/sparse/routes_cuda.h"

namespace shardline::cuda {
namespace {

constexpr int kKeyBits = 32;
constexpr int kWarpsPerTile = Tiles::kRows / kWarpSize;

// Which bit of a row's sort key stands for each offset. The corners of a kernel are the least often
// filled, so they get the highest bits and sort the most cleanly. A kernel with more offsets than
// there are bits gives each bit to several in a row.
class KeyBits {
 public:
  explicit KeyBits(Triple size) : volume_(Offsets{size}.count()) {
    if (volume_ > kKeyBits) return;
    const Offsets centred{size, {1, 1, 1}, {-(size[0] / 2), -(size[1] / 2), -(size[2] / 2)}};
    std::array<int, kKeyBits> order;
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.begin() + volume_, [&](int a, int b) {
      return std::ranges::count(centred[a], 0) > std::ranges::count(centred[b], 0);
    });
    for (int bit = 0; bit < volume_; ++bit) bits_[order[bit]] = bit;
  }

  int count() const { return std::min(volume_, int{kKeyBits}); }
  constexpr int operator[](int k) const {
    return volume_ > kKeyBits ? k * kKeyBits / volume_ : bits_[k];
  }

 private:
  int volume_;
  std::array<uint8_t, kKeyBits> bits_ = {};
};

// The masks are put in the order of a Gray code, in which neighbours differ by one offset.
Array<int64_t> SortByMask(const Stream& stream, TableRoutes::View table, KeyBits bits) {
  if (table.volume == 1) return Iota(stream, table.rows);
  Array<int64_t> order = stream.Allocate<int64_t>(table.rows);
  Array<uint32_t> keys =
      Tabulate<uint32_t>(stream, table.rows, [=, rows = order.data()] __device__(int64_t row) {
        rows[row] = row;
        uint32_t key = 0;
        for (int k = 0; k < table.volume; ++k)
          key |= uint32_t{table.From(k, row) != kNoRow} << bits[k];
        for (int shift = 1; shift < kKeyBits; shift *= 2) key ^= key >> shift;
        return key;
      });
  StableSortByKey(stream, keys, order, bits.count());
  return order;
}

__device__ int64_t WarpAt(const Tiles::View& tiles, int k) {
  return (k * tiles.count + blockIdx.x) * kWarpsPerTile + threadIdx.x / kWarpSize;
}

// In both kernels a block has a tile, and a thread one of its places.
__global__ void FillTiles(TableRoutes::View table, Tiles::View tiles, int64_t* counts) {
  const int64_t tile = blockIdx.x;
  const int64_t place = tile * Tiles::kRows + threadIdx.x;
  const int64_t row = place < tiles.rows ? tiles.order[place] : kNoRow;
  if (place == 0) counts[0] = 0;
  int entries = 0;
  for (int k = 0; k < table.volume; ++k) {
    const int32_t from = row == kNoRow ? kNoRow : table.From(k, row);
    const unsigned fed = __ballot_sync(kAllLanes, from != kNoRow);
    if (threadIdx.x % kWarpSize == 0) counts[1 + WarpAt(tiles, k)] = __popc(fed);
    if (!__syncthreads_or(fed != 0)) continue;
    const int64_t entry = tile * table.volume + entries++;
    tiles.from[entry * Tiles::kRows + threadIdx.x] = from;
    if (threadIdx.x == 0) tiles.offsets[entry] = k;
  }
  if (threadIdx.x == 0) tiles.entries[tile] = entries;
}

__global__ void ListPairs(Tiles::View tiles, const int64_t* starts, int32_t* from, int32_t* to) {
  const int64_t tile = blockIdx.x;
  const unsigned earlier_lanes = (1U << threadIdx.x % kWarpSize) - 1;
  for (int entry = 0; entry < tiles.entries[tile]; ++entry) {
    const int32_t feeder = tiles.feeders(tile, entry)[threadIdx.x];
    const unsigned fed = __ballot_sync(kAllLanes, feeder != kNoRow);
    if (feeder == kNoRow) continue;
    const int64_t at =
        starts[WarpAt(tiles, tiles.offset(tile, entry))] + __popc(fed & earlier_lanes);
    from[at] = feeder;
    to[at] = static_cast<int32_t>(tiles.order[tile * Tiles::kRows + threadIdx.x]);
  }
}

}  // namespace

Tiles::View NeighborTable::tiles(const Stream& stream) const {
  std::call_once(tiled_, [&] {
    const int32_t volume = Offsets{size_}.count();
    const TableRoutes::View table{from(), to_rows_, volume, /*reversed=*/false};
    const int64_t count = DivideUp(to_rows_, Tiles::kRows);
    tiles_ = {volume, SortByMask(stream, table, KeyBits(size_)), stream.Allocate<int32_t>(count),
              stream.Allocate<int32_t>(count * volume),
              stream.Allocate<int32_t>(count * volume * Tiles::kRows)};
    starts_ = stream.Allocate<int64_t>(volume * count * kWarpsPerTile + 1);
    Launch(stream, FillTiles, {count, Tiles::kRows}, table, tiles_.view(), starts_.data());
  });
  return tiles_.view();
}

PairList::View NeighborTable::pairs(const Stream& stream) const {
  const Tiles::View all = tiles(stream);
  std::call_once(listed_, [&] {
    const int64_t most = all.volume * std::min(from_rows_, to_rows_);
    pairs_ = {stream.Allocate<int32_t>(most), stream.Allocate<int32_t>(most)};
    Accumulate(stream, starts_.data(), starts_.size());
    Launch(stream, ListPairs, {all.count, Tiles::kRows}, all, starts_.data(), pairs_.from.data(),
           pairs_.to.data());
  });
  return {all.volume, pairs_.from.data(), pairs_.to.data(), starts_.data(),
          all.count * kWarpsPerTile};
}

Groups TableRoutes::Feeders(const Stream& stream) const {
  const View routes = view();
  const Array<int64_t> starts = Starts(stream, to_rows, [=] __device__(int64_t to) {
    int64_t count = 0;
    for (int32_t k = 0; k < routes.volume; ++k) count += routes.From(k, to) != kNoRow;
    return count;
  });
  const Array<int64_t> members = stream.Allocate<int64_t>(Total(stream, starts));
  ForEach(stream, to_rows, [=, start = starts.data(), out = members.data()] __device__(int64_t to) {
    int64_t at = start[to];
    for (int32_t k = 0; k < routes.volume; ++k) {
      if (const int32_t from = routes.From(k, to); from != kNoRow) out[at++] = from;
    }
  });
  return {starts, members};
}

}  // namespace shardline::cuda
