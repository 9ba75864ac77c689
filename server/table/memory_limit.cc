#include "server/table/memory_limit.h"

#include <algorithm>

namespace shardline {
namespace {

constexpr double kShareForTables = 0.7;
// Each eviction reads every row of a table, so it should make room for many pushes.
constexpr double kShareToEvict = 0.1;

}  // namespace

int64_t BytesOf(const TableList& tables) {
  int64_t bytes = 0;
  for (const auto& table : tables) {
    bytes += table->bytes() + (table->admission_counts() ? table->admission_counts()->bytes() : 0);
  }
  return bytes;
}

int64_t MostGrowth(const IncomingPush& push) {
  int64_t bytes = 0;
  for (const IncomingPush::Part& part : push.parts()) {
    const auto& admission_counts = part.table->admission_counts();
    bytes += part.count *
             (part.table->row_bytes() + (admission_counts ? admission_counts->row_bytes() : 0));
  }
  return bytes;
}

int64_t MemoryLimit::ShareOf(int64_t memory) {
  return static_cast<int64_t>(kShareForTables * memory);
}

absl::Status MemoryLimit::MakeRoom(
    const TableList& tables, const IncomingPush& push,
    absl::FunctionRef<void(const SparseTable&, int32_t)> evicted) const {
  if (push.removes()) return absl::OkStatus();
  while (true) {
    int64_t growth = 0;
    const SparseTable* growing = nullptr;
    // A table keeps the memory of the rows that it evicts, so only one that grows can make room.
    SparseTable* victim = nullptr;
    for (const IncomingPush::Part& part : push.parts()) {
      for (const auto& table : WithAdmissionCounts({part.table})) {
        const int64_t own = table->GrowthFor(std::ssize(table->FindAbsent(push.IdsOf(part))));
        if (own == 0) continue;
        growth += own;
        growing = part.table.get();
        if (!evict || !table->stamped() || table->rows() == 0) continue;
        if (victim == nullptr || table->bytes() > victim->bytes()) victim = table.get();
      }
    }
    if (growing == nullptr || BytesOf(tables) + growth <= bytes) return absl::OkStatus();
    if (victim == nullptr) {
      return Exceeded(absl::StrCat("more rows of table ", growing->spec().name(), ", which has ",
                                   growing->rows(), " here,"));
    }
    evicted(*victim, victim->EvictOldest(kShareToEvict));
  }
}

absl::Status MemoryLimit::Exceeded(std::string_view by_what) const {
  return absl::ResourceExhaustedError(absl::StrCat(
      by_what, " would pass the limit of ", bytes >> 20, " MB (--memory_limit_mb); raise it, add ",
      "pservers",
      evict ? "" : ", or keep fewer rows with --admit_after, --evict_after or --when_full evict"));
}

}  // namespace shardline
