#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <span>

#include "worker/client/job.h"
#include "worker/strategies/mode.h"
#include "worker/strategies/weight_tables.h"

namespace shardline {

struct StrategyOptions {
  WeightTables::Settings TableSettings(Client::Tables which = Client::Tables::kAll) const {
    return {rule, embedding_rule.value_or(rule), seed, retention, wire, which};
  }

  Mode mode = Mode::kAsync;
  UpdateRule rule;
  // If the embeddings do not follow `rule`.
  std::optional<UpdateRule> embedding_rule;
  uint64_t seed = 0;
  // Of the embeddings.
  Retention retention;
  Wire wire = Wire::kFloat32;
  // The number of the GPU that computes the gradients, if one does.
  int gpu = -1;
  // The rest are explained with the flags of the same names, in worker/loop/train_options.cc.
  double clip_norm = 0;
  int64_t overlap_after = -1;
  int64_t merge_steps = 1;
  int64_t staleness = 1;
  int64_t geo_steps = 1;
  double bucket_mb = 4;
};

// What went into a step.
struct StepTotals {
  int64_t samples = 0;
  // The sum of the batches' weights, and that of their losses times their weights.
  double weight = 0;
  double loss_sum = 0;
  // If not, the step is skipped: it changes no weight.
  bool finite = true;
  // Training should end after this step.
  bool stop = false;
  // In lockstep: the trainer has run out of data. If all have, no step is taken.
  bool idle = false;
};

// Where a mode keeps the weights, and how a step's gradients reach them. Every mode keeps them in
// tables, on pservers or in this process, so all share the optimizers and the checkpoint format.
class Strategy {
 public:
  // Every trainer calls this with the same layout. `job` must have been joined, and must outlive
  // the result. `initial` has this trainer's dense weights, and may be overwritten.
  static absl::StatusOr<std::unique_ptr<Strategy>> Create(Job& job, const WeightLayout& layout,
                                                          const WeightValues& initial,
                                                          const StrategyOptions& options);

  virtual ~Strategy() = default;

  // The steps that this trainer has taken, counting those of a restored checkpoint.
  virtual int64_t step() const = 0;

  // Waits until this trainer may take its next step. Returns false if the job is stopping instead.
  virtual absl::StatusOr<bool> AwaitTurn() { return true; }
  // Whether the weights for the step after the next may be fetched now, without the next's update.
  virtual bool MayFetchEarly() const { return false; }

  // Starts to fetch the job's weights. `out` must stay alive until the future is ready.
  virtual std::future<absl::Status> Fetch(const WeightValues& out) = 0;
  // The same for a training step.
  virtual std::future<absl::Status> FetchForStep(const WeightValues& out) { return Fetch(out); }

  // If so, the step's last backward pass offers each dense gradient as soon as it is complete.
  virtual bool takes_early_gradients() const { return false; }
  virtual void OfferGradient(size_t /*index*/, std::span<const float> /*gradient*/) {}

  // If so, Step takes the dense gradients in the GPU's memory.
  virtual bool takes_gpu_gradients() const { return false; }

  // Takes a step, with the gradients of `own.loss_sum`, which it may overwrite. Returns the totals
  // of all trainers in a lockstep mode, and otherwise this one's.
  virtual absl::StatusOr<StepTotals> Step(const Gradients& gradients, StepTotals own) = 0;

  // Waits until the job's weights include all of this trainer's steps.
  virtual absl::Status Settle() = 0;

  // The client that saves the weights, after a Settle, and what it needs as SaveOptions::dense.
  virtual Client& saving_client() = 0;
  virtual Client* dense_client() { return nullptr; }
  // As the Client's.
  virtual absl::Status Restore(const std::filesystem::path& path, Restoring what) = 0;
};

}  // namespace shardline
