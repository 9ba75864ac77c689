#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>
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

  // In 32 bits throughout, so that a loop of them is vectorised.
  static constexpr uint32_t Hash(const Cell& cell) {
    uint32_t sum = Combine(cell, Axes());
    sum = (sum ^ sum >> 15) * 0x85ebca77;
    return sum ^ sum >> 15;
  }

  // Forgets all cells but keeps the memory, with room for `cells` before it has to grow.
  void Reset(int64_t cells) {
    size_ = room_ = 0;
    cells_.reserve(cells + kGrowthStep);
    Rehash(cells);
  }

  void PrefetchSlot(uint32_t hash) const { Prefetch<Access::kRead>(&slots_[hash & mask_]); }

  int32_t Find(const Cell& cell) const { return Find(cell, Hash(cell)); }
  int32_t Find(const Cell& cell, uint32_t hash) const { return RowIn(slots_[Probe(cell, hash)]); }

  // The row of `cell`, which is the next one if it is new. There may be at most kMaxRows.
  int32_t Insert(const Cell& cell) {
    if (size_ == room_) [[unlikely]]
      MakeRoom(size_ + 1);
    const uint32_t hash = Hash(cell);
    // Whether a cell is new cannot be predicted, so both cases take the same path.
    cells_[size_] = cell;
    for (size_t at = hash & mask_;; at = (at + 1) & mask_) {
      const uint32_t slot = slots_[at];
      const uint32_t is_new = slot == 0;
      const uint32_t filled = slot | (-is_new & SlotOf(size_, hash));
      if (Holds(filled, cell, hash)) [[likely]] {
        slots_[at] = filled;
        size_ += is_new;
        return RowIn(filled);
      }
    }
  }

  int32_t size() const { return static_cast<int32_t>(size_); }
  std::span<const Cell> cells() const { return {cells_.data(), size_}; }

 private:
  // Loops over the axes would not be unrolled.
  using Axes = std::make_index_sequence<kAxes>;

  template <size_t... kAxis>
  static constexpr uint32_t Combine(const Cell& cell, std::index_sequence<kAxis...>) {
    constexpr std::array<uint32_t, 4> kFactors = {0x9e3779b1, 0x85ebca77, 0xc2b2ae3d, 0x27d4eb2f};
    return (... + (cell[kAxis] * kFactors[kAxis]));
  }

  template <size_t... kAxis>
  static bool Same(const Cell& a, const Cell& b, std::index_sequence<kAxis...>) {
    return (... | (a[kAxis] ^ b[kAxis])) == 0;
  }

  uint32_t SlotOf(size_t row, uint32_t hash) const { return (hash & ~mask_) | (row + 1); }
  int32_t RowIn(uint32_t slot) const { return static_cast<int32_t>(slot & mask_) - 1; }

  bool Holds(uint32_t slot, const Cell& cell, uint32_t hash) const {
    return (slot ^ hash) <= mask_ && Same(cells_[RowIn(slot)], cell, Axes());
  }

  // Where `cell` is, or else the empty slot where it belongs.
  size_t Probe(const Cell& cell, uint32_t hash) const {
    size_t at = hash & mask_;
    while (slots_[at] != 0 && !Holds(slots_[at], cell, hash)) at = (at + 1) & mask_;
    return at;
  }

  [[gnu::noinline]] void MakeRoom(size_t cells) {
    if (2 * cells > slots_.size()) Rehash(cells);
    room_ = std::min(cells + kGrowthStep, slots_.size() / 2);
    if (cells_.size() < room_) cells_.resize(room_);
  }

  void Rehash(int64_t cells) {
    slots_.assign(std::bit_ceil(std::max<uint64_t>(2 * cells, kFewestSlots)), 0);
    mask_ = slots_.size() - 1;
    for (size_t row = 0; row < size_; ++row) {
      const uint32_t hash = Hash(cells_[row]);
      slots_[Probe(cells_[row], hash)] = SlotOf(row, hash);
    }
  }

  static constexpr size_t kFewestSlots = 16;
  static constexpr size_t kGrowthStep = 1024;

  // The first `size_` count, and there is room in both vectors until that reaches `room_`.
  std::vector<Cell> cells_;
  size_t size_ = 0;
  size_t room_ = 0;
  // Within `mask_` a slot has its row plus one. Its other bits are those of the hash, which rule
  // out most wrong cells without a look at them.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(kFewestSlots);
  size_t mask_ = kFewestSlots - 1;
};

}  // namespace shardline
