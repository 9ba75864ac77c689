#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/buffer.h"
#include "common/prefetch.h"
#include "rpc/routing.h"

namespace shardline {

// Rows of one bucket that never change, by ascending HashId. A row takes 8.5 bytes beside its
// weights. Copies share the memory.
class RowBlock {
 public:
  // What a block is made from.
  struct Draft {
    void Add(uint64_t id, std::span<const float> row) {
      ids.push_back(id);
      weights.insert(weights.end(), row.begin(), row.end());
    }

    std::vector<uint64_t> ids;
    std::vector<float> weights;
  };

  RowBlock() = default;
  // Empties `draft`.
  explicit RowBlock(Draft& draft);

  size_t size() const { return ids_.size(); }
  size_t bytes() const { return memory_.size(); }
  uint64_t id(size_t position) const { return ids_[position]; }
  std::span<const float> row(size_t position) const { return {weights_ + position * dim_, dim_}; }

  // Null if it lacks `id`.
  const float* Find(uint64_t id, uint64_t hash) const {
    if (ids_.empty()) return nullptr;
    const uint32_t* group = GroupOf(hash);
    for (uint32_t position = group[0]; position < group[1]; ++position) {
      if (ids_[position] == id) return row(position).data();
    }
    return nullptr;
  }

  // Each starts to fetch what the next, and then Find, will read.
  void PrefetchGroup(uint64_t hash) const { Prefetch<Access::kRead>(GroupOf(hash)); }
  void PrefetchIds(uint64_t hash) const {
    if (!ids_.empty()) Prefetch<Access::kRead>(ids_.data() + *GroupOf(hash), 2 * kCacheLineBytes);
  }

 private:
  // Hashes are spread evenly, so equal ranges of them make groups of about equal size.
  const uint32_t* GroupOf(uint64_t hash) const {
    return starts_ + ((hash << kBucketBits >> 32) * groups_ >> 32);
  }

  Buffer memory_;
  std::span<const uint64_t> ids_;
  const float* weights_ = nullptr;
  size_t dim_ = 0;
  // The first position of each group, and then the end.
  const uint32_t* starts_ = nullptr;
  size_t groups_ = 0;
};

}  // namespace shardline
