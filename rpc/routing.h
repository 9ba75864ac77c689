// Which pserver holds which row. Ids hash to a fixed number of buckets and each pserver owns a
// range of buckets, so rows sorted by hash are also grouped by bucket and by pserver.
// Checkpoints rely on all of this, so it must never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "common/random.h"

namespace shardline {

inline constexpr int kBucketBits = 10;
// Also the largest number of pservers.
inline constexpr int kBuckets = 1 << kBucketBits;

// A bijection: distinct ids have distinct hashes.
constexpr uint64_t HashId(uint64_t id) { return Mix(id + kGoldenGamma); }

constexpr int BucketOfHash(uint64_t hash) { return static_cast<int>(hash >> (64 - kBucketBits)); }
constexpr int ShardOfBucket(int bucket, int shards) { return bucket * shards / kBuckets; }
constexpr int ShardOfId(uint64_t id, int shards) {
  return ShardOfBucket(BucketOfHash(HashId(id)), shards);
}

// A dense tensor is flattened and cut into slices, which are stored and dealt out as the rows of a
// table. The last slice is padded with zeros.
class TensorSlices {
 public:
  static constexpr int64_t kMaxWidth = 1024;

  constexpr TensorSlices(std::string_view name, int64_t elements)
      : first_id_(Fingerprint(name)), elements_(elements) {}

  constexpr int width() const { return static_cast<int>(std::min(elements_, kMaxWidth)); }
  constexpr int64_t count() const { return (elements_ + kMaxWidth - 1) / kMaxWidth; }
  // Ids start from the name, or every small tensor would land on the same pserver.
  constexpr uint64_t id(int64_t slice) const { return first_id_ + slice; }

 private:
  uint64_t first_id_;
  int64_t elements_;
};

}  // namespace shardline
