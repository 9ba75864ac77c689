#pragma once

#include <cstddef>
#include <list>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "common/mutex.h"

namespace shardline::cli {

// Lends blocks of huge pages, and keeps those that come back. A training step asks for the same
// large sizes as the last one, and the kernel would take a third of its time to clear new pages.
// All blocks together exceed the most that were lent at once by an eighth or by 256 MB at most.
// Thread-safe.
class BlockCache {
 public:
  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache();

  // Null if the system has no more memory.
  void* Lend(size_t bytes);
  // False if `data` is not a block of this cache.
  bool TakeBack(void* data);

  size_t held_bytes() const;

 private:
  struct Block {
    char* data;
    size_t bytes;
  };

  std::optional<Block> TakeSpare(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void KeepSpareBytes(size_t most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  absl::flat_hash_map<void*, Block> lent_ ABSL_GUARDED_BY(mutex_);
  // The one that has waited longest comes first.
  std::list<Block> spares_ ABSL_GUARDED_BY(mutex_);
  size_t lent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t most_lent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace shardline::cli
