// Waiting for c10d, which cannot be cancelled and cannot tell a stopped peer from a slow one.
#pragma once

#include <chrono>
#include <functional>

#include "absl/status/status.h"
#include "worker/client/job.h"

namespace shardline {

// Waits are cut into pieces of this length, between which the job's heartbeats are consulted.
inline constexpr std::chrono::milliseconds kPeerPoll(100);

// Longer than the job's own wait, whose error says who was late.
std::chrono::milliseconds CollectiveTimeout(const Cluster& cluster);

// c10d knows a lost peer only by its socket. The heartbeats will soon have its rank.
absl::Status ExplainCollectiveError(Job& job, const absl::Status& error);

// Runs `work` on a thread that is left behind if the job fails, so it must own all that it uses.
absl::Status AwaitPeers(Job& job, std::function<void()> work);

}  // namespace shardline
