#include "server/serving/served_table.h"

#include <algorithm>
#include <array>
#include <utility>

namespace shardline {
namespace {

using Row = std::span<const float>;

// A bucket is compacted when it has a changed row for this many in its base.
constexpr size_t kBaseRowsPerChange = 25;
// Their old bases take memory until no lookup reads them.
constexpr int kBucketsPerCompaction = 16;

// Calls `visit(id, old_row, new_row)` for each id of either block, in order. One row may be empty.
template <typename Visit>
void Zip(const RowBlock& older, const RowBlock& newer, Visit visit) {
  size_t i = 0;
  for (size_t j = 0; j < newer.size(); ++j) {
    const uint64_t id = newer.id(j);
    for (; i < older.size() && HashId(older.id(i)) < HashId(id); ++i)
      visit(older.id(i), older.row(i), Row());
    visit(id, i < older.size() && older.id(i) == id ? older.row(i++) : Row(), newer.row(j));
  }
  for (; i < older.size(); ++i) visit(older.id(i), older.row(i), Row());
}

RowBlock Overlay(const RowBlock& older, const RowBlock& newer) {
  if (older.size() == 0 || newer.size() == 0) return older.size() == 0 ? newer : older;
  RowBlock::Draft draft;
  Zip(older, newer,
      [&](uint64_t id, Row old_row, Row row) { draft.Add(id, row.empty() ? old_row : row); });
  return RowBlock(draft);
}

}  // namespace

ServedTable::ServedTable(const proto::SavedTable& saved, ShardPlace place)
    : saved_(saved),
      initializer_(saved.spec()),
      place_(place),
      buckets_(place.end_bucket() - place.first_bucket()) {}

ServedTable::Bucket ServedTable::Replace(const RowBlock& base, RowBlock whole) const {
  if (base.size() == 0) return {std::move(whole)};
  RowBlock::Draft changes;
  std::vector<float> initial(saved_.spec().dim());
  Zip(base, whole, [&](uint64_t id, Row old_row, Row row) {
    if (row.empty()) initializer_.Fill(id, initial);
    if (row.empty() || AsBytes(row) != AsBytes(old_row))
      changes.Add(id, row.empty() ? initial : row);
  });
  if (2 * changes.ids.size() > whole.size()) return {std::move(whole)};
  return {base, RowBlock(changes)};
}

absl::StatusOr<int64_t> ServedTable::Read(const SavedShard& file, ShardPlace origin,
                                          const ServedTable* before) {
  const proto::TableSpec& spec = saved_.spec();
  const size_t dim = spec.dim();
  if (before != nullptr && before->saved_.spec().dim() != spec.dim()) before = nullptr;
  const bool only_changes = file.HasOnlyChanges(spec.name());
  if (only_changes && before == nullptr)
    return BadInput("table ", spec.name(), " has changes to rows that were never saved");

  const int first = std::max(place_.first_bucket(), origin.first_bucket());
  const int end = std::min(place_.end_bucket(), origin.end_bucket());
  int filling = first;
  RowBlock::Draft draft;
  const auto finish_up_to = [&](int bucket) {
    for (; filling < bucket; ++filling) {
      const size_t index = filling - place_.first_bucket();
      const Bucket old = before == nullptr ? Bucket() : before->buckets_[index];
      buckets_[index] = only_changes ? Bucket{old.base, Overlay(old.changes, RowBlock(draft))}
                                     : Replace(old.base, RowBlock(draft));
    }
  };
  int64_t rows = 0;
  RETURN_IF_ERROR(file.ForEachRun(spec, [&](const SavedRows& run) {
    for (size_t i = 0; i < run.ids.size(); ++i) {
      const uint64_t hash = HashId(run.ids[i]);
      const int bucket = BucketOfHash(hash);
      if (bucket < first || bucket >= end) continue;
      if (bucket < filling || (!draft.ids.empty() && hash <= HashId(draft.ids.back())))
        return BadInput("the rows of table ", spec.name(), " are out of order");
      finish_up_to(bucket);
      draft.Add(run.ids[i], run.weights.subspan(i * dim, dim));
      ++rows;
    }
    return absl::OkStatus();
  }));
  finish_up_to(end);
  return rows;
}

bool ServedTable::Compact() {
  std::vector<float> initial(saved_.spec().dim());
  RowBlock::Draft draft;
  int compacted = 0;
  for (Bucket& bucket : buckets_) {
    if (bucket.changes.size() * kBaseRowsPerChange <= bucket.base.size()) continue;
    Zip(bucket.base, bucket.changes, [&](uint64_t id, Row old_row, Row row) {
      if (row.empty()) return draft.Add(id, old_row);
      initializer_.Fill(id, initial);
      if (AsBytes(row) != AsBytes(Row(initial))) draft.Add(id, row);
    });
    bucket = {RowBlock(draft)};
    if (++compacted == kBucketsPerCompaction) break;
  }
  return compacted > 0;
}

// An id misses the cache in its group, in the group's ids and in its row. Taking a few ids through
// each of those in turn lets their misses overlap.
void ServedTable::Gather(std::span<const uint64_t> ids, float* weights) const {
  constexpr size_t kAtOnce = 32;
  const size_t dim = saved_.spec().dim();
  std::array<const float*, kAtOnce> rows{};
  for (size_t first = 0; first < ids.size(); first += kAtOnce) {
    const auto for_each = [&](auto visit) {
      for (size_t i = first; i < std::min(first + kAtOnce, ids.size()); ++i) {
        const uint64_t hash = HashId(ids[i]);
        visit(i, hash, BucketOf(hash));
      }
    };
    for_each([](size_t, uint64_t hash, const Bucket& bucket) { bucket.base.PrefetchGroup(hash); });
    for_each([](size_t, uint64_t hash, const Bucket& bucket) { bucket.base.PrefetchIds(hash); });
    for_each([&](size_t i, uint64_t hash, const Bucket& bucket) {
      const float*& row = rows[i - first] = bucket.changes.Find(ids[i], hash);
      if (row == nullptr) row = bucket.base.Find(ids[i], hash);
      if (row != nullptr)
        Prefetch<Access::kRead>(row, std::min(dim * sizeof(float), 4 * kCacheLineBytes));
    });
    for_each([&](size_t i, uint64_t, const Bucket&) {
      if (rows[i - first] == nullptr) return initializer_.Fill(ids[i], {weights + i * dim, dim});
      std::copy_n(rows[i - first], dim, weights + i * dim);
    });
  }
}

int64_t ServedTable::rows() const {
  size_t total = 0;
  for (const auto& [base, changes] : buckets_) total += base.size() + changes.size();
  return static_cast<int64_t>(total);
}

int64_t ServedTable::bytes() const {
  size_t total = 0;
  for (const auto& [base, changes] : buckets_) total += base.bytes() + changes.bytes();
  return static_cast<int64_t>(total);
}

}  // namespace shardline
