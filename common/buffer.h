#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/cord.h"
#include "common/prefetch.h"

namespace shardline {

// Uninitialised bytes that can be handed to gRPC without a copy. Copies share the bytes.
class Buffer {
 public:
  Buffer() = default;
  // Begins on a cache line. That is arranged here because glibc cannot reuse a freed aligned block
  // for another of the same size, and its heap then grows without bound.
  explicit Buffer(size_t size) : size_(size) {
    const std::shared_ptr<char[]> block(new char[size + kCacheLineBytes]);
    bytes_ = {block, block.get() + -reinterpret_cast<uintptr_t>(block.get()) % kCacheLineBytes};
  }
  Buffer(std::shared_ptr<char[]> bytes, size_t size) : bytes_(std::move(bytes)), size_(size) {}

  char* data() const { return bytes_.get(); }
  size_t size() const { return size_; }

  // Shares the first `size` bytes.
  Buffer First(size_t size) const { return {bytes_, size}; }
  // Shares all but the first `offset` bytes.
  Buffer After(size_t offset) const { return {{bytes_, data() + offset}, size_ - offset}; }

  // `count` values that begin `offset` bytes in.
  template <typename T>
  std::span<T> As(size_t offset, size_t count) const {
    return {reinterpret_cast<T*>(data() + offset), count};
  }

  template <typename T>
  std::span<T> As() const {
    return As<T>(0, size_ / sizeof(T));
  }

  // A range of the bytes, which stay alive as long as the Cord or a slice made from it does.
  absl::Cord Share(size_t offset, size_t size) const {
    return absl::MakeCordFromExternal({data() + offset, size}, [bytes = bytes_] {});
  }

 private:
  std::shared_ptr<char[]> bytes_;
  size_t size_ = 0;
};

}  // namespace shardline
