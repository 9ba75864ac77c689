// The simulated GPUs' streams. Operators run at once, but copies and sums run as late as they could
// on a real GPU, so that a missing wait or a missing order between streams gives wrong values.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

namespace shardline::simulated_gpu {

// The default one, the side stream and that of the collectives. Both devices share them.
inline constexpr int kStreams = 3;
inline constexpr int kCollectiveStream = 2;
// How far each stream must have come.
using Mark = std::array<int64_t, kStreams>;

int& CurrentStream();
// The end of what `stream` has been given, and of what it waits for.
Mark MarkOf(int stream);
void Follow(int stream, const Mark& mark);

// Puts `work` off until something needs it done. It returns false if it is not ready, which it may
// only if told not to block. `arrive` is put off further, until the host has waited for that work.
void Queue(int stream, std::function<bool(bool block)> work, std::function<void()> arrive = {});
// Call it before work that is done at once, on the current stream.
void BeginWork();
// Returns whether the host has seen `mark` reached.
bool HostWait(const Mark& mark, bool block = true);

}  // namespace shardline::simulated_gpu
