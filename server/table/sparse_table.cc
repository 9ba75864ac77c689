#include "server/table/sparse_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <tuple>
#include <utility>

#include "ops/optimizer/optimizer.h"
#include "rpc/routing.h"

namespace shardline {
namespace {

constexpr int64_t kBlockIds = 256;
// How many ids ahead to prefetch: enough to keep the core's queue of cache misses full.
constexpr int64_t kSlotsAhead = 4;
constexpr int64_t kRowsAhead = 16;
// Beyond this much of a row the hardware's own prefetcher takes over.
constexpr size_t kPrefetchFloats = 256;
// A smaller piece of an update would not repay waking a thread.
constexpr int64_t kFloatsPerThread = 64 << 10;
// The most that RowIndex takes.
constexpr int64_t kIndexBytesPerRow = 21;
// Each bucket is searched for expired rows this often within the age limit.
constexpr int64_t kSweepsPerLifetime = 4;
// Enough rows to judge the ages of all by.
constexpr size_t kAgeSample = 64 << 10;

}  // namespace

// Some ids on their way through the table. An access misses the cache twice, in the index and then
// in the row, so a block takes two passes, each of which can prefetch for the ids ahead.
class SparseTable::Block {
 public:
  // Takes the first kBlockIds of `ids`.
  Block(const SparseTable& table, std::span<const uint64_t> ids)
      : table_(table), ids_(ids), size_(std::min(kBlockIds, std::ssize(ids))) {
    for (int64_t i = 0; i < size_; ++i) hashes_[i] = HashId(ids[i]);
  }

  // Finds the rows with `find(bucket, i, hash)`, which returns null where there is none.
  template <typename Find>
  void Locate(Find find) {
    // A lock stalls the core, so misses overlap only in loops that take none. A slot's address is
    // in its bucket, which with many tables is not in the cache either.
    for (int64_t i = 0; i < size_; ++i) Prefetch<Access::kRead>(&bucket(i));
    for (int64_t i = 0; i < size_; ++i) bucket(i).PrefetchSlot(hashes_[i]);
    Sweep(
        kSlotsAhead, [&](int64_t i) { bucket(i).PrefetchSlot(hashes_[i]); },
        [&](int64_t i) {
          rows_[i] = find(bucket(i), i, hashes_[i]);
          generations_[i] = bucket(i).generation();
        });
  }

  // Locates the rows and calls `visit(i, row)`, which will touch the first `floats` of each.
  template <Access kAccess, typename Find, typename Visit>
  void ForEachRow(size_t floats, Find find, Visit visit) {
    Locate(find);
    floats = std::min(floats, kPrefetchFloats);
    // Each row also misses the TLB, and a core overlaps only the page walks that fit in its window
    // of instructions. So the pages are touched first, in a loop that does nothing else.
    for (const float* row : std::span(rows_).first(size_)) {
      if (row == nullptr) continue;
      Prefetch<kAccess>(row);
      Prefetch<kAccess>(row + floats - 1);
    }
    const auto prefetch = [&](int64_t i) {
      if (rows_[i] != nullptr) Prefetch<kAccess>(rows_[i], floats * sizeof(float));
    };
    Sweep(kRowsAhead, prefetch, [&](int64_t i) {
      const bool still_there = generations_[i] == bucket(i).generation();
      visit(i, still_there ? rows_[i] : find(bucket(i), i, hashes_[i]));
    });
  }

 private:
  Bucket& bucket(int64_t i) const { return table_.buckets_[BucketOfHash(hashes_[i])]; }

  // Calls `visit(i)` under the lock of each id's bucket, `ahead` ids after `prefetch(i)`.
  template <typename Fetch, typename Visit>
  void Sweep(int64_t ahead, Fetch prefetch, Visit visit) {
    for (int64_t i = 0; i < std::min(ahead, size_); ++i) prefetch(i);
    for (int64_t i = 0; i < size_;) {
      Mutex& locked = table_.LockOf(bucket(i));
      MutexLock lock(locked);
      for (; i < size_ && &table_.LockOf(bucket(i)) == &locked; ++i) {
        if (i + ahead < size_) prefetch(i + ahead);
        visit(i);
      }
    }
  }

