// A trainer's access to the pservers.
//
//   ASSIGN_OR_RETURN(auto client, Client::Connect(cluster));
//   ASSIGN_OR_RETURN(Table users, client->OpenTable({.name = "user", .dim = 64}));
//   RETURN_IF_ERROR(client->Pull({{users, ids, rows}}));
//   RETURN_IF_ERROR(client->Push({{users, ids, gradients}}));
//   RETURN_IF_ERROR(client->Close());
#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/cluster.h"
#include "worker/client/table_options.h"

namespace shardline {

class Client;
class Shard;

namespace internal {
struct OpenTable;
class Session;
}  // namespace internal

// Names an open table or dense tensor, for as long as the client that opened it lives.
class Table {
 private:
  friend class Client;
  const internal::OpenTable* open_ = nullptr;
};

// Rows of one table, one after another in the order of `ids`, which may repeat. For a dense tensor,
// no ids and all its elements.
template <typename Float>
struct Rows {
  Table table;
  std::span<const uint64_t> ids;
  std::span<Float> values;
};

struct PushOptions {
  // How many of this trainer's steps the push stands for. It is one update all the same.
  int64_t steps = 1;
  // Sum it with every other trainer's joint push of this step, in rank order, into one update. The
  // push is not done until that has been applied.
  bool joint = false;
};

struct SaveOptions {
  // Whatever the program needs to rebuild its model.
  std::map<std::string, std::string> settings;
  // How many checkpoints in a row may have only the rows that changed since the one before.
  int increments = 0;
  // If the job's dense tensors are not on its pservers, the client of a shard that holds them and
  // nothing else.
  Client* dense = nullptr;
};

// Calls take effect in the order they are made, so a pull sees all of this client's earlier pushes.
// No call waits without a deadline. Once a pserver has failed a pull or a push, all later ones
// return that error. Use a client from one thread at a time.
class Client {
 public:
  enum class Restoring {
    // Weights, optimizer state and the step of each trainer.
    kEverything,
    kWeightsOnly,
  };

  // Of a checkpoint's tables.
  enum class Tables { kAll, kDense, kSparse };

  // Joins the job as trainer `cluster.index`, waiting for pservers that have not started yet.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const Cluster& cluster);
  // The same over shards of the caller's making, such as one in this process.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(
      const Cluster& cluster, std::vector<std::unique_ptr<Shard>> shards);

  // Without a Close, tells the job that this trainer has failed.
  ~Client();

  // Every trainer opens the tables that it uses, with the same options.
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
  absl::Status Push(const std::vector<Rows<const float>>& gradients, PushOptions options = {});
  // Returns as soon as the gradients are checked and copied, unless two pushes are already queued.
  // A failure to deliver them is reported by a later call.
  absl::Status PushAsync(const std::vector<Rows<const float>>& gradients, PushOptions options = {});

  // Replaces weights, and keeps the optimizer's state. Takes no step. Ids must not repeat.
  absl::Status Assign(const std::vector<Rows<const float>>& weights);

  // Waits until every other trainer has taken `step` steps or has closed. Returns false if a
  // request to stop has ended the wait.
  absl::StatusOr<bool> AwaitOthers(int64_t step);

  // Asks all trainers to end early. Each hears of it with its next heartbeat.
  absl::Status RequestStop();
  // Whether a trainer or a pserver has asked. Never waits, and is an error if the job has failed.
  absl::StatusOr<bool> StopRequested();

  // Waits for all queued pulls and pushes.
  absl::Status Flush();

  // Flushes, waits for every trainer to call with the same `purpose`, and returns their values by
  // rank. A trainer that has closed gives an empty one.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view purpose,
                                                     std::string_view value = "");

  // Lets a restarted trainer find its place among the meetings of AllGather, which are counted
  // within phases. A job begins in phase 0, and all trainers must begin the same later ones, in
  // ascending order. A trainer that comes again to a meeting of phase 0, phase 1 or the last three
  // is given the answer that it had.
  void BeginPhase(int64_t phase);

  // The number of steps, summed over the pservers, whose part there was lost in a restart.
  absl::StatusOr<int64_t> LostPushes();

  // Adds a checkpoint to `folder`, which all processes must share, and returns its path. Only
  // trainer 0 saves. The others go on pushing, after a moment's wait.
  absl::StatusOr<std::filesystem::path> Save(const std::filesystem::path& folder,
                                             const SaveOptions& options = {});
  // Returns once the pservers have taken their snapshots, and leaves them to write. If a restart
  // interrupts that, the result is FailedPrecondition, where Save would try again.
  std::future<absl::StatusOr<std::filesystem::path>> SaveAsync(const std::filesystem::path& folder,
                                                               const SaveOptions& options = {});

  // Creates `folder`, and fails now if a pserver cannot see it or may not write there.
  absl::Status CheckCanSave(const std::filesystem::path& folder);

  // Loads a checkpoint into the open tables, wholly or not at all. Every trainer calls it. They
  // must match `which` of the checkpoint's.
  absl::Status Restore(const std::filesystem::path& path, Restoring what,
                       Tables which = Tables::kAll);

  // Flushes and leaves the job. An `outcome` that is an error ends the job for all, with that
  // error. Returns `outcome`, or else the result of the flush.
  absl::Status Close(absl::Status outcome = absl::OkStatus());

  // The steps that this trainer has taken, counting queued ones and those of a restored checkpoint.
  int64_t step() const;
  // Whether an earlier process was this trainer. step() then goes on from its last push.
  bool restarted() const;
  // Whether, when this process joined, the job had ended a meeting beyond phase 0.
  bool rejoined() const;
  int rank() const;
  int trainers() const;

 private:
  friend class GraphClient;
  class Impl;
  explicit Client(std::unique_ptr<Impl> impl);

  internal::Session& session();

  std::unique_ptr<Impl> impl_;
};

}  // namespace shardline
