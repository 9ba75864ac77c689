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
#include "shardline/distribute_options.h"
#include "shardline/worker.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace shardline {

namespace internal {
class DistributedModel;
}  // namespace internal

// A handle, which is cheap to copy. Use it from the worker's thread. Its calls never throw, and
// fail with InvalidArgument once the worker has closed.
//
// The network's own tensors are the weights. In allreduce, hybrid and geo mode, and in a process
// that trains alone, they and the optimizer's state never leave their device, and a step starts
// from any change that the program has made to them. Trainers in lockstep must all make the same
// change. In the other modes the pservers have the weights, so a change to a parameter fails the
// next call.
class DistributedOptimizer {
 public:
  // Every trainer calls this once, with the network on its device. All then have trainer 0's
  // weights. Parameters must be float32, unless they are frozen. Buffers of finite float32 values,
  // such as batch norm's statistics, are averaged over the trainers, and a checkpoint has every
  // buffer. The worker keeps the tensors alive. Only in a network that a shared_ptr owns does it
  // notice when a tensor or a module is replaced.
  static absl::StatusOr<DistributedOptimizer> Create(Worker& worker, torch::nn::Module& network,
                                                     const DistributeOptions& options);

  // Applies and clears the gradients, and leaves the next step's weights in the network. In
  // lockstep it waits for the other trainers, and the update is the mean of their gradients by
  // their `weight`, such as the batch size. Returns false if it skipped the update, because a
  // gradient was not finite.
  // Trainers that have run a synchronised BatchNorm must give the same weight.
  absl::StatusOr<bool> Step(double weight = 1);

  // Clears the gradients, with those of the embeddings, which Module::zero_grad does not know of.
  absl::Status ZeroGrad();

  // Every trainer calls this when it has run out of data, and takes empty steps until all have.
  // They then have the same weights and the same step, and may evaluate, save or train on.
  absl::Status Join();

 private:
  std::weak_ptr<internal::DistributedModel> model_;
};

}  // namespace shardline