  const SparseTable& table_;
  const std::span<const uint64_t> ids_;
  const int64_t size_;
  std::array<uint64_t, kBlockIds> hashes_;
  std::array<float*, kBlockIds> rows_;
  std::array<uint32_t, kBlockIds> generations_;
};

SparseTable::SparseTable(proto::TableSpec spec, int64_t updates, bool evictable)
    : spec_(std::move(spec)),
      dim_(spec_.dim()),
      state_floats_(StateShapeOf(spec_).floats()),
      stamped_(!IsDense(spec_) && (evictable || spec_.retention().evict_after() > 0)),
      initializer_(spec_),
      storage_(dim_ + state_floats_ + (stamped_ ? 1 : 0)),
      buckets_(kBuckets),
      updates_(updates) {
  if (auto counts = AdmissionSpec(spec_)) {
    admission_counts_ = std::make_shared<SparseTable>(*std::move(counts), updates, evictable);
  }
}

float* SparseTable::Add(Bucket& bucket, uint64_t id, uint64_t hash) {
  float* row = bucket.Add(id, hash, storage_);
  if (stamped_) Stamp(row, updates_);
  return row;
}

void SparseTable::Stamp(float* row, uint32_t stamp) const {
  std::memcpy(row + dim_ + state_floats_, &stamp, sizeof(stamp));
}

int32_t SparseTable::Age(const float* row, int64_t update) const {
  uint32_t stamp = 0;
  std::memcpy(&stamp, row + dim_ + state_floats_, sizeof(stamp));
  return static_cast<int32_t>(update - stamp);
}

void SparseTable::Gather(std::span<const uint64_t> ids, float* weights) const {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    const auto find = [&](Bucket& bucket, int64_t i, uint64_t hash) {
      return bucket.Find(ids[first + i], hash, storage_);
    };
    const auto copy = [&](int64_t i, const float* row) {
      float* out = weights + (first + i) * dim_;
      if (row == nullptr) return Initialize(ids[first + i], out);
      std::copy_n(row, dim_, out);
    };
    Block(*this, ids.subspan(first)).ForEachRow<Access::kRead>(dim_, find, copy);
  }
}

void SparseTable::Update(std::span<const uint64_t> ids, const float* gradients,
                         int64_t trainer_step, ThreadPool& pool, const proto::Optimizer* tuned) {
  const std::vector<bool> admitted = admission_counts_ ? Admit(ids, pool) : std::vector<bool>();
  const int64_t number = ++updates_;
  const RowUpdate update(tuned != nullptr ? *tuned : spec_.optimizer(), spec_.dim(), number,
                         trainer_step);
  const int64_t grain = std::max<int64_t>(1, kFloatsPerThread / dim_);
  pool.ParallelFor(std::ssize(ids), grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kBlockIds) {
      const auto find = [&](Bucket& bucket, int64_t i, uint64_t hash) {
        const uint64_t id = ids[first + i];
        float* row = bucket.FindToChange(id, hash, storage_);
        if (row != nullptr || (admission_counts_ && !admitted[first + i])) return row;
        row = Add(bucket, id, hash);
        Initialize(id, row);
        return row;
      };
      const auto apply = [&](int64_t i, float* row) {
        if (row == nullptr) return;
        update.Apply(row, gradients + (first + i) * dim_);
        if (stamped_) Stamp(row, number);
      };
      Block(*this, ids.subspan(first, end - first))
          .ForEachRow<Access::kWrite>(storage_.rows.row_floats(), find, apply);
    }
  });
  if (spec_.retention().evict_after() > 0) EvictExpired(number);
}

