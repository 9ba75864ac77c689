// `tools/compare growth`: a table of narrow rows grows from nothing to 100 M, a push of new ids at
// a time, on one thread. Needs 7 GB.

#include <iostream>

#include "common/machine.h"
#include "nlohmann/json.hpp"
#include "server/table/sparse_table.h"
#include "tools/benchmarks/table_work.h"

namespace shardline {
namespace {

constexpr int kDim = 4;
constexpr int kSteps = 100;

void Run() {
  ThreadPool no_threads(0);
  Random random(1);
  const std::vector<float> gradients = RandomFloats(kBatch * kDim, random);
  std::vector<float> pulled(gradients.size());
  const int64_t memory_before = ResidentMemory();
  SparseTable table(AdamSpec(kDim));
  const auto push = [&](const std::vector<uint64_t>& ids) {
    return SecondsOf([&] { table.Update(ids, gradients.data(), 1, no_threads); });
  };
  nlohmann::ordered_json sizes;
  for (const int64_t rows : {1'000'000, 10'000'000, 100'000'000}) {
    if (rows > Sized(rows, 1'000'000)) break;
    const int64_t added = rows - table.rows();
    double adding = 0;
    double longest = 0;
    while (table.rows() < rows) {
      const double seconds = push(NewIds(table.rows(), rows));
      adding += seconds;
      longest = std::max(longest, seconds);
    }
    std::vector<double> pulls, pushes;
    for (int step = 0; step < kSteps; ++step) {
      const std::vector<uint64_t> ids = RandomIds(rows, random);
      pulls.push_back(SecondsOf([&] { table.Gather(ids, pulled.data()); }) / ids.size());
      pushes.push_back(push(ids) / ids.size());
    }
    const double bytes = static_cast<double>(ResidentMemory() - memory_before) / rows;
    sizes.push_back({{"rows", rows},
                     {"add_ns", Rounded(1e9 * adding / added)},
                     {"pull_ns", Rounded(1e9 * Median(pulls))},
                     {"push_ns", Rounded(1e9 * Median(pushes))},
                     {"bytes_beyond_floats", Rounded(bytes - 3.0 * kDim * sizeof(float))},
                     {"longest_push_ms", Rounded(1000 * longest)}});
  }
  std::cout << nlohmann::ordered_json{{"name", "growth"}, {"sizes", sizes}} << '\n';
}

}  // namespace
}  // namespace shardline

int main() {
  shardline::KeepFreedMemory();
  shardline::Run();
}
