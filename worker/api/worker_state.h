#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stop_token>

#include "shardline/worker.h"
#include "worker/job.h"

namespace shardline::internal {

// What a Worker needs of a model that was distributed through it.
class Distributed {
 public:
  virtual ~Distributed() = default;

  virtual int64_t step() const = 0;
  // These are as the Worker's, but only trainer 0 is asked to save.
  virtual absl::Status Flush() = 0;
  virtual absl::StatusOr<std::filesystem::path> Save(const std::filesystem::path& folder) = 0;
  virtual absl::Status Restore(const std::filesystem::path& path, Restoring what) = 0;
};

// The inside of a Worker, for the layers above it.
class WorkerState {
 public:
  // A worker has only one of these, as each counts the trainer's steps in its own way.
  enum class Use { kNone, kTables, kModel, kLoop };

  static absl::StatusOr<std::unique_ptr<Worker>> Join(Cluster cluster,
                                                      const std::stop_token& interrupt);
  static WorkerState& Of(Worker& worker) { return *worker.state_; }

  WorkerState(Cluster cluster, const std::stop_token& interrupt);

  // Fails in a forked process, which has none of the worker's threads. Thread-safe.
  absl::Status CheckProcess() const;
  // Fails there too, and after Close.
  absl::Status CheckOpen() const;
  // The same, and if the worker cannot be put to `wanted`.
  absl::Status CheckUse(Use wanted) const;

  Job job;
  Use use = Use::kNone;
  // Until Close. Nothing else owns it.
  std::shared_ptr<Distributed> model;
  bool closed = false;
  // Of a model that has ended.
  int64_t last_step = 0;

 private:
  const pid_t process_;
};

absl::Status WorkerIsClosed();

}  // namespace shardline::internal
