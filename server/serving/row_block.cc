#include "server/serving/row_block.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

namespace shardline {
namespace {

// As many ids as a cache line holds.
constexpr size_t kRowsPerGroup = 8;

// Its pages go back to the system when it is dropped. malloc would keep them, and could seldom use
// them again, as each block is larger than the one it replaces. A mapping for each block would
// pass the kernel's limit on their number.
Buffer Allocate(size_t bytes) {
  const auto drop = [bytes](char* data) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t skipped = -reinterpret_cast<uintptr_t>(data) % page;
    if (bytes >= skipped + page)
      madvise(data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
    delete[] data;
  };
  return {{new char[bytes], drop}, bytes};
}

}  // namespace

RowBlock::RowBlock(Draft& draft) {
  if (draft.ids.empty()) return;
  dim_ = draft.weights.size() / draft.ids.size();
  groups_ = draft.ids.size() / kRowsPerGroup + 1;
  const size_t ids_at = (draft.weights.size() + draft.weights.size() % 2) * sizeof(float);
  const size_t starts_at = ids_at + draft.ids.size() * sizeof(uint64_t);
  const size_t bytes = starts_at + (groups_ + 1) * sizeof(uint32_t);
  memory_ = Allocate(bytes);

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
