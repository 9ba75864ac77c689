#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "common/buffer.h"
#include "common/mutex.h"

namespace shardline {

// Lends large buffers whose size varies a little from use to use, such as a batch's. Left to
// malloc, each freed one is cut up for smaller things, and the heap grows by several more.
// Thread-safe.
class BufferPool {
 public:
  // The buffer may be larger than `size`. It comes back when the last pointer to it goes, which
  // must be before the pool does.
  std::shared_ptr<const Buffer> Lend(size_t size) {
    Buffer buffer = TakeSpare();
    if (buffer.size() < size) buffer = Buffer(size + size / 8);
    return {new Buffer(std::move(buffer)), [this](Buffer* lent) {
              const std::unique_ptr<Buffer> returned(lent);
              MutexLock lock(mutex_);
              spare_.push_back(std::move(*returned));
            }};
  }

 private:
  Buffer TakeSpare() {
    MutexLock lock(mutex_);
    if (spare_.empty()) return {};
    Buffer buffer = std::move(spare_.back());
    spare_.pop_back();
    return buffer;
  }

  Mutex mutex_;
  std::vector<Buffer> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
