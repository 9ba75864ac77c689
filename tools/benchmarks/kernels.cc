// The hot loops on their own, on one thread and generated data:
//   tools/bazel run //tools/benchmarks:kernels

#include <algorithm>
#include <numeric>
#include <vector>

#include "benchmark/benchmark.h"
#include "common/machine.h"
#include "common/random.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "server/sparse_table.h"
#include "worker/client/id_groups.h"

namespace shardline {
namespace {

constexpr int64_t kRows = 1'000'000;
constexpr int64_t kBatch = 16'384;
constexpr int kDim = 64;

// A full lazy-Adam table, and more batches of ids than a cache can hold the rows of.
struct Workload {
  static Workload& Get() {
    static Workload workload;
    return workload;
  }

  static proto::TableSpec Spec() {
    proto::TableSpec spec;
    spec.set_dim(kDim);
    spec.mutable_optimizer()->mutable_lazy_adam()->set_epsilon(1e-8);
    return spec;
  }

  Workload() : ids(kRows), floats(kBatch * kDim, 1) {
    std::iota(ids.begin(), ids.end(), 0);
    for (int64_t i = 0; i < kRows / kBatch; ++i) table.Update(Next(), floats.data(), 1, no_threads);
    Random(1).Shuffle(std::span(ids).first(kRows / kBatch * kBatch));
    for (int64_t i = 0; i < kRows / kBatch; ++i) std::ranges::sort(Next(), {}, HashId);
  }

  std::span<uint64_t> Next() {
    return std::span(ids).subspan(turn++ % (kRows / kBatch) * kBatch, kBatch);
  }

  SparseTable table{Spec()};
  ThreadPool no_threads{0};
  std::vector<uint64_t> ids;
  std::vector<float> floats;
  int64_t turn = 0;
};

void TableGather(benchmark::State& state) {
  Workload& work = Workload::Get();
  for (auto _ : state) work.table.Gather(work.Next(), work.floats.data());
  state.SetItemsProcessed(state.iterations() * kBatch);
}
BENCHMARK(TableGather);

void TableUpdate(benchmark::State& state) {
  Workload& work = Workload::Get();
  std::ranges::fill(work.floats, 1);
  for (auto _ : state) work.table.Update(work.Next(), work.floats.data(), 1, work.no_threads);
  state.SetItemsProcessed(state.iterations() * kBatch);
}
BENCHMARK(TableUpdate);

void GroupIds(benchmark::State& state) {
  Random random(1);
  std::vector<uint64_t> ids(kBatch);
  for (auto _ : state) {
    for (uint64_t& id : ids) id = random.Below(kRows);
    benchmark::DoNotOptimize(internal::IdGroups(ids));
  }
  state.SetItemsProcessed(state.iterations() * kBatch);
}
BENCHMARK(GroupIds);

// Fan-outs of 25 and 10 from 1,024 seeds, on a uniform graph of Reddit's size.
void SampleNeighbors(benchmark::State& state) {
  constexpr int64_t kNodes = 232'965;
  constexpr int64_t kDegree = 100;
  Random random(1);
  std::vector<int64_t> offsets(kNodes + 1);
  for (int64_t node = 0; node <= kNodes; ++node) offsets[node] = node * kDegree;
  std::vector<int32_t> neighbors(offsets.back());
  for (int32_t& neighbor : neighbors) neighbor = static_cast<int32_t>(random.Below(kNodes));
  NeighborSampler sampler({offsets, neighbors});
  std::vector<int64_t> seeds(1024);
  for (auto _ : state) {
    std::iota(seeds.begin(), seeds.end(), random.Below(kNodes - seeds.size()));
    benchmark::DoNotOptimize(sampler.Sample(seeds, {{25, 10}}, random.Next()));
  }
}
BENCHMARK(SampleNeighbors);

}  // namespace
}  // namespace shardline

int main(int argc, char** argv) {
  shardline::KeepFreedMemory();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
