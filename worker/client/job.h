#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "worker/client/client.h"
#include "worker/client/stopwatch.h"

namespace shardline {

class LocalShard;
class Pserver;

// A trainer's link to the rest of its job, through which failures, requests to stop and small
// values travel in every mode. It leads to the pservers; without any, to a meeting point that
// trainer 0 serves; and for a process that is alone, to a shard of its own.
class Job {
 public:
  // Returns trainer 0's `port` to every trainer, by way of the c10d store at `cluster.meeting`.
  // Null in a program that has no LibTorch.
  inline static absl::StatusOr<int> (*share_port)(const Cluster& cluster, int port,
                                                  const std::stop_token& interrupt) = nullptr;

  // `interrupt` is as for Client::Connect.
  explicit Job(Cluster cluster, std::stop_token interrupt = {});
  ~Job();

  // Waits for the other end. Does nothing after a first success.
  absl::Status Join();
  // Lets the job know how this trainer has fared, even if it failed before it could join. Returns
  // `outcome`, or else any failure to leave.
  absl::Status Leave(absl::Status outcome);
  // After that, if this trainer serves the meeting point, waits until the others have left too.
  void AwaitGuests();

  // Needs Join.
  Client& client() const { return *client_; }
  // After Join, `meeting` is where trainer 0 really listens.
  const Cluster& cluster() const { return cluster_; }
  // The time that the training thread has waited for other processes.
  Stopwatch& network() { return network_; }

 private:
  absl::Status FindMeetingPoint();

  Cluster cluster_;
  const std::stop_token interrupt_;
  bool tried_ = false;
  std::unique_ptr<Pserver> meeting_point_;
  std::optional<std::stop_callback<std::function<void()>>> end_meeting_point_;
  std::unique_ptr<Client> client_;
  Stopwatch network_;
};

// The only client of a new shard in this process. The client owns what `shard` is set to.
absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnShard(LocalShard** shard = nullptr);

}  // namespace shardline
