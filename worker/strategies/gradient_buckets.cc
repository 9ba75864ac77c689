#include "worker/strategies/gradient_buckets.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "rpc/wire.h"

namespace shardline {

GradientBuckets::GradientBuckets(const WeightLayout& layout, size_t bucket_bytes)
    : slots_(layout.dense.size()) {
  std::vector<size_t> order(slots_.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_partition(order, [&](size_t i) { return !layout.dense[i].statistic; });
  size_t end = 0;
  for (size_t index : order) {
    if (buckets_.empty() || buckets_.back().range.bytes >= bucket_bytes)
      buckets_.push_back({.range = {.offset = end}});
    const size_t bytes = layout.dense[index].size * sizeof(float);
    slots_[index] = {.range = {end, bytes}, .bucket = buckets_.size() - 1};
    buckets_.back().range.bytes += bytes;
    ++buckets_.back().slots;
    end += bytes;
  }
  buffer_ = Buffer(end);
}

std::vector<GradientBuckets::Range> GradientBuckets::Add(size_t index,
                                                         std::span<const float> gradient) {
  if (std::exchange(slots_[index].filled, true)) return {};
  const std::span<float> slot = values(index);
  finite_ &= WireCodec::Of(Wire::kFloat32)
                 .encode(gradient.data(), gradient.size(), reinterpret_cast<char*>(slot.data()));
  std::ranges::fill(slot.subspan(gradient.size()), 0);
  ++buckets_[slots_[index].bucket].filled;
  std::vector<Range> ready;
  while (released_ < buckets_.size() && buckets_[released_].filled == buckets_[released_].slots) {
    ready.push_back(buckets_[released_++].range);
  }
  return ready;
}

void GradientBuckets::BeginStep() {
  for (Slot& slot : slots_) slot.filled = false;
  for (Bucket& bucket : buckets_) bucket.filled = 0;
  released_ = 0;
  finite_ = true;
}

std::span<float> GradientBuckets::values(size_t index) const {
  const Range& range = slots_[index].range;
  return buffer_.As<float>(range.offset, range.bytes / sizeof(float));
}

}  // namespace shardline
