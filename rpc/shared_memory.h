#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/buffer.h"
#include "common/descriptor.h"

namespace shardline {

// Memory that the same user's other processes on this host can map. It is in no file system, so
// the size of /dev/shm does not limit it, and a crash leaves nothing behind.
class SharedMemory {
 public:
  // Zeros.
  static absl::StatusOr<SharedMemory> Create(size_t bytes);
  // Fails unless the object that gave `address` is alive, on this host, and has `bytes`.
  static absl::StatusOr<Buffer> Map(std::string_view address, size_t bytes);

  const std::string& address() const { return address_; }

 private:
  Descriptor file_;
  std::string address_;
};

}  // namespace shardline
