#pragma once

#include <memory>
#include <optional>

#include "shardline/worker.h"
#include "worker/sync/bridge.h"

namespace shardline::internal {

// In words, all that those who share its table must agree on, but for the width.
std::string SettingsOf(const Model::Embedding& embedding);

class WorkerState;

// A model that a program trains in a loop of its own, behind C++'s and Python's optimizers alike.
// shardline/torch/distributed_optimizer.h explains its functions.
class DistributedModel {
 public:
  // The worker owns the result. Trainers must agree in `facts`, beside the options and the layout.
  static absl::StatusOr<std::weak_ptr<DistributedModel>> Create(Worker& worker,
                                                                std::unique_ptr<ModelView> view,
                                                                DistributeOptions options,
                                                                std::vector<std::string> facts);
  // Fails if the worker is closed, or is another process's.
  static absl::StatusOr<std::shared_ptr<DistributedModel>> Use(
      const std::weak_ptr<DistributedModel>& model);

  absl::StatusOr<bool> Step(const Bridge::Share& own);
  absl::Status Join(bool wants_rows = false);

  Table TableOf(size_t embedding) const;
  const std::shared_ptr<Bridge>& bridge() const { return bridge_; }
  // In lockstep: whether a step's vote was to stop, and when the last step ended.
  bool voted_to_stop() const { return voted_to_stop_; }
  std::optional<Deadline> last_vote() const { return last_vote_; }

 private:
  DistributedModel(WorkerState& state, std::shared_ptr<Bridge> bridge)
      : state_(state), bridge_(std::move(bridge)) {}

  absl::StatusOr<StepTotals> TakeStep(Bridge::Share own);
  // Takes empty steps up to the highest of any trainer, outside lockstep.
  absl::Status CatchUp();

  WorkerState& state_;
  const std::shared_ptr<Bridge> bridge_;
  bool voted_to_stop_ = false;
  std::optional<Deadline> last_vote_;
};

}  // namespace shardline::internal
