// Turns a caller's ids and rows into what each shard is sent, and its replies back into rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "common/prefetch.h"
#include "rpc/shard.h"
#include "worker/client/open_table.h"
#include "worker/client/session.h"

namespace shardline::internal {

// A caller's rows for one table: `float` to pull into, `const float` to push.
template <typename Float>
class Selection {
 public:
  // Checks that `rows` has the size that `ids` calls for. A dense tensor takes no ids.
  static absl::StatusOr<Selection> Create(const OpenTable& table, std::span<const uint64_t> ids,
                                          std::span<Float> rows);

  const OpenTable& table() const { return *table_; }
  const IdGroups& groups() const { return *groups_; }
  size_t dim() const { return dim_; }
  // Whether the rows lie as they travel, as those of an embedding's lookup do.
  bool in_order() const { return groups_->in_order() && !table_->dense(); }

  // The last slice of a dense tensor may be shorter than `dim`.
  std::span<Float> row(uint32_t position) const {
    const std::span<Float> rest = rows_.subspan(position * dim_);
    return rest.size() < dim_ ? rest : rest.first(dim_);
  }

  // Groups are in hash order, so their rows lie at random in the caller's memory. This fetches the
  // row of a group that comes a little after `group`.
  void PrefetchAfter(int64_t group) const {
    constexpr int64_t kAhead = 16;
    constexpr size_t kMostBytes = 512;
    if (group + kAhead >= std::ssize(groups().ids())) return;
    const std::span<Float> ahead = row(groups().positions(group + kAhead)[0]);
    // The caller's rows need not begin on a cache line.
    const size_t skew = reinterpret_cast<uintptr_t>(ahead.data()) % kCacheLineBytes;
    Prefetch<std::is_const_v<Float> ? Access::kRead : Access::kWrite>(
        ahead.data(), skew + std::min(ahead.size_bytes(), kMostBytes));
  }

 private:
  Selection(const OpenTable& table, std::span<const uint64_t> ids, std::span<Float> rows)
      : table_(&table), groups_(table.groups.Get(ids)), rows_(rows), dim_(table.spec.dim()) {}

  const OpenTable* table_;
  std::shared_ptr<const IdGroups> groups_;
  std::span<Float> rows_;
  size_t dim_;
};

using PullPlan = std::vector<Selection<float>>;
using PushPlan = std::vector<Selection<const float>>;

// Fills those rows of `plan` that shard `index` of `shards` holds.
absl::Status PullFromShard(const PullPlan& plan, const proto::Caller& caller, Shard& shard,
                           int index, int shards);

// One shard's part of a push, which no longer refers to the caller's memory.
struct PackedPush {
  proto::PushHeader header;
  Buffer payload;
};

// Sums the rows of equal ids, and fails if a sum is not finite. `header` has no parts yet.
absl::StatusOr<PackedPush> PackForShard(const PushPlan& plan, const proto::PushHeader& header,
                                        Session& session, int index);

}  // namespace shardline::internal
