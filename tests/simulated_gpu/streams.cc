#include "tests/simulated_gpu/streams.h"

#include <inspection.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

namespace shardline::simulated_gpu {
namespace {

struct Task {
  // With its own place on its stream.
  Mark mark;
  std::function<bool(bool)> run;
};

struct Streams {
  std::recursive_mutex mutex;
  std::array<Mark, kStreams> ends{};
  std::array<std::deque<Task>, kStreams> queued;
  std::array<std::deque<std::pair<int64_t, std::function<void()>>>, kStreams> arrivals;
  Mark seen_by_host{};
};

Streams& streams() {
  static Streams* const streams = new Streams;
  return *streams;
}

bool Reach(const Mark& mark, bool block) {
  for (int stream = 0; stream < kStreams; ++stream) {
    for (auto& queued = streams().queued[stream];
         !queued.empty() && queued.front().mark[stream] <= mark[stream]; queued.pop_front()) {
      Mark before = queued.front().mark;
      --before[stream];
      if (!Reach(before, block) || !queued.front().run(block)) return false;
    }
  }
  return true;
}

}  // namespace

int& CurrentStream() {
  thread_local int stream = 0;
  return stream;
}

Mark MarkOf(int stream) {
  const std::lock_guard lock(streams().mutex);
  return streams().ends[stream];
}

void Follow(int stream, const Mark& mark) {
  const std::lock_guard lock(streams().mutex);
  std::ranges::transform(streams().ends[stream], mark, streams().ends[stream].begin(),
                         std::ranges::max);
}

void Queue(int stream, std::function<bool(bool)> work, std::function<void()> arrive) {
  const std::lock_guard lock(streams().mutex);
  const int64_t place = ++streams().ends[stream][stream];
  streams().queued[stream].push_back({streams().ends[stream], std::move(work)});
  if (arrive) streams().arrivals[stream].emplace_back(place, std::move(arrive));
}

void BeginWork() {
  const std::lock_guard lock(streams().mutex);
  Mark& end = streams().ends[CurrentStream()];
  Reach(end, /*block=*/true);
  ++end[CurrentStream()];
}

bool HostWait(const Mark& mark, bool block) {
  const std::lock_guard lock(streams().mutex);
  if (!Reach(mark, block)) return false;
  Mark& seen = streams().seen_by_host;
  if (!std::ranges::equal(mark, seen, std::less_equal())) ++host_runtime::state().waits;
  std::ranges::transform(seen, mark, seen.begin(), std::ranges::max);
  for (int stream = 0; stream < kStreams; ++stream) {
    for (auto& due = streams().arrivals[stream]; !due.empty() && due.front().first <= mark[stream];
         due.pop_front())
      due.front().second();
  }
  return true;
}

}  // namespace shardline::simulated_gpu
