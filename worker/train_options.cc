#include "worker/train_options.h"

#include "common/status.h"

namespace shardline {

void TrainOptions::AddSharedTo(Options& options) {
  options.Add("seed", &seed, "Fixes the first weights, the split, shuffling and sampling.").Saved();
  options.Add("batch_size", &batch_size, "Samples in a batch, for each trainer.").Range(1).Saved();
  options
      .Add("num_sample_workers", &loader_threads, "Threads that load batches ahead of their use.")
      .Range(0, 256);
  options.Add("device", &device, "Where to compute. This build has only the CPU.")
      .OneOf({"auto", "cpu", "cuda"});
}

void TrainOptions::AddTrainingTo(Options& options) {
  options.Add("mode", &mode, "How trainers share weights: each push is applied on arrival.")
      .OneOf({"async"});
  options.Add("epochs", &epochs, "Passes over the training set.").Alias("num_epoch").Range(0);
  options.Add("steps", &steps, "Stop each trainer after this many steps. 0 goes by --epochs.")
      .Range(0);
  options.Add("CPU_NUM", &batches_per_step, "Batches that a trainer joins into one step.")
      .Range(1)
      .Saved();
  options
      .Add("overlap_after", &overlap_after,
           "After this many steps, pull weights while the step before computes. -1 never does.")
      .Range(-1);
  options.Add("optimizer", &optimizer, "For dense weights and embeddings alike.")
      .OneOf({"adam", "adagrad", "momentum", "sgd"})
      .Saved();
  options.Add("lr", &lr, "The learning rate.").Range(0).Saved();
  options.Add("weight_decay", &weight_decay, "L2 penalty, added to the gradient.").Range(0).Saved();
  options.Add("lr_decay", &lr_decay, "How the rate falls to 0 over the run.")
      .OneOf({"none", "linear", "cosine"})
      .Saved();
  options.Add("warmup_steps", &warmup_steps, "Steps over which the rate first rises.")
      .Range(0)
      .Saved();
  options.Add("output", &output, "The folder for checkpoints, shared by all processes.")
      .Alias("save_path");
  options
      .Add("steps_per_save", &steps_per_save, "Steps between checkpoints. 0 saves only the last.")
      .Range(0);
  options.Add("resume", &resume, "Continue from this checkpoint; 'auto' takes --output's, if any.");
  options.Add("warm_start_from_dir", &warm_start,
              "Start a new run from this checkpoint's weights.");
  options.Add("log_per_step", &steps_per_log, "Steps between log lines. 0 goes by epoch and time.")
      .Range(0);
}

Optimizer TrainOptions::MakeOptimizer() const {
  if (optimizer == "sgd") return Sgd{.lr = lr};
  if (optimizer == "momentum") return Momentum{.lr = lr};
  if (optimizer == "adagrad") return Adagrad{.lr = lr};
  return LazyAdam{.lr = lr};
}

absl::StatusOr<Schedule> TrainOptions::MakeSchedule(int64_t total_steps) const {
  if (lr_decay == "none") return Schedule{.warmup_steps = warmup_steps};
  if (total_steps <= warmup_steps) {
    return BadInput("--lr_decay needs more steps than the ", warmup_steps,
                    " of --warmup_steps, but the run has ", total_steps);
  }
  if (lr_decay == "cosine") return Schedule{warmup_steps, Schedule::Cosine{total_steps}};
  return Schedule{warmup_steps, Schedule::Polynomial{total_steps}};
}

}  // namespace shardline
