// peak THREADS: prints how many GFLOP/s that many threads reach in float32 with nothing but
// multiply-adds in registers, for about a tenth of a second.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tools/benchmarks/peak.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns how many operations it did.
double MultiplyAndAdd(int64_t rounds) {
  // More than any CPU has in flight, and they fit in 16 registers.
  constexpr int kChains = 12;
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, 0.5f);
  hn::Vec<decltype(d)> chains[kChains];
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Iota(d, i);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
#pragma GCC unroll 12
  for (const auto& chain : chains) hwy::PreventElision(hn::ReduceSum(d, chain));
  return 2.0 * kChains * hn::Lanes(d) * rounds;
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(MultiplyAndAdd);

double PeakGigaflops(int count) {
  constexpr int64_t kRounds = 60'000'000;
  std::vector<double> operations(count);
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (double& own : operations)
    threads.emplace_back([&own] { own = HWY_DYNAMIC_DISPATCH(MultiplyAndAdd)(kRounds); });
  threads.clear();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  return count * operations[0] / took.count() / 1e9;
}

}  // namespace shardline

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::cout << shardline::PeakGigaflops(std::stoi(argv[1])) << '\n';
}
#endif
