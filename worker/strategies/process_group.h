#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "common/buffer.h"
#include "worker/client/job.h"

namespace c10d {
class Store;
}  // namespace c10d

namespace shardline {

// Collectives among a job's trainers, by c10d's Gloo back end. All trainers must start the same
// ones in the same order. They run on other threads, which share the buffers until they are done.
class ProcessGroup {
 public:
  // Every trainer calls this. `job` must outlive the result.
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Create(Job& job);
  ~ProcessGroup();

  // Where another back end may meet too.
  c10d::Store& store() const;

  // Replaces the floats in a range of bytes with their sums over all trainers.
  void StartSum(const Buffer& buffer, size_t offset, size_t bytes);
  // Replaces a range of bytes with those of trainer `root`.
  void StartBroadcast(const Buffer& buffer, size_t offset, size_t bytes, int root);
  // Is done once all trainers have started it.
  void StartBarrier();

  // Waits for all that were started. If a trainer has died or stopped, the error names it.
  absl::Status Wait();

 private:
  struct State;

  explicit ProcessGroup(Job& job);

  Job& job_;
  std::unique_ptr<State> state_;
};

}  // namespace shardline
