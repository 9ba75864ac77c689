// Trains any torch::nn::Module as part of a job, in a loop of your own. See docs/api.md.
//
//   ASSIGN_OR_RETURN(auto optimizer, DistributedOptimizer::Create(*worker, network, options));
//   for (const Batch& batch : batches) {
//     Loss(network, batch).backward();
//     RETURN_IF_ERROR(optimizer.Step().status());
//   }
//   RETURN_IF_ERROR(optimizer.Join());
//   RETURN_IF_ERROR(worker->Save("checkpoints").status());
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "shardline/mode.h"
#include "shardline/worker.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace shardline {

namespace internal {
class SharedModel;
}  // namespace internal

// All trainers give the same. The flags of these names in `shardline train` say more.
struct DistributeOptions {
  // By default async, or allreduce for several trainers that have no pservers.
  std::optional<Mode> mode;
  UpdateRule rule;
  // If the embeddings do not follow `rule`.
  std::optional<UpdateRule> embedding_rule;
  // Of the embeddings' first values.
  uint64_t seed = 0;
  Retention retention;
  // Scale a step's gradient down to this L2 norm. 0 never does.
  double clip_norm = 0;
  // In stale mode, the most steps by which a trainer may lead the slowest.
  int64_t staleness = 4;
  // In geo mode, the local steps between exchanges.
  int64_t geo_steps = 10;
  // Of the embeddings. Dense weights always travel as float32.
  Wire wire = Wire::kFloat32;
};

// A handle, which works until the worker closes. Use it from the worker's thread.
class DistributedOptimizer {
 public:
  // Every trainer calls this once, with the network on its device. All then have trainer 0's
  // weights, which from here on only the optimizer may change. Parameters must be float32. Buffers
  // of finite float32 values, such as batch norm's statistics, are averaged and saved too.
  static absl::StatusOr<DistributedOptimizer> Create(Worker& worker, torch::nn::Module& network,
                                                     const DistributeOptions& options);

  // Applies and clears the gradients, and leaves the next step's weights in the network. In
  // lockstep the update is the mean of the trainers' gradients by their `weight`, such as the batch
  // size. Returns false if it skipped the update, because a gradient was not finite.
  absl::StatusOr<bool> Step(double weight = 1);

  // Clears the gradients, with those of the embeddings, which Module::zero_grad does not know of.
  absl::Status ZeroGrad();

  // Every trainer calls this when it has run out of data, and takes empty steps until all have.
  // They then have the same weights and the same step, and may evaluate, save or train on.
  absl::Status Join();

 private:
  std::weak_ptr<internal::SharedModel> model_;
};

}  // namespace shardline
