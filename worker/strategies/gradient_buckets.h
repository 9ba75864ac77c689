#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "common/buffer.h"
#include "worker/strategies/weights.h"

namespace shardline {

// Lays the dense gradients out in one buffer, cut into buckets, and tells when a bucket is ready to
// be summed. The last parameters come first, as a backward pass reaches them first; statistics,
// which are known only after it, come last. Buckets are released in order whatever the order in
// which they fill, so that all trainers sum the same ones at the same time.
class GradientBuckets {
 public:
  // Bytes of buffer().
  struct Range {
    size_t offset = 0;
    size_t bytes = 0;
  };

  // A bucket ends with the first weight that brings it to `bucket_bytes`.
  GradientBuckets(const WeightLayout& layout, size_t bucket_bytes);

  // Copies the gradient of dense weight `index`, an empty one standing for zeros, unless this step
  // has it already. Returns the buckets that this releases.
  std::vector<Range> Add(size_t index, std::span<const float> gradient);
  void BeginStep();
  // Whether all that this step has added is.
  bool finite() const { return finite_; }

  std::span<float> values(size_t index) const;
  const Buffer& buffer() const { return buffer_; }
  // Between steps, and of the same size.
  void set_buffer(Buffer buffer) { buffer_ = std::move(buffer); }

 private:
  struct Slot {
    Range range;
    size_t bucket = 0;
    bool filled = false;
  };
  struct Bucket {
    Range range;
    int slots = 0;
    int filled = 0;
  };

  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  size_t released_ = 0;
  bool finite_ = true;
  Buffer buffer_;
};

}  // namespace shardline
