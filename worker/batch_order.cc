#include "worker/batch_order.h"

#include <algorithm>
#include <numeric>

#include "common/random.h"

namespace shardline {

BatchOrder::BatchOrder(int64_t samples, int64_t batch_size, int rank, int trainers, uint64_t seed)
    : batch_size_(batch_size),
      rank_(rank),
      trainers_(trainers),
      seed_(seed),
      share_((samples - rank + trainers - 1) / trainers),
      shuffled_(samples) {}

int64_t BatchOrder::SizeAt(int64_t step) const {
  return std::min(batch_size_, share_ - step % steps_per_epoch() * batch_size_);
}

std::vector<int64_t> BatchOrder::SamplesAt(int64_t step) {
  if (const int64_t epoch = step / steps_per_epoch(); epoch != epoch_) {
    epoch_ = epoch;
    std::iota(shuffled_.begin(), shuffled_.end(), 0);
    Random(Key(seed_, Fingerprint("epoch"), epoch)).Shuffle(std::span(shuffled_));
  }
  const int64_t first = step % steps_per_epoch() * batch_size_;
  std::vector<int64_t> samples(SizeAt(step));
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    samples[i] = shuffled_[(first + i) * trainers_ + rank_];
  }
  return samples;
}

}  // namespace shardline
