// A trainer's access to the pservers, on which shardline/worker.h and the strategies are built.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "common/mutex.h"
#include "shardline/table.h"
#include "shardline/table_options.h"

namespace shardline {

class Shard;

namespace proto {
class LoadRequest;
class LoadResponse;
class Manifest;
class Optimizer;
}  // namespace proto

namespace internal {
class Session;
}  // namespace internal

struct SaveOptions {
  // Whatever the program needs to rebuild its model.
  std::map<std::string, std::string> settings;
  // How many checkpoints in a row may have only the rows that changed since the one before.
  int increments = 0;
  // If set, adds files of the trainer's own to the draft's folder, and lists them in a manifest
  // that is merged into the pservers'. It has run when SaveAsync returns.
  std::function<absl::Status(const std::filesystem::path& draft, proto::Manifest&)> add_files;
  // Tells the job from others that save there, if this client's own cluster does not.
  std::string job;
  // If set, and it fails for the new checkpoint, that is kept but does not become `latest`.
  std::function<absl::Status(const std::filesystem::path& checkpoint)> check_latest;
};

// Calls take effect in the order they are made, so a pull sees all of this client's earlier pushes.
// No call waits without a deadline. Once a pserver has failed a pull or a push, all later ones
// return that error. Use a client from one thread at a time.
class Client {
 public:
  // Joins the job as trainer `cluster.index`, waiting for pservers that have not started yet.
  // A request through `interrupt` fails every call in progress or to come.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const Cluster& cluster,
                                                         const std::stop_token& interrupt = {});
  // The same over shards of the caller's making, such as one in this process.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(
      const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards);

  // Without a Close, tells the job that this trainer has failed.
  ~Client();

  // These are as the Worker's. `trainer_state` is as in proto::TableSpec.
  absl::StatusOr<Table> OpenTable(const TableOptions& options, bool trainer_state = false);
  absl::StatusOr<Table> OpenTensor(const TensorOptions& options, std::span<const float> initial);
  absl::Status Pull(const std::vector<Rows<float>>& reads);
  std::future<absl::Status> PullAsync(const std::vector<Rows<float>>& reads);
  absl::Status Push(const std::vector<Rows<const float>>& gradients, PushOptions options = {});
  absl::Status PushAsync(const std::vector<Rows<const float>>& gradients, PushOptions options = {});
  absl::Status Assign(const std::vector<Rows<const float>>& weights);
  // These are as the Table's.
  absl::StatusOr<TableSummary> Summarize(Table table);
  absl::Status Scan(Table table, TableScan& scan);
  absl::Status Delete(Table table, std::span<const uint64_t> ids);
  // Fails if Push would refuse them.
  absl::Status CheckGradients(const std::vector<Rows<const float>>& gradients);
  // Has later pushes update `table` by `optimizer`, which must have passed ValidateTuning.
  static void Tune(Table table, const proto::Optimizer& optimizer);

  // Waits until every other trainer has taken `step` steps or has closed. Returns false if a
  // request to stop has ended the wait.
  absl::StatusOr<bool> AwaitOthers(int64_t step);

  // Says that this trainer has run out of data. AwaitOthers then passes it over, in the trainers
  // that have not called this as often.
  absl::Status ReportEndOfData();

  // Asks all trainers to end early. Each hears of it with its next heartbeat.
  absl::Status RequestStop();
  // Whether a trainer or a pserver has asked. Never waits, and is an error if the job has failed.
  absl::StatusOr<bool> StopRequested();

  // Whether trainers that push jointly should stop. It turns true after the same step in all.
  bool AgreedToStop();
  // When this trainer's last push was made, if that was a joint one.
  std::optional<Deadline> last_joint_push() const;
  // Tells the pservers, when this trainer leaves, that it has stopped early.
  void NoteStopped();

  // Waits for all queued pulls and pushes.
  absl::Status Flush();

  // Flushes, waits for every trainer to call with the same `purpose`, and returns their values by
  // rank. A trainer that has closed gives an empty one.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view purpose,
                                                     std::string_view value = "");

  // Lets a restarted trainer find its place among the all-gathers of AllGather, which are counted
  // within phases. A job begins in phase 0, and all trainers must begin the same later ones, in
  // ascending order. A trainer that comes again to an all-gather of phase 0, phase 1 or the last
  // three is given the answer that it had.
  void BeginPhase(int64_t phase);
  // Begins the one after the current phase, and after phase 1.
  void BeginNextPhase();

  // Trainers that gather values among themselves call the first as they begin to. One that then has
  // to wait calls the second, which returns for whom, or fails if they can never come.
  void CountDirectGather();
  absl::StatusOr<std::vector<int>> ReportStall();

  // The number of steps, summed over the pservers, whose part there was lost in a restart.
  absl::StatusOr<int64_t> LostPushes();

  // Adds a checkpoint to `folder`, which all processes must share, and returns its path. One
  // trainer saves at a time. The others go on pushing, after a moment's wait.
  absl::StatusOr<std::filesystem::path> Save(const std::filesystem::path& folder,
                                             const SaveOptions& options = {});
  // Returns once the pservers have taken their snapshots, and leaves them to write. If a restart
  // interrupts that, the result is FailedPrecondition, where Save would try again.
  std::future<absl::StatusOr<std::filesystem::path>> SaveAsync(const std::filesystem::path& folder,
                                                               const SaveOptions& options = {});

  // Worker::Save, given what adds a checkpoint to `folder` and this trainer's `step`. One of the
  // trainers that call it runs `save`. `replicated` weights may have changed without a step, so an
  // earlier checkpoint does not stand for them.
  absl::StatusOr<std::filesystem::path> SaveTogether(
      const std::filesystem::path& folder, int64_t step, bool replicated,
      absl::FunctionRef<absl::StatusOr<std::filesystem::path>()> save);

  // Creates `folder`, and fails now if a pserver cannot see it or may not write there.
  absl::Status CheckCanSave(const std::filesystem::path& folder);

  // Loads a checkpoint into the open tables, wholly or not at all. Every trainer calls it. They
  // must match those of the checkpoint's that `load` covers, which needs no caller or folder.
  absl::StatusOr<proto::LoadResponse> Restore(const std::filesystem::path& path,
                                              proto::LoadRequest load);

  // Flushes and leaves the job. An `outcome` that is an error ends the job for all, with that
  // error. Returns `outcome`, or else the result of the flush.
  absl::Status Close(absl::Status outcome = absl::OkStatus());

  // The steps that this trainer has taken, counting queued ones and those of a restored checkpoint.
  int64_t step() const;
  // Whether this process has pushed a step.
  bool stepped() const;
  // Whether an earlier process was this trainer. step() then goes on from its last push.
  bool restarted() const;
  // Whether, when this process joined, the job had ended an all-gather beyond phase 0.
  bool rejoined() const;
  // Whether the earlier process was killed in a push that this one has yet to repeat.
  bool has_torn_push() const;
  // Whether an earlier process was this trainer, others have trained on, and this one has taken no
  // step yet.
  bool just_restarted_alone() const;
  // The same for all trainers of the job, until it is started again from nothing.
  uint64_t run() const;
  int rank() const;
  int trainers() const;

 private:
  friend class GraphClient;
  class Impl;
  explicit Client(std::unique_ptr<Impl> impl);

  internal::Session& session();

  std::unique_ptr<Impl> impl_;
};

// A request for what Worker::Restore is asked, which has no caller or folder yet.
proto::LoadRequest LoadRequestFor(Restoring what, bool partial = false);

}  // namespace shardline
