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
#include "worker/client/torchrun_store.h"

namespace shardline {

class LocalShard;

// A trainer's link to the rest of its job, through which failures, requests to stop and small
// values travel in every mode. It leads to the pservers; without any, to a coordinator that
// trainer 0 serves; and for a process that is alone, to a shard of its own.
class Job {
 public:
  // `interrupt` is as for Client::Connect.
  explicit Job(Cluster cluster, std::stop_token interrupt = {},
               StoreOpener* open_store = OpenC10dStore);
  ~Job();

  // Waits for the other end. Does nothing after a first success.
  absl::Status Join();
  // Lets the job know how this trainer has fared, even if it failed before it could join. Returns
  // `outcome`, or else any failure to leave.
  absl::Status Leave(absl::Status outcome);
  // After that, if this trainer serves the coordinator, waits until the others have left too.
  void AwaitOtherTrainers();

  // Needs Join.
  Client& client() const { return *client_; }
  // After Join, `rendezvous` is where trainer 0 really listens.
  const Cluster& cluster() const { return cluster_; }
  // The time that the training thread has waited for other processes.
  Stopwatch& network() { return network_; }

 private:
  struct Served;

  absl::Status FindCoordinator();

  Cluster cluster_;
  const std::stop_token interrupt_;
  bool tried_ = false;
  StoreOpener* const open_store_;
  std::unique_ptr<Served> served_;
  std::unique_ptr<Client> client_;
  Stopwatch network_;
};

// The only client of a new shard in this process. The client owns what `shard` is set to.
absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnShard(LocalShard** shard = nullptr);

}  // namespace shardline
