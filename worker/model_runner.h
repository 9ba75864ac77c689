#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/batch_loader.h"
#include "worker/client/client.h"
#include "worker/model.h"

namespace shardline {

// Runs a model whose weights are on the shards: pulls them before each batch, and pushes their
// gradients after it. This is where LibTorch's exceptions become errors.
class ModelRunner {
 public:
  struct Settings {
    Optimizer optimizer;
    WeightDecay weight_decay;
    Schedule schedule;
    uint64_t seed = 0;
  };

  struct StepResult {
    double loss = 0;
    // A gradient was not finite, so the step changed nothing.
    bool skipped = false;
  };

  // Opens a table for each parameter and each embedding. Both arguments must outlive the runner.
  static absl::StatusOr<std::unique_ptr<ModelRunner>> Create(Model& model, Client& client,
                                                             const Settings& settings);
  ~ModelRunner();

  // Takes a step on each batch. Once the client has taken `overlap_after` steps, unless that is
  // negative, a step's weights are pulled while the step before computes, and so lack its update.
  absl::Status Train(BatchLoader& loader, int64_t overlap_after,
                     absl::FunctionRef<absl::Status(const StepResult&)> after_step);

  // The sum of Model::Tally over the batches. Empty if there are none.
  absl::StatusOr<std::vector<double>> Tally(BatchLoader& loader);

 private:
  struct Parameter;
  struct Inputs;

  ModelRunner(Model& model, Client& client);

  // Starts to pull what the next batch needs. Null after the last batch.
  absl::StatusOr<std::unique_ptr<Inputs>> Request(BatchLoader& loader, bool with_dense);
  absl::Status Receive(Inputs& inputs);
  absl::StatusOr<StepResult> Step(Inputs& inputs);

  Model& model_;
  Client& client_;
  std::vector<Parameter> parameters_;
  std::vector<Model::Embedding> embeddings_;
  std::vector<Table> embedding_tables_;
};

// Adds `counts` to `totals`. An empty list stands for zeros.
void AddTally(std::span<const double> counts, std::vector<double>& totals);

}  // namespace shardline