void SparseTable::Insert(std::span<const uint64_t> ids, const float* weights, const float* state,
                         const uint32_t* stamps) {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](Bucket& bucket, int64_t i, uint64_t hash) {
      const int64_t at = first + i;
      if (float* row = bucket.Find(ids[at], hash, storage_)) return row;
      float* row = Add(bucket, ids[at], hash);
      std::copy_n(weights + at * dim_, dim_, row);
      if (state != nullptr) std::copy_n(state + at * state_floats_, state_floats_, row + dim_);
      if (stamps != nullptr && stamped_) Stamp(row, stamps[at]);
      return row;
    });
  }
}

void SparseTable::Assign(std::span<const uint64_t> ids, const float* weights) {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    const auto find = [&](Bucket& bucket, int64_t i, uint64_t hash) {
      float* row = bucket.FindToChange(ids[first + i], hash, storage_);
      return row != nullptr ? row : Add(bucket, ids[first + i], hash);
    };
    const auto copy = [&](int64_t i, float* row) {
      std::copy_n(weights + (first + i) * dim_, dim_, row);
    };
    Block(*this, ids.subspan(first)).ForEachRow<Access::kWrite>(dim_, find, copy);
  }
}

void SparseTable::Remove(std::span<const uint64_t> ids) {
  for (uint64_t id : ids) {
    Bucket& bucket = buckets_[BucketOfHash(HashId(id))];
    MutexLock lock(LockOf(bucket));
    if (bucket.Remove(id, storage_)) changes_suffice_ = false;
  }
  if (admission_counts_) admission_counts_->Remove(ids);
}

std::optional<uint64_t> SparseTable::Scan(int bucket, uint64_t from_hash, size_t most,
                                          Bucket::RowVisitor visit) {
  std::vector<std::tuple<uint64_t, uint64_t, const float*>> rows;
  MutexLock lock(LockOf(buckets_[bucket]));
  buckets_[bucket].ForEach(storage_, [&](uint64_t id, const float* row) {
    if (HashId(id) >= from_hash) rows.emplace_back(HashId(id), id, row);
  });
  std::optional<uint64_t> next;
  if (rows.size() > most) {
    std::ranges::nth_element(rows, rows.begin() + most);
    next = std::get<0>(rows[most]);
    rows.resize(most);
  }
  std::ranges::sort(rows);
  for (const auto& [hash, id, row] : rows) visit(id, row);
  return next;
}

void SparseTable::GatherState(std::span<const uint64_t> ids, float* state) const {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](Bucket& bucket, int64_t i, uint64_t hash) {
      float* row = bucket.Find(ids[first + i], hash, storage_);
      if (row != nullptr)
        std::copy_n(row + dim_, state_floats_, state + (first + i) * state_floats_);
      return row;
    });
  }
}

void SparseTable::AssignState(std::span<const uint64_t> ids, const float* state) {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](Bucket& bucket, int64_t i, uint64_t hash) {
      float* row = bucket.FindToChange(ids[first + i], hash, storage_);
      if (row != nullptr)
        std::copy_n(state + (first + i) * state_floats_, state_floats_, row + dim_);
      return row;
    });
  }
}

std::vector<size_t> SparseTable::FindAbsent(std::span<const uint64_t> ids) const {
  std::vector<size_t> positions;
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](Bucket& bucket, int64_t i, uint64_t hash) {
      float* row = bucket.Find(ids[first + i], hash, storage_);
      if (row == nullptr) positions.push_back(first + i);
      return row;
    });
  }
  return positions;
}

std::vector<bool> SparseTable::Admit(std::span<const uint64_t> ids, ThreadPool& pool) {
  const std::vector<size_t> positions = FindAbsent(ids);
  std::vector<uint64_t> absent(positions.size());
  std::ranges::transform(positions, absent.begin(), [&](size_t i) { return ids[i]; });
  // The counts are weights under SGD, so a gradient of -1 adds one.
  std::vector<float> counts(absent.size(), -1);
  admission_counts_->Update(absent, counts.data(), /*trainer_step=*/1, pool);
  admission_counts_->Gather(absent, counts.data());
  std::vector<bool> admitted(ids.size(), true);
  const auto needed = static_cast<float>(spec_.retention().admit_after());
  for (size_t i = 0; i < positions.size(); ++i) admitted[positions[i]] = counts[i] >= needed;
  return admitted;
}

