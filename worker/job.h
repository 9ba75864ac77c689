#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "common/cluster.h"
#include "worker/client/client.h"
#include "worker/stopwatch.h"

namespace shardline {

class Pserver;

// A trainer's link to the rest of its job, through which failures, requests to stop and small
// values travel in every mode. It leads to the pservers; without any, to a meeting point that
// trainer 0 serves; and for a process that is alone, to a shard of its own.
class Job {
 public:
  explicit Job(Cluster cluster);
  ~Job();

  // Waits for the other end. Does nothing after a first success.
  absl::Status Join();
  // Lets the job know how this trainer has fared, even if it failed before it could join. Returns
  // `outcome`, or else any failure to leave.
  absl::Status Leave(absl::Status outcome);

  // Needs Join.
  Client& client() { return *client_; }
  // After Join, `meeting` is where trainer 0 really listens.
  const Cluster& cluster() const { return cluster_; }
  // The time that the training thread has waited for other processes.
  Stopwatch& network() { return network_; }

 private:
  absl::Status FindMeetingPoint();

  Cluster cluster_;
  bool tried_ = false;
  std::unique_ptr<Pserver> meeting_point_;
  std::unique_ptr<Client> client_;
  Stopwatch network_;
};

// The only client of a new shard in this process.
absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnShard();

}  // namespace shardline
