#pragma once

#include <sys/mman.h>

#include <new>

#include "common/buffer.h"

namespace shardline {

// Memory that goes back to the system as soon as it is dropped, which malloc's may not. It takes
// none until it is touched. Throws std::bad_alloc as `new` would.
inline Buffer MapMemory(size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {{static_cast<char*>(start), [=](char*) { munmap(start, bytes); }}, bytes};
}

}  // namespace shardline
