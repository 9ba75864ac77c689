#include "worker/loop/batch_order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "common/random.h"

namespace shardline {
namespace {

// Four rounds mix large sets well. Small ones, whose halves have few bits, need more.
constexpr int kFeistelRounds = 12;

// Where the permutation `key` of [0, count) takes `position`. A Feistel network permutes the next
// power of four, and is applied again until the result is in range: under four times on average.
uint64_t Permute(uint64_t position, uint64_t count, uint64_t key) {
  const int half_bits = std::max(2, (static_cast<int>(std::bit_width(count - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    Random round_keys(key);
    for (int round = 0; round < kFeistelRounds; ++round) {
      const uint64_t low = position & mask;
      position =
          low << half_bits | (((position >> half_bits) + Mix(round_keys.Next() ^ low)) & mask);
    }
  } while (position >= count);
  return position;
}

}  // namespace

BatchOrder::BatchOrder(int64_t samples, const std::vector<int64_t>& batch_sizes, int rank,
                       uint64_t seed, Policy policy, std::vector<Done> done)
    : samples_(samples),
      seed_(seed),
      policy_(policy),
      done_(std::move(done)),
      joint_size_(std::reduce(batch_sizes.begin(), batch_sizes.end())),
      begin_(std::reduce(batch_sizes.begin(), batch_sizes.begin() + rank)),
      end_(begin_ + batch_sizes[rank]) {}

int64_t BatchOrder::steps_per_epoch() const {
  if (policy_.drop_last && samples_ >= joint_size_) return samples_ / joint_size_;
  return (samples_ + joint_size_ - 1) / joint_size_;
}

std::vector<int64_t> BatchOrder::SamplesAt(int64_t step) const {
  const int64_t first = step % steps_per_epoch() * joint_size_;
  const __int128_t size = std::min(joint_size_, samples_ - first);
  const auto shrink = [&](int64_t place) {
    return static_cast<int64_t>((place * size + joint_size_ - 1) / joint_size_);
  };
  const uint64_t key = Key(seed_, Fingerprint("epoch"), step / steps_per_epoch());
  std::vector<int64_t> samples(shrink(end_) - shrink(begin_));
  std::iota(samples.begin(), samples.end(), first + shrink(begin_));
  for (const Done& part : done_) {
    if (step >= part.end_step) continue;
    std::erase_if(samples, [&](int64_t sample) {
      return sample - first >= shrink(part.begin) && sample - first < shrink(part.end);
    });
  }
  if (!policy_.shuffle) return samples;
  for (int64_t& sample : samples) sample = Permute(sample, samples_, key);
  return samples;
}

}  // namespace shardline
