#include "cli/memory/block_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "common/huge_pages.h"

namespace shardline::cli {
namespace {

constexpr size_t kLeastSlackBytes = 256 << 20;

size_t WithSlack(size_t bytes) { return bytes + bytes / 8; }

}  // namespace

BlockCache::~BlockCache() { KeepSpareBytes(0); }

void* BlockCache::Lend(size_t bytes) {
  if (bytes > std::numeric_limits<size_t>::max() / 4) return nullptr;
  bytes = (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  MutexLock lock(mutex_);
  std::optional<Block> block = TakeSpare(bytes);
  if (!block) {
    const size_t lent = lent_bytes_ + bytes;
    const size_t most = std::max(most_lent_bytes_, lent);
    KeepSpareBytes(std::max(WithSlack(most), most + kLeastSlackBytes) - lent);
    block = {MapHugePages(bytes), bytes};
    if (block->data == nullptr) return nullptr;
  }
  lent_bytes_ += block->bytes;
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
  lent_[block->data] = *block;
  return block->data;
}

bool BlockCache::TakeBack(void* data) {
  // This spares most other pointers the lock.
  if (reinterpret_cast<uintptr_t>(data) % kHugePageBytes != 0) return false;
  MutexLock lock(mutex_);
  const auto lent = lent_.extract(data);
  if (lent.empty()) return false;
  spares_.push_back(lent.mapped());
  lent_bytes_ -= lent.mapped().bytes;
  spare_bytes_ += lent.mapped().bytes;
  return true;
}

size_t BlockCache::held_bytes() const {
  MutexLock lock(mutex_);
  return lent_bytes_ + spare_bytes_;
}

// The smallest that fits, and of those the last to come back, which may still be in the CPU's
// cache.
std::optional<BlockCache::Block> BlockCache::TakeSpare(size_t bytes) {
  auto best = spares_.end();
  size_t most = WithSlack(bytes);
  for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
    if (spare->bytes < bytes || spare->bytes > most) continue;
    best = spare;
    most = spare->bytes;
  }
  if (best == spares_.end()) return std::nullopt;
  const Block block = *best;
  spares_.erase(best);
  spare_bytes_ -= block.bytes;
  return block;
}

void BlockCache::KeepSpareBytes(size_t most) {
  for (; spare_bytes_ > most; spares_.pop_front()) {
    munmap(spares_.front().data, spares_.front().bytes);
    spare_bytes_ -= spares_.front().bytes;
  }
}

}  // namespace shardline::cli
