#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "rpc/shard.h"

namespace shardline {

// The segments of its memory that a trainer has named on one stream. Mapping a segment for each
// call would cost a fault for every few pages, so they stay mapped. But they then count as the
// pserver's memory too, so all streams together keep only so much.
class Mappings {
 public:
  // `allowance` is the bytes that may still be kept. It must outlive the object.
  explicit Mappings(std::atomic<int64_t>& allowance) : allowance_(allowance) {}
  ~Mappings();
  Mappings(const Mappings&) = delete;
  Mappings& operator=(const Mappings&) = delete;

  absl::StatusOr<Buffer> Find(const proto::SharedBytes& shared);

 private:
  struct Slot {
    std::string address;
    Buffer memory;
    // The most of it that a call has used.
    int64_t used = 0;
  };

  void Drop(Slot& slot);

  std::atomic<int64_t>& allowance_;
  std::array<Slot, kSharedSlots> slots_;
};

}  // namespace shardline
