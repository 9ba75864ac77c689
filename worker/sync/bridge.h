#pragma once

#include <future>
#include <memory>
#include <mutex>

#include "worker/sync/averaging.h"
#include "worker/sync/mode.h"
#include "worker/sync/row_sync.h"

namespace shardline {

// Joins one trainer's model to its job, for the training loop and for a program's own alike. A mode
// is a DenseSync and a RowSync; this takes a step through both. docs/architecture.md follows one.
//
// Its calls take turns, so a backward pass may make them from a thread of its own. Whatever the
// view throws comes back as an error.
class Bridge {
 public:
  // Which dense weights to fetch, in a mode that keeps them on the pservers.
  enum class Dense { kNone, kChanging, kAll };

  // Weights on their way. It waits for them when it is destroyed.
  struct Fetch {
    ~Fetch() {
      if (arrival.valid()) arrival.wait();
    }

    Packed dense;
    std::future<absl::Status> arrival;
  };

  // This trainer's part in a step.
  struct Share {
    int64_t samples = 0;
    double weight = 0;
    // Whether the gradients are those of the loss times `weight`, rather than of the loss.
    bool weighted = false;
    // If set, where the loss times `weight` will be once the device has been waited for.
    const double* loss_sum = nullptr;
    bool stop = false;
    bool idle = false;
    // As in proto::StepReport.
    bool overflowed = false;
    bool wants_dense = false;
    bool wants_rows = false;
  };

  // Every trainer calls this, with a view of the same layout. All then
  // have trainer 0's weights. `job` must have been joined, and must outlive the result.
  static absl::StatusOr<std::shared_ptr<Bridge>> Create(Job& job, std::unique_ptr<ModelView> view,
                                                        const DistributeOptions& options);

  // As Lockstep's.
  void BeginPhases() {
    if (lockstep_ != nullptr) lockstep_->BeginPhases();
  }

  // Waits until this trainer may take its next step. Returns false if the job is stopping instead.
  absl::StatusOr<bool> AwaitTurn();
  // Starts to fetch weights. The memory of `rows` must outlive the result.
  std::unique_ptr<Fetch> StartFetch(Dense dense, std::span<const RowsView> rows, bool training);
  // Waits for them, and puts the dense ones into the model.
  absl::Status Finish(Fetch& fetch);
  absl::Status Refresh(Dense dense) { return Finish(*StartFetch(dense, {}, /*training=*/true)); }

  // During a pass. These are as GradientBuckets::NoteGradient and Lockstep::Sum.
  void NoteGradient(size_t index);
  absl::Status Sum(std::span<double> on_host, std::span<double> on_device);
  // After a pass, if averages(): gives the model the trainers' mean of those gradients.
  absl::Status Average(bool dense, bool rows);

  // Has the next steps follow `tuning`. In lockstep, all follow the first trainer that has data.
  absl::Status Tune(const proto::Tuning& tuning);
  // Takes a step with the model's gradients, and clears them unless it has an OwnOptimizer. Returns
  // the totals of all trainers in lockstep, and otherwise this one's. Refresh then brings the model
  // up to date.
  absl::StatusOr<StepTotals> Step(const Share& own);
  // Waits until the job's weights include all of this trainer's steps.
  absl::Status Flush();
  // Flushes, and then is as DenseSync's.
  absl::Status TakeUpChanges();

  // After a Flush, client() saves the whole model if it is given the result.
  SaveOptions WithModel(SaveOptions options);
  // As the Client's, and leaves the weights in the model.
  absl::StatusOr<LoadReport> Restore(const std::filesystem::path& path, Restoring what,
                                     bool partial = false);

  // The client's table of each embedding. Flush before you use one, and call NoteChangedRows after
  // a change.
  const std::vector<Table>& tables() const { return rows_->tables(); }
  absl::Status NoteChangedRows(size_t embedding, std::span<const uint64_t> deleted = {});
  // Whether each trainer has its own copy of those.
  bool copies_rows() const { return own_client_ != nullptr; }
  // Adds gradients of the client's other tables to the next step's push.
  void AddToStep(const std::vector<Rows<const float>>& gradients);
  bool has_added() const { return has_added_; }

  // The steps that this trainer has taken, counting those of a restored checkpoint.
  int64_t step() const { return client_->step() + unpushed_steps_; }
  Mode mode() const { return mode_; }
  // Whether the rows for the step after the next may be fetched now, without the next's update.
  bool MayFetchEarly() const;
  // Whether NoteGradient and Sum are of any use, and whether Sum takes values on the device.
  bool overlaps() const { return collectives_ != nullptr && collectives_->overlaps(); }
  bool synchronizes() const {
    return lockstep_ != nullptr && options_.sync_batch_norm && job_.client().trainers() > 1;
  }
  bool averages() const { return averaging_ != nullptr && averaging_->joint(); }
  bool sums_on_device() const { return collectives_ != nullptr && collectives_->sums_on_device(); }
  ModelView& view() const { return *view_; }
  // That of the embeddings' tables, which also counts the steps.
  Client& client() const { return *client_; }

 private:
  Bridge(Job& job, std::unique_ptr<ModelView> view, const DistributeOptions& options);

  // Runs `body` in its turn, on the model as it is now.
  template <typename Body>
  auto WithView(Body body) -> decltype(body());
  absl::Status Connect();
  absl::Status Resume();
  absl::StatusOr<StepTotals> TakeStep(const Share& own);
  void FollowTuning(const Vote& vote);
  // What brings the step's gradient, whose squared norm is `squares`, within the limit.
  absl::StatusOr<double> ClipFactor(double squares);
  absl::Status Push();

  Job& job_;
  const DistributeOptions options_;
  const Mode mode_;
  std::unique_ptr<Client> own_client_;
  Client* client_;
  const std::unique_ptr<ModelView> view_;
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<GradientBuckets> buckets_;
  std::unique_ptr<Lockstep> lockstep_;
  std::unique_ptr<DenseSync> dense_;
  // The same, if the model has an OwnOptimizer.
  Averaging* averaging_ = nullptr;
  std::unique_ptr<RowSync> rows_;
  // Whether a step changes the dense weights here, and the pservers have none.
  bool replicated_ = false;
  Outgoing outgoing_;
  // Serialized: what the program has asked for, and what the last step followed.
  std::string tuning_;
  std::string followed_;
  int64_t unpushed_steps_ = 0;
  bool has_added_ = false;
  std::recursive_mutex turn_;
};

}  // namespace shardline
