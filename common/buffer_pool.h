#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "common/buffer.h"
#include "common/mutex.h"

namespace shardline {

// Lends large buffers whose size varies a little from use to use, such as a batch's. Left to
// malloc, each freed one is cut up for smaller things, or returned to the kernel, which then has to
// clear every page again. Thread-safe.
class BufferPool {
 public:
  // It comes back when its last copy goes, which may be after the pool has.
  Buffer Lend(size_t size) {
    Buffer room = spares_->Take();
    // One large use must not hold its memory for good.
    if (room.size() < size || room.size() / 2 > size) room = Buffer(size + size / 8);
    return {{room.data(), [room, spares = spares_](char*) { spares->Add(room); }}, size};
  }

 private:
  class Spares {
   public:
    Buffer Take() {
      MutexLock lock(mutex_);
      if (buffers_.empty()) return {};
      Buffer buffer = std::move(buffers_.back());
      buffers_.pop_back();
      return buffer;
    }

    void Add(Buffer buffer) {
      MutexLock lock(mutex_);
      buffers_.push_back(std::move(buffer));
    }

   private:
    Mutex mutex_;
    std::vector<Buffer> buffers_ ABSL_GUARDED_BY(mutex_);
  };

  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
};

}  // namespace shardline