// Which buckets are searched follows from the update's number alone, so the same rows go on any
// number of pservers, and after a resume.
void SparseTable::EvictExpired(int64_t update) {
  const int64_t lifetime = spec_.retention().evict_after();
  const int64_t period = std::max<int64_t>(1, lifetime / kSweepsPerLifetime);
  const int64_t turn = update % period;
  for (int64_t b = turn * kBuckets / period; b < (turn + 1) * kBuckets / period; ++b) {
    Evict(buckets_[b], update, lifetime);
  }
}

int32_t SparseTable::EvictOldest(double share) {
  const int64_t update = updates_;
  std::vector<int32_t> ages;
  for (Bucket& bucket : buckets_) {
    if (ages.size() >= kAgeSample) break;
    MutexLock lock(LockOf(bucket));
    bucket.ForEach(storage_, [&](uint64_t, const float* row) { ages.push_back(Age(row, update)); });
  }
  if (ages.empty()) return 0;
  const auto youngest = ages.begin() + static_cast<int64_t>(share * (ages.size() - 1));
  std::ranges::nth_element(ages, youngest, std::greater());
  EvictFromAge(*youngest);
  return *youngest;
}

void SparseTable::EvictFromAge(int32_t least_age) {
  for (Bucket& bucket : buckets_) Evict(bucket, updates_, least_age);
}

std::vector<uint64_t> SparseTable::IdsIn(int bucket) {
  std::vector<uint64_t> ids;
  MutexLock lock(LockOf(buckets_[bucket]));
  buckets_[bucket].ForEach(storage_, [&](uint64_t id, const float*) { ids.push_back(id); });
  return ids;
}

void SparseTable::GatherWhole(std::span<const uint64_t> ids, float* rows) const {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    const auto find = [&](Bucket& bucket, int64_t i, uint64_t hash) {
      return bucket.Find(ids[first + i], hash, storage_);
    };
    const auto copy = [&](int64_t i, const float* row) {
      if (row != nullptr) std::copy_n(row, row_floats(), rows + (first + i) * row_floats());
    };
    Block(*this, ids.subspan(first)).ForEachRow<Access::kRead>(row_floats(), find, copy);
  }
}

void SparseTable::InsertWhole(std::span<const uint64_t> ids, const float* rows) {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](Bucket& bucket, int64_t i, uint64_t hash) {
      float* row = bucket.FindToChange(ids[first + i], hash, storage_);
      if (row == nullptr) row = Add(bucket, ids[first + i], hash);
      std::copy_n(rows + (first + i) * row_floats(), row_floats(), row);
      return row;
    });
  }
}

void SparseTable::Evict(Bucket& bucket, int64_t update, int64_t least_age) {
  MutexLock lock(LockOf(bucket));
  const int64_t removed =
      bucket.RemoveIf(storage_, [&](const float* row) { return Age(row, update) >= least_age; });
  if (removed == 0) return;
  evicted_rows_ += removed;
  changes_suffice_ = false;
}

SparseTable::Frozen SparseTable::Freeze(bool changes_only) {
  Frozen frozen{.changes_only = changes_suffice_.exchange(true) && changes_only};
  for (Bucket& bucket : buckets_) {
    MutexLock lock(LockOf(bucket));
    frozen.rows += bucket.Freeze(frozen.changes_only);
  }
  return frozen;
}

void SparseTable::Thaw(int bucket, Bucket::RowVisitor visit) {
  MutexLock lock(LockOf(buckets_[bucket]));
  buckets_[bucket].Thaw(storage_, visit);
}

int64_t SparseTable::row_bytes() const {
  return storage_.rows.row_floats() * sizeof(float) + kIndexBytesPerRow;
}

int64_t SparseTable::GrowthFor(int64_t count) const {
  return std::max<int64_t>(0, rows() + count - storage_.rows.capacity()) * row_bytes();
}

}  // namespace shardline
