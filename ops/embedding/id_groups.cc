#include "ops/embedding/id_groups.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "rpc/routing.h"

namespace shardline {
namespace {

// A stable insertion sort, for a list in which entries are out of place only by a little. Many
// repeats of two ids that share a bin break that, so it gives up after a few moves for each entry.
bool TryFinishSort(std::span<uint64_t> hashes, std::span<uint32_t> positions) {
  int64_t moves_left = 4 * std::ssize(hashes);
  for (size_t i = 1; i < hashes.size() && moves_left >= 0; ++i) {
    for (size_t j = i; j > 0 && hashes[j - 1] > hashes[j]; --j, --moves_left) {
      std::swap(hashes[j - 1], hashes[j]);
      std::swap(positions[j - 1], positions[j]);
    }
  }
  return moves_left >= 0;
}

}  // namespace

IdGroups::IdGroups(std::span<const uint64_t> ids)
    : in_order_(std::ranges::adjacent_find(ids, std::greater_equal(), HashId) == ids.end()),
      ids_(ids.begin(), ids.end()),
      positions_(ids.size()) {
  if (in_order_) {
    starts_.resize(ids.size() + 1);
    std::iota(starts_.begin(), starts_.end(), 0);
    std::iota(positions_.begin(), positions_.end(), 0);
    return;
  }
  const uint32_t count = ids.size();
  // One or two bins for each id. Until the end, `starts_` counts by bin and `ids_` holds hashes.
  const int bits = std::bit_width(count | 1);
  starts_.resize((size_t{1} << bits) + 1);
  for (uint64_t id : ids) ++starts_[HashId(id) >> (64 - bits)];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), uint32_t{0});
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t hash = HashId(ids[i]);
    const uint32_t place = starts_[hash >> (64 - bits)]++;
    ids_[place] = hash;
    positions_[place] = i;
  }
  if (!TryFinishSort(ids_, positions_)) {
    std::ranges::stable_sort(positions_, {}, [&](uint32_t i) { return HashId(ids[i]); });
  }

  uint32_t groups = 0;
  uint64_t previous = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t id = ids[positions_[i]];
    ids_[groups] = id;
    starts_[groups] = i;
    groups += (std::exchange(previous, id) != id) | (i == 0);
  }
  ids_.resize(groups);
  starts_.resize(groups + 1);
  starts_.back() = count;
}

int64_t IdGroups::FirstOfShard(int shard, int shards) const {
  const auto owner = [shards](uint64_t id) { return ShardOfId(id, shards); };
  return std::ranges::lower_bound(ids_, shard, {}, owner) - ids_.begin();
}

}  // namespace shardline
