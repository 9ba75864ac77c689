#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>

#include "absl/strings/cord.h"

namespace shardline {

// Uninitialised bytes that can be handed to gRPC without a copy. Copies share the bytes.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size)
      : bytes_(new (kAlignment) char[size],
               [](char* bytes) { operator delete[](bytes, kAlignment); }),
        size_(size) {}

  char* data() const { return bytes_.get(); }
  size_t size() const { return size_; }

  // `count` values that begin `offset` bytes in.
  template <typename T>
  std::span<T> As(size_t offset, size_t count) const {
    return {reinterpret_cast<T*>(data() + offset), count};
  }

  // A range of the bytes, which stay alive as long as the Cord or a slice made from it does.
  absl::Cord Share(size_t offset, size_t size) const {
    return absl::MakeCordFromExternal({data() + offset, size}, [bytes = bytes_] {});
  }

 private:
  // A cache line, so that vectors do not straddle two.
  static constexpr std::align_val_t kAlignment{64};

  std::shared_ptr<char[]> bytes_;
  size_t size_ = 0;
};

}  // namespace shardline
