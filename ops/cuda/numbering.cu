#include <bit>

#include "ops/cuda/algorithms.h"
#include "ops/cuda/numbering.h"

namespace shardline::cuda {

// Threads race for the slots, so which slot a cell gets differs from run to run. What a slot ends
// up with does not: the cell's first item. A scan over the first items then numbers them.
template <size_t kAxes>
Numbering<kAxes> Number(const Stream& stream, std::span<const Cell<kAxes>> items,
                        const bool* present, const int64_t* mark) {
  const int64_t count = std::ssize(items);
  Numbering<kAxes> result;
  result.table.slots = stream.Filled<int32_t>(std::bit_ceil(2 * items.size()), 0xff);
  int32_t* const slots = result.table.slots.data();
  const uint32_t mask = result.table.view().mask;

  const Array<int32_t> places = Tabulate<int32_t>(stream, count, [=] __device__(int64_t i) {
    if (present != nullptr && !present[i]) return kNoRow;
    const auto item = static_cast<int32_t>(i);
    for (uint32_t at = CellIndex<kAxes>::Hash(items[i]) & mask;; at = (at + 1) & mask) {
      const int32_t holder = atomicCAS(slots + at, kNoRow, item);
      if (holder != kNoRow && !Same(items[holder], items[i])) continue;
      if (holder > item) atomicMin(slots + at, item);
      return static_cast<int32_t>(at);
    }
  });
  const int32_t* const place = places.data();
  const Array<int64_t> starts = Starts(stream, count, [=] __device__(int64_t i) {
    return place[i] != kNoRow && slots[place[i]] == i;
  });
  const int64_t* const row = starts.data();
  const Array<int64_t> news = stream.Allocate<int64_t>(2);
  result.row_of_item =
      Tabulate<int32_t>(stream, count, [=, out = news.data()] __device__(int64_t i) {
        if (i == 0) {
          out[0] = row[count];
          out[1] = mark == nullptr ? -1 : *mark;
        }
        return place[i] == kNoRow ? kNoRow : row[slots[place[i]]];
      });
  if (count == 0) return result;

  const std::vector<int64_t> read = stream.Download(news.span());
  const int64_t distinct = read[0];
  result.marked = read[1];
  result.table.cells = stream.Allocate<Cell<kAxes>>(distinct);
  result.first_item = stream.Allocate<int32_t>(distinct);
  Cell<kAxes>* const cells = result.table.cells.data();
  int32_t* const first_item = result.first_item.data();
  ForEach(stream, count, [=] __device__(int64_t i) {
    if (row[i + 1] == row[i]) return;
    cells[row[i]] = items[i];
    first_item[row[i]] = static_cast<int32_t>(i);
    slots[place[i]] = static_cast<int32_t>(row[i]);
  });
  return result;
}

template Numbering<1> Number(const Stream&, std::span<const Cell<1>>, const bool*, const int64_t*);
template Numbering<2> Number(const Stream&, std::span<const Cell<2>>, const bool*, const int64_t*);
template Numbering<3> Number(const Stream&, std::span<const Cell<3>>, const bool*, const int64_t*);
template Numbering<4> Number(const Stream&, std::span<const Cell<4>>, const bool*, const int64_t*);

}  // namespace shardline::cuda
