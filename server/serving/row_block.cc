#include "server/serving/row_block.h"

#include <algorithm>
#include <numeric>

#include "common/mapped_memory.h"

namespace shardline {

// As many ids as a cache line holds.
constexpr size_t kRowsPerGroup = 8;
// From this size on, the rest of a block's last page is little to waste.
constexpr size_t kLeastMappedBytes = 128 << 10;

RowBlock::RowBlock(Draft& draft) {
  if (draft.ids.empty()) return;
  dim_ = draft.weights.size() / draft.ids.size();
  groups_ = draft.ids.size() / kRowsPerGroup + 1;
  const size_t ids_at = (draft.weights.size() + draft.weights.size() % 2) * sizeof(float);
  const size_t starts_at = ids_at + draft.ids.size() * sizeof(uint64_t);
  const size_t bytes = starts_at + (groups_ + 1) * sizeof(uint32_t);
  memory_ = bytes < kLeastMappedBytes ? Buffer(bytes) : MapMemory(bytes);

  const auto weights = memory_.As<float>(0, draft.weights.size());
  const auto ids = memory_.As<uint64_t>(ids_at, draft.ids.size());
  const auto starts = memory_.As<uint32_t>(starts_at, groups_ + 1);
  weights_ = weights.data();
  ids_ = ids;
  starts_ = starts.data();
  std::ranges::copy(draft.weights, weights.begin());
  std::ranges::copy(draft.ids, ids.begin());
  std::ranges::fill(starts, 0);
  for (uint64_t id : ids) ++starts[GroupOf(HashId(id)) - starts_ + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  draft.ids.clear();
  draft.weights.clear();
}

}  // namespace shardline
