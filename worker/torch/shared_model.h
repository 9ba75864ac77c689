#pragma once

#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "shardline/torch/distributed_optimizer.h"
#include "worker/torch/dense_weights.h"
#include "worker/torch/embedding_rows.h"
#include "worker/worker_state.h"

namespace shardline::internal {

// A network whose weights a job shares, behind C++'s and Python's optimizers and embeddings alike.
// Their headers explain its functions, none of which throws.
class SharedModel final : public Distributed {
 public:
  struct Parts {
    NamedTensors parameters;
    NamedTensors buffers;
    // A name may repeat.
    std::vector<Model::Embedding> embeddings;
  };

  // The worker owns the result.
  static absl::StatusOr<std::weak_ptr<SharedModel>> Create(Worker& worker, const Parts& parts,
                                                           const DistributeOptions& options);
  // Fails if the worker is closed, or is another process's.
  static absl::StatusOr<std::shared_ptr<SharedModel>> Use(const std::weak_ptr<SharedModel>& model);

  absl::StatusOr<at::Tensor> Lookup(std::string_view table, const at::Tensor& ids);
  absl::Status Prefetch(std::string_view table, const at::Tensor& ids);

  absl::StatusOr<bool> Step(double weight);
  absl::Status ZeroGrad();
  absl::Status Join();

  int64_t step() const override { return strategy_->step(); }
  absl::Status Flush() override { return strategy_->Settle(); }
  absl::StatusOr<std::filesystem::path> Save(const std::filesystem::path& folder,
                                             SaveOptions options) override;
  absl::Status Restore(const std::filesystem::path& path, Restoring what) override;
  bool voted_to_stop() const override { return voted_to_stop_; }
  std::optional<Deadline> last_vote() const override { return last_vote_; }

 private:
  SharedModel(WorkerState& state, Mode mode, DenseWeights dense);

  absl::StatusOr<EmbeddingRows*> Find(std::string_view table);
  absl::StatusOr<StepTotals> TakeStep(StepTotals own);
  // Takes empty steps up to the highest of any trainer, outside lockstep.
  absl::Status CatchUp();
  // Brings the network up to date. `after_step` leaves out what a step does not need.
  absl::Status Fetch(bool after_step);

  WorkerState& state_;
  Client& client_;
  const Mode mode_;
  DenseWeights dense_;
  std::unique_ptr<Strategy> strategy_;
  std::list<EmbeddingRows> embeddings_;
  bool voted_to_stop_ = false;
  std::optional<Deadline> last_vote_;
};

}  // namespace shardline::internal
