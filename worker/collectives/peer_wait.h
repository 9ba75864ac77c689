// Waiting for peers through what cannot be cancelled, and cannot tell a stopped one from a slow
// one.
#pragma once

#include <chrono>
#include <functional>

#include "absl/functional/function_ref.h"
#include "worker/client/job.h"

namespace shardline {

// Waits are cut into pieces of this length, between which the job's heartbeats are consulted.
inline constexpr std::chrono::milliseconds kPeerPoll(100);

// For a library's own timeouts. It is longer than ours, whose error says who was late.
std::chrono::milliseconds CollectiveTimeout(const Cluster& cluster);

// Calls `done`, which should wait for up to kPeerPoll, until it returns true or the job has failed.
// While `gathering`, it tells the coordinator of a long wait, and so learns who is missing.
absl::Status AwaitPeers(Job& job, absl::FunctionRef<bool()> done, bool gathering = false);

// Polls `done`, as a kernel that waits for a lost trainer never ends.
absl::Status AwaitGpu(Job& job, absl::FunctionRef<bool()> done);

// A library knows a lost peer only by its socket. This waits for the job to find the rank.
absl::Status ExplainCollectiveError(Job& job, const absl::Status& error);

// Runs `work`, which c10d cannot cancel, on a thread that is left behind if the job fails. So it
// must own all that it uses.
absl::Status AwaitAside(Job& job, std::function<void()> work);

}  // namespace shardline
