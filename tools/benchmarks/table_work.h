// What the benchmarks of a table have in common.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "common/random.h"
#include "ops/embedding/id_groups.h"
#include "proto/table.pb.h"

namespace shardline {

// As in sizes.py.
inline int64_t Sized(int64_t full, int64_t small) {
  return std::getenv("BENCHMARK_SMALL") != nullptr ? small : full;
}

inline constexpr int64_t kBatch = 16'384;

inline proto::TableSpec AdamSpec(int dim) {
  proto::TableSpec spec;
  spec.set_dim(dim);
  spec.mutable_optimizer()->set_lr(0.01);
  auto& adam = *spec.mutable_optimizer()->mutable_lazy_adam();
  adam.set_beta1(0.9);
  adam.set_beta2(0.999);
  adam.set_epsilon(1e-8);
  return spec;
}

// Distinct and in hash order, as a pserver is sent them.
inline std::vector<uint64_t> AsSent(const std::vector<uint64_t>& ids) {
  const IdGroups groups(ids);
  return {groups.ids().begin(), groups.ids().end()};
}

// Up to a batch of the ids from `first` that are below `end`.
inline std::vector<uint64_t> NewIds(int64_t first, int64_t end) {
  std::vector<uint64_t> ids(std::min(kBatch, end - first));
  for (uint64_t& id : ids) id = first++;
  return AsSent(ids);
}

inline std::vector<uint64_t> RandomIds(int64_t rows, Random& random) {
  std::vector<uint64_t> ids(kBatch);
  for (uint64_t& id : ids) id = random.Below(rows);
  return AsSent(ids);
}

inline std::vector<float> RandomFloats(int64_t count, Random& random) {
  std::vector<float> floats(count);
  for (float& value : floats) value = random.Signed();
  return floats;
}

template <typename Work>
double SecondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double Median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

inline double Rounded(double value) { return std::round(100 * value) / 100; }

}  // namespace shardline
