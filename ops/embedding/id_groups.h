#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shardline {

// The distinct ids of a list, in HashId order, each with the positions where it occurs. One sort
// thus removes duplicates, splits the ids by shard and lines them up with the pservers' locks.
class IdGroups {
 public:
  static constexpr int64_t kMaxIds = (int64_t{1} << 31) - 1;

  // Hashes are uniform, so a counting sort on their leading bits leaves little to do: O(n).
  explicit IdGroups(std::span<const uint64_t> ids);

  std::span<const uint64_t> ids() const { return ids_; }
  // Whether the list was just those.
  bool in_order() const { return in_order_; }

  // Ascending, so that a sum over them does not depend on how the sort went.
  std::span<const uint32_t> positions(int64_t group) const {
    return std::span(positions_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }

  // The first group of `shard`. With `shard == shards`, the number of groups.
  int64_t FirstOfShard(int shard, int shards) const;

 private:
  bool in_order_;
  std::vector<uint64_t> ids_;
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> positions_;
};

}  // namespace shardline
