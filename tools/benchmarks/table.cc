// `tools/compare table`: a pull and a lazy-Adam push on one thread, by a pserver's table and by a
// bare array that is indexed by id. The array has the table's layout, huge pages and arithmetic,
// and the ratio is against its form that prefetches, so the two differ only in hashing and locks.
// Needs 16 GB.

#include <sys/mman.h>

#include <iostream>

#include "common/log.h"
#include "common/machine.h"
#include "nlohmann/json.hpp"
#include "ops/optimizer/optimizer.h"
#include "server/table/sparse_table.h"
#include "tools/benchmarks/table_work.h"

namespace shardline {
namespace {

constexpr int kDim = 64;
constexpr int kRounds = 20;
constexpr int kStepsPerRound = 10;

class BareArray {
 public:
  static constexpr size_t kRowFloats = 3 * size_t{kDim};

  explicit BareArray(float* zeros) : rows_(zeros) {}

  // With `ahead`, it prefetches the row of that many ids later.
  void Gather(std::span<const uint64_t> ids, float* out, size_t ahead) const {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ahead > 0 && i + ahead < ids.size())
        Prefetch<Access::kRead>(row(ids[i + ahead]), kDim * sizeof(float));
      std::copy_n(row(ids[i]), kDim, out + i * kDim);
    }
  }

  void Update(std::span<const uint64_t> ids, const float* gradients, size_t ahead) {
    const RowUpdate update(spec_.optimizer(), kDim, ++updates_, 1);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ahead > 0 && i + ahead < ids.size())
        Prefetch<Access::kWrite>(row(ids[i + ahead]), kRowFloats * sizeof(float));
      update.Apply(row(ids[i]), gradients + i * kDim);
    }
  }

 private:
  float* row(uint64_t id) const { return rows_ + id * kRowFloats; }

  const proto::TableSpec spec_ = AdamSpec(kDim);
  float* const rows_;
  int64_t updates_ = 0;
};

struct Times {
  double step() const { return Median(pulls) + Median(pushes); }
  nlohmann::ordered_json Report() const {
    return {{"pull_ms", Rounded(1000 * Median(pulls))},
            {"push_ms", Rounded(1000 * Median(pushes))}};
  }

  std::vector<double> pulls;
  std::vector<double> pushes;
};

absl::Status Run() {
  const int64_t rows = Sized(10'000'000, 100'000);
  const size_t bytes = rows * BareArray::kRowFloats * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || AvailableMemory() < 2.1 * bytes)
    return Failure("this needs 16 GB of memory");
  madvise(memory, bytes, MADV_HUGEPAGE);
  BareArray array(static_cast<float*>(memory));
  SparseTable table(AdamSpec(kDim));
  ThreadPool no_threads(0);
  Random random(1);
  const std::vector<float> gradients = RandomFloats(kBatch * kDim, random);
  for (int64_t first = 0; first < rows; first += kBatch) {
    const std::vector<uint64_t> ids = NewIds(first, rows);
    table.Update(ids, gradients.data(), 1, no_threads);
    array.Update(ids, gradients.data(), 0);
  }

  std::vector<float> ours(gradients.size());
  std::vector<float> theirs(gradients.size());
  Times of_table, plain, prefetching;
  for (int round = 0; round < 2 * kRounds; ++round) {
    std::vector<std::vector<uint64_t>> batches(kStepsPerRound);
    for (auto& ids : batches) ids = RandomIds(rows, random);
    for (const auto& ids : batches) {
      of_table.pulls.push_back(SecondsOf([&] { table.Gather(ids, ours.data()); }));
      of_table.pushes.push_back(
          SecondsOf([&] { table.Update(ids, gradients.data(), 1, no_threads); }));
    }
    const size_t ahead = round % 2 == 0 ? 0 : 16;
    Times& times = ahead == 0 ? plain : prefetching;
    for (const auto& ids : batches) {
      times.pulls.push_back(SecondsOf([&] { array.Gather(ids, theirs.data(), ahead); }));
      times.pushes.push_back(SecondsOf([&] { array.Update(ids, gradients.data(), ahead); }));
    }
    if (ours != theirs) return Failure("the two sides pulled different rows");
  }
  std::cout << nlohmann::ordered_json{{"name", "table"},
                                      {"ours", of_table.Report()},
                                      {"array", plain.Report()},
                                      {"prefetching_array", prefetching.Report()},
                                      {"ratio", Rounded(prefetching.step() / of_table.step())}}
            << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardline

int main() {
  shardline::KeepFreedMemory();
  return shardline::ReportExit(shardline::Run());
}
