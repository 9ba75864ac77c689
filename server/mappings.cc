#include "server/mappings.h"

#include <utility>

#include "rpc/shared_memory.h"

namespace shardline {

Mappings::~Mappings() {
  for (Slot& slot : slots_) Drop(slot);
}

void Mappings::Drop(Slot& slot) { allowance_ += std::exchange(slot, {}).used; }

absl::StatusOr<Buffer> Mappings::Find(const proto::SharedBytes& shared) {
  if (shared.slot() < 0 || shared.slot() >= kSharedSlots || shared.size() < 0 ||
      shared.size() > shared.capacity() || shared.capacity() > kMaxSharedBytes) {
    return BadInput("there is no such shared memory");
  }
  Slot& slot = slots_[shared.slot()];
  if (slot.address != shared.address() ||
      std::cmp_not_equal(slot.memory.size(), shared.capacity())) {
    Drop(slot);
    ASSIGN_OR_RETURN(slot.memory, SharedMemory::Map(shared.address(), shared.capacity()));
    slot.address = shared.address();
  }
  Buffer bytes = slot.memory.First(shared.size());
  if (const int64_t more = shared.size() - slot.used; more > 0) {
    slot.used += more;
    if (allowance_.fetch_sub(more) < more) Drop(slot);
  }
  return bytes;
}

}  // namespace shardline
