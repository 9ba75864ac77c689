// Keyed randomness: a value depends on its key alone, never on which thread draws it or when.
// Checkpoints rely on Mix, Fingerprint, Key and Random::Next, so their results must never change.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace shardline {

// SplitMix64's finaliser, a bijection.
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// Derives a key from `key` and further values, in order.
template <typename... Values>
constexpr uint64_t Key(uint64_t key, Values... values) {
  ((key = Mix(Mix(key + kGoldenGamma) ^ static_cast<uint64_t>(values))), ...);
  return key;
}

constexpr uint64_t Fingerprint(std::string_view text) {
  uint64_t key = text.size();
  for (char c : text) key = Key(key, static_cast<unsigned char>(c));
  return key;
}

// SplitMix64.
class Random {
 public:
  explicit constexpr Random(uint64_t key) : state_(key) {}

  constexpr uint64_t Next() { return Mix(state_ += kGoldenGamma); }

  // In [0, bound), with a bias below bound / 2^64.
  constexpr uint64_t Below(uint64_t bound) {
    return (static_cast<__uint128_t>(Next()) * bound) >> 64;
  }

  // In [-1, 1).
  constexpr float Signed() { return static_cast<float>(Next() >> 40) * 0x1p-23f - 1; }

  template <typename T>
  void Shuffle(std::span<T> values) {
    for (size_t n = values.size(); n > 1; --n) std::swap(values[n - 1], values[Below(n)]);
  }

 private:
  uint64_t state_;
};

}  // namespace shardline
