#pragma once

#include <cstddef>

#include "common/buffer.h"
#include "common/mutex.h"

namespace shardline {

// Memory for the indexes of one table's buckets. They are read at random, so those of a large table
// are cut from regions of huge pages. Buckets outgrow their indexes in about the order that they
// got them, so a region is soon empty, and then goes back to the system. Thread-safe.
class IndexMemory {
 public:
  // Throws std::bad_alloc as `new` would.
  Buffer Allocate(size_t bytes);

 private:
  Mutex mutex_;
  // What is left of the newest region.
  Buffer rest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
