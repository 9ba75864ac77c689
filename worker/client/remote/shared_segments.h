#pragma once

#include <array>
#include <memory>
#include <optional>

#include "common/mutex.h"
#include "rpc/shard.h"
#include "rpc/shared_memory.h"

namespace shardline::internal {

// The memory through which a trainer exchanges rows with one pserver on its host. Thread-safe.
class SharedSegments {
 public:
  // The bytes come back when their last copy goes. There are none if `size` is too large, all slots
  // are in use, or the system has no shared memory to give.
  std::optional<Buffer> Lend(size_t size);
  // Returns false unless Lend has given `bytes`.
  bool Describe(const Buffer& bytes, proto::SharedBytes& description);
  // Never lends that memory again. A pserver may still be working on a call that has failed here.
  void Retire(const Buffer& bytes);

 private:
  struct Slot {
    SharedMemory memory;
    Buffer bytes;
    bool lent = false;
    bool retired = false;
  };
  struct State {
    Mutex mutex;
    std::array<Slot, kSharedSlots> slots ABSL_GUARDED_BY(mutex);
  };

  // Shared with the bytes that are out.
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace shardline::internal
