#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stop_token>

#include "shardline/worker.h"
#include "worker/client/job.h"
#include "worker/distributed_model.h"
#include "worker/run_identity.h"

namespace shardline::internal {

// The inside of a Worker, for the layers above it.
class WorkerState {
 public:
  // What counts the trainer's steps. Tables may be opened beside a model, and then take none.
  enum class Use { kNone, kTables, kModel, kLoop };

  static absl::StatusOr<std::unique_ptr<Worker>> Join(Cluster cluster,
                                                      const std::stop_token& interrupt,
                                                      StoreOpener* open_store = OpenC10dStore);
  static WorkerState& Of(Worker& worker) { return *worker.state_; }

  WorkerState(Cluster cluster, const std::stop_token& interrupt, StoreOpener* open_store);

  // Fails in a forked process, which has none of the worker's threads. Thread-safe.
  absl::Status CheckProcess() const;
  // Fails there too, and after Close.
  absl::Status CheckOpen() const;
  // The same, and if the worker cannot be put to `wanted`.
  absl::Status CheckUse(Use wanted) const;

  // Makes the functions of a client's table calls on the worker.
  Table Adopt(Table table) const;
  // That of the worker's tables, and of its model's.
  Client& client() const { return model ? model->bridge()->client() : job.client(); }
  // Fails if the next step of the model was to push gradients of other tables.
  absl::Status CheckNothingWaits() const;

  // Whether a pserver, a trainer or SIGTERM has asked the job to stop.
  absl::StatusOr<bool> AskedToStop();
  // As Worker::StopRequested.
  absl::StatusOr<bool> ShouldStop();

  // Fails if the program has stopped early, and its scheduler must not take that for the end.
  absl::Status CheckFinished() const;

  Job job;
  Use use = Use::kNone;
  // Until Close. Nothing else owns it.
  std::shared_ptr<DistributedModel> model;
  bool closed = false;
  // The program has been told to stop.
  bool stopped = false;
  RunIdentity identity;
  // Of a model that has ended.
  int64_t last_step = 0;

 private:
  Worker* worker_ = nullptr;
  const pid_t process_;
  bool passed_on_signal_ = false;
};

absl::Status WorkerIsClosed();
absl::Status TablesNeedHybrid();

}  // namespace shardline::internal
