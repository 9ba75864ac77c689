#include "worker/client/id_groups.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>

#include "common/routing.h"

namespace shardline::internal {
namespace {

struct Entry {
  auto operator<=>(const Entry&) const = default;

  uint64_t hash;
  uint32_t position;
};

// Sorts a list in which few entries are out of place, and then only by a little. Many repeats of
// two ids that share a bin break that, so past a budget of moves it hands over to std::sort.
void FinishSort(std::span<Entry> entries) {
  int64_t moves_left = 4 * std::ssize(entries);
  for (size_t i = 1; i < entries.size(); ++i) {
    const Entry entry = entries[i];
    size_t j = i;
    for (; j > 0 && entries[j - 1].hash > entry.hash; --j) entries[j] = entries[j - 1];
    entries[j] = entry;
    moves_left -= static_cast<int64_t>(i - j);
    if (moves_left < 0) return std::sort(entries.begin(), entries.end());
  }
}

}  // namespace

IdGroups::IdGroups(std::span<const uint64_t> ids) : positions_(ids.size()) {
  const uint32_t count = ids.size();
  // Two to four bins for each id.
  const int bits = std::bit_width(count) + 1;
  std::vector<uint32_t> next((size_t{1} << bits) + 1);
  for (uint64_t id : ids) ++next[(HashId(id) >> (64 - bits)) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  const auto entries = std::make_unique_for_overwrite<Entry[]>(count);
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t hash = HashId(ids[i]);
    entries[next[hash >> (64 - bits)]++] = {hash, i};
  }
  FinishSort({entries.get(), count});

  ids_.reserve(count);
  starts_.reserve(count + 1);
  for (uint32_t i = 0; i < count; ++i) {
    positions_[i] = entries[i].position;
    if (i > 0 && entries[i].hash == entries[i - 1].hash) continue;
    ids_.push_back(ids[entries[i].position]);
    starts_.push_back(i);
  }
  starts_.push_back(count);
}

int64_t IdGroups::FirstOfShard(int shard, int shards) const {
  const auto owner = [shards](uint64_t id) { return ShardOfId(id, shards); };
  return std::ranges::lower_bound(ids_, shard, {}, owner) - ids_.begin();
}

}  // namespace shardline::internal
