#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "common/prefetch.h"

namespace shardline {

// The most points or sites that an operator takes at once. Rows are numbered in 32 bits.
inline constexpr int64_t kMaxRows = int64_t{1} << 30;
inline constexpr int32_t kNoRow = -1;

// Numbers the cells of an integer grid in the order that they first appear. It is a hash table, so
// its size follows the occupied cells and not the grid: 8 to 16 bytes for each beside the cell.
template <size_t kAxes>
class CellIndex {
 public:
  using Cell = std::array<int32_t, kAxes>;

  static constexpr uint32_t Hash(const Cell& cell) {
    constexpr std::array<uint64_t, 4> kFactors = {0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9,
                                                  0x94d049bb133111eb, 0xd6e8feb86659fd93};
    uint64_t sum = 0;
    for (size_t axis = 0; axis < kAxes; ++axis) sum += cell[axis] * kFactors[axis];
    return ((sum ^ sum >> 32) * kFactors[0]) >> 32;
  }

  // Forgets all cells but keeps the memory, with room for `cells` before it has to grow.
  void Reset(int64_t cells) {
    cells_.clear();
    cells_.reserve(cells);
    Rehash(cells);
  }

  void PrefetchSlot(uint32_t hash) const { Prefetch<Access::kRead>(&slots_[hash & mask_]); }

  int32_t Find(const Cell& cell) const { return Find(cell, Hash(cell)); }
  int32_t Find(const Cell& cell, uint32_t hash) const { return RowIn(slots_[Probe(cell, hash)]); }

  // The row of `cell`, which is the next one if it is new. There may be at most kMaxRows.
  int32_t Insert(const Cell& cell) { return Insert(cell, Hash(cell)); }
  int32_t Insert(const Cell& cell, uint32_t hash) {
    uint32_t& slot = slots_[Probe(cell, hash)];
    if (slot != 0) return RowIn(slot);
    const int32_t row = size();
    cells_.push_back(cell);
    slot = (hash & ~mask_) | (row + 1);
    if (static_cast<uint32_t>(row) > mask_ / 2) Rehash(size());
    return row;
  }

  int32_t size() const { return static_cast<int32_t>(cells_.size()); }
  std::span<const Cell> cells() const { return cells_; }

 private:
  int32_t RowIn(uint32_t slot) const { return static_cast<int32_t>(slot & mask_) - 1; }

  // Where `cell` is, or else the empty slot where it belongs.
  uint32_t Probe(const Cell& cell, uint32_t hash) const {
    for (uint32_t at = hash & mask_;; at = (at + 1) & mask_) {
      const uint32_t slot = slots_[at];
      if (slot == 0) return at;
      if ((slot ^ hash) <= mask_ && std::memcmp(&cells_[RowIn(slot)], &cell, sizeof(Cell)) == 0) {
        return at;
      }
    }
  }

  void Rehash(int64_t cells) {
    slots_.assign(std::bit_ceil(std::max<uint64_t>(2 * cells, kFewestSlots)), 0);
    mask_ = slots_.size() - 1;
    for (int32_t row = 0; row < size(); ++row) {
      const uint32_t hash = Hash(cells_[row]);
      slots_[Probe(cells_[row], hash)] = (hash & ~mask_) | (row + 1);
    }
  }

  static constexpr uint32_t kFewestSlots = 16;

  std::vector<Cell> cells_;
  // Within `mask_` a slot has its row plus one. Its other bits are those of the hash, which rule
  // out most wrong cells without a look at them.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(kFewestSlots);
  uint32_t mask_ = kFewestSlots - 1;
};

}  // namespace shardline
