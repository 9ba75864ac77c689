// A trainer of `tools/compare scale`. To each line "IDS SECONDS" it pulls and pushes that many
// random rows, at most kBatch, for that long, together with the other trainers, and answers with
// its steps.

#include <iostream>

#include "common/log.h"
#include "common/machine.h"
#include "common/mutex.h"
#include "tools/benchmarks/table_work.h"
#include "worker/client/client.h"

namespace shardline {
namespace {

constexpr int64_t kRows = 1'000'000;
constexpr int kDim = 64;

absl::Status Run() {
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  ASSIGN_OR_RETURN(const auto client, Client::Connect(cluster));
  ASSIGN_OR_RETURN(const Table table,
                   client->OpenTable({.name = "rows", .dim = kDim, .optimizer = LazyAdam{}}));
  Random random(Mix(cluster.index));
  const std::vector<float> gradients = RandomFloats(kBatch * kDim, random);
  for (int64_t first = 0; cluster.index == 0 && first < kRows; first += kBatch) {
    const std::vector<uint64_t> ids = NewIds(first, kRows);
    RETURN_IF_ERROR(client->Push({{table, ids, std::span(gradients).first(ids.size() * kDim)}}));
  }
  size_t count = 0;
  for (double seconds = 0; std::cin >> count >> seconds;) {
    std::vector<uint64_t> ids(count);
    std::vector<float> rows(count * kDim);
    const std::span<const float> own = std::span(gradients).first(rows.size());
    RETURN_IF_ERROR(client->AllGather("a run").status());
    int64_t steps = 0;
    for (const Deadline end = After(absl::Seconds(seconds)); Now() < end; ++steps) {
      for (uint64_t& id : ids) id = random.Below(kRows);
      RETURN_IF_ERROR(client->Pull({{table, ids, rows}}));
      RETURN_IF_ERROR(client->Push({{table, ids, own}}));
    }
    std::cout << "= " << steps << '\n' << std::flush;
  }
  return client->Close();
}

}  // namespace
}  // namespace shardline

int main() {
  shardline::KeepFreedMemory();
  return shardline::ReportExit(shardline::Run());
}
