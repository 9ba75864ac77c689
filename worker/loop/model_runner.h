#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/torch/model.h"
#include "worker/loop/batch_loader.h"
#include "worker/sync/bridge.h"

namespace shardline {

// Runs a model's passes, on weights that the bridge keeps up to date. Its functions never throw.
class ModelRunner {
 public:
  // A step's batches, and the tensors that their weights arrive in.
  struct Inputs;
  struct DeleteInputs {
    void operator()(Inputs* inputs) const;
  };
  using PendingInputs = std::unique_ptr<Inputs, DeleteInputs>;

  // `model` and `job` must outlive the runner, which computes where the network is.
  static absl::StatusOr<std::unique_ptr<ModelRunner>> Create(Model& model, Job& job, bool bf16);

  const WeightLayout& layout() const { return layout_; }
  // Makes the bridge, with the model's present weights as the first. Comes before all that follow.
  absl::Status Distribute(const DistributeOptions& options);
  Bridge& bridge() { return *bridge_; }

  // Starts to fetch the rows that `step` needs, and the `dense` weights.
  PendingInputs Request(StepBatches step, Bridge::Dense dense, bool training);
  // Runs forward and backward on each batch, and takes the step.
  absl::StatusOr<StepTotals> Train(Inputs& inputs, bool stop);
  // Adds Model::Tally of each batch to `totals`, or given a folder, Model::Predict.
  absl::Status Tally(Inputs& inputs, const std::filesystem::path& predictions,
                     std::vector<double>& totals);

 private:
  ModelRunner(Model& model, Job& job, bool bf16, std::unique_ptr<ModelView> view);

  absl::Status Receive(Inputs& inputs);

  Model& model_;
  Job& job_;
  const c10::Device device_;
  const bool bf16_;
  const WeightLayout& layout_;
  // Until the bridge takes it.
  std::unique_ptr<ModelView> view_;
  std::shared_ptr<Bridge> bridge_;
};

// Adds `counts` to `totals`. An empty list stands for zeros.
void AddTally(std::span<const double> counts, std::vector<double>& totals);

}  // namespace shardline
