// An embedding lookup on a device, around a pull and a push of each distinct id. On the CPU the
// client does all this by itself, in worker/client/id_groups.h.
#pragma once

#include <cstdint>
#include <span>

#include "ops/cuda/groups.h"
#include "ops/cuda/stream.h"

namespace shardline::cuda {

struct DistinctIds {
  // Waits.
  static DistinctIds Of(const Stream& stream, std::span<const uint64_t> list);

  // From a row for each of `ids` to one for each of the list.
  void Gather(const Stream& stream, const float* rows, int64_t dim, float* out) const;
  // The other way, summing the rows of equal ids in the order of the list.
  void Merge(const Stream& stream, const float* gradients, int64_t dim, float* out) const;

  // In HashId order, as the client sends them.
  Array<uint64_t> ids;
  // Where each occurs in the list.
  Groups positions;
  // For each of the list, its place in `ids`.
  Array<int64_t> places;
};

}  // namespace shardline::cuda
