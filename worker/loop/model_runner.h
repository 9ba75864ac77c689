#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/torch/model.h"
#include "worker/loop/batch_loader.h"
#include "worker/strategies/strategy.h"

namespace shardline {

// Runs a model's passes on weights that a strategy supplies, and hands it the gradients. This is
// where tensors become plain floats, and LibTorch's exceptions errors.
class ModelRunner {
 public:
  // A step's batches, and the tensors that their weights arrive in.
  struct Inputs;
  struct DeleteInputs {
    void operator()(Inputs* inputs) const;
  };
  using PendingInputs = std::unique_ptr<Inputs, DeleteInputs>;

  enum class Purpose {
    kTraining,
    // Only the embedding rows for now. RequestDense adds the rest.
    kLaterTraining,
    kEvaluation,
    // With the dense weights of the batch before.
    kMoreEvaluation,
  };

  // `model` and `job` must outlive the runner, which computes where the network is.
  static absl::StatusOr<std::unique_ptr<ModelRunner>> Create(Model& model, Job& job, bool bf16);
  ~ModelRunner();

  const WeightLayout& layout() const { return layout_; }

  // Makes the strategy, with the model's present weights as the first. Comes before all that
  // follow.
  absl::Status Distribute(StrategyOptions options, bool sync_batch_norm);
  Strategy& strategy() { return *strategy_; }

  // Starts to fetch the weights that `step` needs.
  PendingInputs Request(StepBatches step, Purpose purpose);
  void RequestDense(Inputs& inputs);

  // Runs forward and backward on each batch, and has the strategy take the step.
  absl::StatusOr<StepTotals> Train(Inputs& inputs, bool stop);
  // Adds Model::Tally of each batch to `totals`, or given a folder, Model::Predict.
  absl::Status Tally(Inputs& inputs, const std::filesystem::path& predictions,
                     std::vector<double>& totals);

 private:
  struct Weight;

  ModelRunner(Model& model, Job& job, bool bf16);

  absl::Status Receive(Inputs& inputs);
  StepTotals RunPasses(Inputs& inputs);
  void OfferGradientsEarly();

  Model& model_;
  Job& job_;
  const c10::Device device_;
  const bool bf16_;
  WeightLayout layout_;
  // In the order of `layout_.dense`.
  std::vector<Weight> weights_;
  std::unique_ptr<Strategy> strategy_;
  bool in_last_pass_ = false;
};

// Adds `counts` to `totals`. An empty list stands for zeros.
void AddTally(std::span<const double> counts, std::vector<double>& totals);

}  // namespace shardline
