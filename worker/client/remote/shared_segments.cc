#include "worker/client/remote/shared_segments.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

namespace shardline::internal {

// Pages that are never touched cost nothing.
constexpr size_t kLeastSegmentBytes = 1 << 20;

std::optional<Buffer> SharedSegments::Lend(size_t size) {
  if (size == 0 || size > kMaxSharedBytes) return std::nullopt;
  MutexLock lock(state_->mutex);
  // One that fits, or else one to replace, so that no more are kept than are used at once.
  Slot& slot = *std::ranges::min_element(state_->slots, {}, [size](const Slot& each) {
    return std::tuple(each.lent, each.bytes.size() < size, each.bytes.size() == 0);
  });
  if (slot.lent) return std::nullopt;
  if (slot.bytes.size() < size) {
    const size_t capacity = std::bit_ceil(std::max(size, kLeastSegmentBytes));
    absl::StatusOr<SharedMemory> memory = SharedMemory::Create(capacity);
    if (!memory.ok()) return std::nullopt;
    absl::StatusOr<Buffer> bytes = SharedMemory::Map(memory->address(), capacity);
    if (!bytes.ok()) return std::nullopt;
    slot = {*std::move(memory), *std::move(bytes)};
  }
  slot.lent = true;
  const auto give_back = [state = state_, &slot](char*) {
    MutexLock inner(state->mutex);
    slot.lent = false;
    if (slot.retired) slot = {};
  };
  return Buffer({slot.bytes.data(), give_back}, size);
}

bool SharedSegments::Describe(const Buffer& bytes, proto::SharedBytes& description) {
  MutexLock lock(state_->mutex);
  for (int number = 0; number < kSharedSlots; ++number) {
    const Slot& slot = state_->slots[number];
    if (!slot.lent || slot.bytes.data() != bytes.data()) continue;
    description.set_slot(number);
    description.set_address(slot.memory.address());
    description.set_capacity(static_cast<int64_t>(slot.bytes.size()));
    description.set_size(static_cast<int64_t>(bytes.size()));
    return true;
  }
  return false;
}

void SharedSegments::Retire(const Buffer& bytes) {
  MutexLock lock(state_->mutex);
  for (Slot& slot : state_->slots) slot.retired |= slot.lent && slot.bytes.data() == bytes.data();
}

}  // namespace shardline::internal
