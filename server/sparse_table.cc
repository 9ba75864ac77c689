#include "server/sparse_table.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/random.h"
#include "common/routing.h"
#include "common/table_spec.h"
#include "server/optimizer.h"

namespace shardline {
namespace {

constexpr int64_t kBlockIds = 512;
// How many ids ahead to prefetch: enough to keep the core's queue of cache misses full.
constexpr int64_t kSlotsAhead = 32;
constexpr int64_t kRowsAhead = 16;
// Beyond this much of a row the hardware's own prefetcher takes over.
constexpr size_t kPrefetchFloats = 256;
// A smaller piece of an update would not repay waking a thread.
constexpr int64_t kFloatsPerThread = 64 << 10;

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

  // Finds the rows. Where there is none, `missing(i)` may add one, and returns its number.
  template <typename Missing>
  void Locate(Missing missing) {
    const auto prefetch = [&](int64_t i) {
      Prefetch<Access::kWrite>(&bucket(i).mutex);
      bucket(i).index.PrefetchSlot(hashes_[i]);
    };
    Sweep(kSlotsAhead, prefetch, [&](int64_t i) {
      RowIndex& index = bucket(i).index;
      uint32_t number = index.Find(ids_[i], hashes_[i]);
      if (number == RowIndex::kAbsent) {
        number = missing(i);
        if (number != RowIndex::kAbsent) index.Insert(ids_[i], hashes_[i], number);
      }
      rows_[i] = number == RowIndex::kAbsent ? nullptr : table_.store_.row(number);
    });
  }

  // Calls `visit(i, row)`, which will touch the first `floats` of the row. It is null if absent.
  template <Access kAccess, typename Visit>
  void ForEachRow(size_t floats, Visit visit) {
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
    Sweep(kRowsAhead, prefetch, [&](int64_t i) { visit(i, rows_[i]); });
  }

 private:
  Bucket& bucket(int64_t i) const { return table_.buckets_[BucketOfHash(hashes_[i])]; }

  // Calls `visit(i)` under the lock of each id's bucket, `ahead` ids after `prefetch(i)`.
  template <typename Fetch, typename Visit>
  void Sweep(int64_t ahead, Fetch prefetch, Visit visit) {
    for (int64_t i = 0; i < std::min(ahead, size_); ++i) prefetch(i);
    for (int64_t i = 0; i < size_;) {
      Bucket& locked = bucket(i);
      MutexLock lock(locked.mutex);
      for (; i < size_ && &bucket(i) == &locked; ++i) {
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
};

SparseTable::SparseTable(proto::TableSpec spec, int64_t updates)
    : spec_(std::move(spec)),
      dim_(spec_.dim()),
      initializer_key_(Key(spec_.initializer().seed(), Fingerprint(spec_.name()))),
      store_(dim_ * (1 + StateSlots(spec_.optimizer()))),
      buckets_(kBuckets),
      updates_(updates) {}

void SparseTable::Initialize(uint64_t id, float* weights) const {
  const float range = spec_.initializer().range();
  Random random(Key(initializer_key_, id));
  for (int64_t j = 0; j < dim_; ++j) weights[j] = range == 0 ? 0 : range * random.Signed();
}

void SparseTable::Gather(std::span<const uint64_t> ids, float* weights) const {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block block(*this, ids.subspan(first));
    block.Locate([](int64_t) { return RowIndex::kAbsent; });
    block.ForEachRow<Access::kRead>(dim_, [&](int64_t i, const float* row) {
      float* out = weights + (first + i) * dim_;
      if (row == nullptr) return Initialize(ids[first + i], out);
      std::copy_n(row, dim_, out);
    });
  }
}

void SparseTable::Update(std::span<const uint64_t> ids, const float* gradients,
                         int64_t trainer_step, ThreadPool& pool) {
  const RowUpdate update(spec_.optimizer(), spec_.dim(), ++updates_, trainer_step);
  const int64_t grain = std::max<int64_t>(1, kFloatsPerThread / dim_);
  pool.ParallelFor(std::ssize(ids), grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kBlockIds) {
      Block block(*this, ids.subspan(first, end - first));
      block.Locate([&](int64_t i) {
        const uint32_t number = store_.Add();
        Initialize(ids[first + i], store_.row(number));
        return number;
      });
      block.ForEachRow<Access::kWrite>(store_.row_floats(), [&](int64_t i, float* row) {
        update.Apply(row, gradients + (first + i) * dim_);
      });
    }
  });
}

void SparseTable::Insert(std::span<const uint64_t> ids, const float* weights, const float* state) {
  const int64_t state_floats = store_.row_floats() - dim_;
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block(*this, ids.subspan(first)).Locate([&](int64_t i) {
      const uint32_t number = store_.Add();
      float* rest = std::copy_n(weights + (first + i) * dim_, dim_, store_.row(number));
      if (state != nullptr) std::copy_n(state + (first + i) * state_floats, state_floats, rest);
      return number;
    });
  }
}

void SparseTable::Assign(std::span<const uint64_t> ids, const float* weights) {
  for (int64_t first = 0; first < std::ssize(ids); first += kBlockIds) {
    Block block(*this, ids.subspan(first));
    block.Locate([&](int64_t) { return store_.Add(); });
    block.ForEachRow<Access::kWrite>(
        dim_, [&](int64_t i, float* row) { std::copy_n(weights + (first + i) * dim_, dim_, row); });
  }
}

std::vector<SparseTable::StoredRow> SparseTable::ListRows() const {
  std::vector<StoredRow> list;
  list.reserve(rows());
  for (Bucket& bucket : buckets_) {
    const int64_t first = std::ssize(list);
    {
      MutexLock lock(bucket.mutex);
      bucket.index.ForEach(
          [&](uint64_t id, uint32_t row) { list.push_back({id, store_.row(row)}); });
    }
    std::ranges::sort(list.begin() + first, list.end(), {},
                      [](const StoredRow& row) { return HashId(row.id); });
  }
  return list;
}

}  // namespace shardline
