// A trainer's place in its job, and its access to the pservers. See docs/api.md.
//
//   ASSIGN_OR_RETURN(auto worker, shardline::Worker::FromEnvironment());
//   ASSIGN_OR_RETURN(auto table, worker->OpenTable({.name = "user", .dim = 64}));
//   RETURN_IF_ERROR(table.Pull(ids, rows));
//   RETURN_IF_ERROR(table.Push(ids, gradients));
//   return worker->Close();
#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/table.h"
#include "shardline/table_options.h"

namespace shardline {

namespace internal {
class WorkerState;
}  // namespace internal

// For a program that is started in every role. If the variables make this process a pserver, serves
// until the trainers have finished and returns true. `flags` are those of `shardline pserver`.
// A pserver takes the process over: it logs to standard error, catches SIGTERM and tunes malloc.
absl::StatusOr<bool> ServeIfPserver(const std::vector<std::string>& flags = {});

// Calls take effect in the order they are made, so a pull sees all of this worker's earlier pushes.
// No call waits without a deadline. Once a pserver has failed a pull or a push, all later ones
// return that error. Use a worker from one thread at a time, and not from a forked process.
class Worker {
 public:
  // Joins the job that the role variables describe, waiting for pservers that have not started yet.
  // With no such variables, the tables are in this process. A request through `interrupt`, from any
  // thread, fails the call that is waiting and all later ones.
  static absl::StatusOr<std::unique_ptr<Worker>> FromEnvironment(
      const std::stop_token& interrupt = {});

  // Without a Close, tells the job that this trainer has failed.
  ~Worker();

  // Every trainer opens the tables that it uses, with the same options. It may distribute a model
  // too, until it has pushed.
  absl::StatusOr<Table> OpenTable(const TableOptions& options);
  // The first `initial` to reach a pserver is the one that counts.
  absl::StatusOr<Table> OpenTensor(const TensorOptions& options, std::span<const float> initial);

  // Reads weights. An id that was never pushed has its initial value, and stays unstored.
  absl::Status Pull(const std::vector<Rows<float>>& reads);
  // Returns at once. `values` must stay alive and untouched until the future is ready.
  std::future<absl::Status> PullAsync(const std::vector<Rows<float>>& reads);

  // Takes one step: each table, which may appear once, is updated with its gradients, those of
  // equal ids summed. Returns when every pserver has applied its part.
  //
  // A wrong size (InvalidArgument) or a value that is not finite (OutOfRange) refuses the whole
  // push before any pserver sees it, and the step is not taken.
  //
  // Beside a distributed model, only that takes steps. The gradients are then kept, and are applied
  // with its next step: jointly in sync and hybrid mode. They cannot be for its own embeddings.
  absl::Status Push(const std::vector<Rows<const float>>& gradients, PushOptions options = {});
  // Returns as soon as the gradients are checked and copied, unless two pushes are already queued.
  // A failure to deliver them is reported by a later call.
  absl::Status PushAsync(const std::vector<Rows<const float>>& gradients, PushOptions options = {});

  // Replaces weights, and keeps the optimizer's state. Takes no step. Ids must not repeat. In
  // allreduce mode, every trainer must give a model's embeddings the same.
  absl::Status Assign(const std::vector<Rows<const float>>& weights);

  // Waits for all queued pulls and pushes.
  absl::Status Flush();
  // Flushes, waits for every trainer to call it, and returns their values by rank. A trainer that
  // has closed gives an empty one.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value);
  absl::Status Barrier() { return AllGather("").status(); }

  // Adds a checkpoint of the tables or the distributed model to `folder`, which all processes must
  // share.
  // Returns its path on trainer 0, and an empty one on the others. Trainers that call it wait for
  // each other, and when it returns the folder's latest has all that the caller has pushed. It may
  // also be called on one trainer alone.
  //
  // If the folder's latest is from a run with other tables or another command line, and was not
  // restored, the checkpoint is written but is not made the latest, and the call fails, unless
  // `reuse`.
  //
  // Up to `increments` checkpoints in a row have only the rows that changed since the one before,
  // which must stay beside them.
  absl::StatusOr<std::filesystem::path> Save(const std::filesystem::path& folder,
                                             bool reuse = false, int increments = 0);
  // Loads a checkpoint, or a folder's latest, wholly or not at all. Every trainer calls it, with
  // the checkpoint's tables open or its model distributed.
  absl::Status Restore(const std::filesystem::path& path, Restoring what = Restoring::kEverything);
  // The same for a model that has changed. It takes the tables and tensors whose name and shape
  // match, and of a table whose optimizer has changed only the weights.
  absl::StatusOr<LoadReport> RestoreMatching(const std::filesystem::path& path,
                                             Restoring what = Restoring::kEverything);

  // Whether a process of the job has had SIGTERM, after which the trainers should save and close.
  // An error if the job has failed. From the first call until Close, SIGTERM only sets this, unless
  // the program has a handler of its own. The trainers of a model in lockstep all see it after the
  // same step.
  absl::StatusOr<bool> StopRequested();

  // Flushes and leaves the job. An `outcome` that is an error ends the job for all, with that
  // error. Returns `outcome`, or else the result of the flush.
  absl::Status Close(absl::Status outcome = absl::OkStatus());

  int rank() const;
  int trainers() const;
  // The steps that this trainer has taken, counting those of a restored checkpoint.
  int64_t step() const;
  // Whether an earlier process was this trainer. step() then goes on from its last push.
  bool restarted() const;

 private:
  friend class internal::WorkerState;

  explicit Worker(std::unique_ptr<internal::WorkerState> state);

  absl::StatusOr<LoadReport> Load(const std::filesystem::path& path, Restoring what, bool partial);

  std::unique_ptr<internal::WorkerState> state_;
};

}  // namespace shardline
