#include "worker/loop/train_options.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "rpc/wire.h"
#include "worker/sync/mode.h"

namespace shardline {
namespace {

constexpr double kMaxSteps = 1e15;

Mode ModeNamed(std::string_view name) {
  return static_cast<Mode>(std::ranges::find(kModeNames, name) - kModeNames.begin());
}

Optimizer MakeOptimizer(const TrainOptions& options) {
  if (options.optimizer == "sgd") return Sgd{.lr = options.lr};
  if (options.optimizer == "momentum") return Momentum{options.lr, options.momentum};
  if (options.optimizer == "adagrad") return Adagrad{.lr = options.lr};
  return LazyAdam{.lr = options.lr};
}

absl::Status SetSchedule(const TrainOptions& options, int64_t total_steps, Schedule& schedule) {
  schedule.warmup_steps = options.warmup_steps;
  schedule.warmup_start = options.warmup_ratio;
  if (options.lr_decay_steps > 0) {
    total_steps = std::max(total_steps, options.warmup_steps + options.lr_decay_steps);
  }
  if (options.lr_decay == "piecewise") {
    auto& pieces = schedule.decay.emplace<Schedule::Piecewise>();
    for (int boundary : options.lr_boundaries) {
      pieces.boundaries.push_back(boundary);
      pieces.factors.push_back(std::pow(options.lr_factor, pieces.boundaries.size()));
    }
  } else if (options.lr_decay == "none") {
    return absl::OkStatus();
  } else if (total_steps <= options.warmup_steps) {
    return BadInput("--lr_decay needs more steps than the ", options.warmup_steps,
                    " of --warmup_steps, but the run has ", total_steps);
  } else if (options.lr_decay == "cosine") {
    schedule.decay = Schedule::Cosine{total_steps};
  } else {
    const double power = options.lr_decay == "linear" ? 1 : options.lr_power;
    schedule.decay = Schedule::Polynomial{.total_steps = total_steps, .power = power};
  }
  return absl::OkStatus();
}

void AddModeFlags(TrainOptions& to, Options& options) {
  std::vector<std::string> modes(kModeNames.begin(), kModeNames.end());
  modes.emplace_back("auto");
  options
      .Add("mode", &to.mode,
           "How trainers share weights. auto is async with pservers, and allreduce without.")
      .OneOf(modes)
      .Saved();
  options
      .Add("overlap_after", &to.overlap_after,
           "async, stale: after this many steps, pull embedding rows while the step before "
           "computes. -1 never does.")
      .Range(-1);
  options.Add("overlap_dense", &to.overlap_dense,
              "Pull dense weights early too. Faster, but training is less stable.");
  options
      .Add("merge_steps", &to.updates.merge_steps,
           "async: queue the gradients of this many steps, and push their sum.")
      .Range(1);
  options
      .Add("staleness", &to.updates.staleness,
           "stale: the most steps by which a trainer may lead the slowest.")
      .Range(1);
  options.Add("geo_steps", &to.updates.geo_steps, "geo: local steps between exchanges.").Range(1);
  options
      .Add("bucket_mb", &to.updates.bucket_mb,
           "allreduce, hybrid: how much gradient is summed at a time.")
      .Range(0, 1 << 20);
  options.Add("wire", &to.wire, "The type in which embedding rows and their gradients travel.")
      .OneOf({kWireNames.begin(), kWireNames.end()})
      .Saved();
  options.Add("sync_batch_norm", &to.updates.sync_batch_norm,
              "sync, allreduce, hybrid: normalise by all trainers' batches together.");
}

void AddOptimizerFlags(TrainOptions& to, Options& options) {
  options.Add("optimizer", &to.optimizer, "For dense weights and embeddings alike.")
      .OneOf({"adam", "adagrad", "momentum", "sgd"})
      .Saved();
  options.Add("lr", &to.lr, "The learning rate.").Range(0).Saved();
  options.Add("momentum", &to.momentum, "Of --optimizer momentum.").Range(0, 0.9999).Saved();
  options.Add("weight_decay", &to.weight_decay, "L2 penalty, added to the gradient.")
      .Range(0)
      .Saved();
  options
      .Add("clip_norm", &to.updates.clip_norm,
           "Scale a step's gradient down to this L2 norm. 0 never does.")
      .Range(0)
      .Saved();
  options.Add("lr_decay", &to.lr_decay, "How the rate falls over the run.")
      .OneOf({"none", "piecewise", "linear", "polynomial", "cosine"})
      .Saved();
  options.Add("warmup_steps", &to.warmup_steps, "Steps over which the rate first rises.")
      .Range(0, kMaxSteps)
      .Saved();
  options
      .Add("warmup_ratio", &to.warmup_ratio,
           "The share of the rate that the warm-up starts from. 0 is 1 / --warmup_steps.")
      .Range(0, 1)
      .Saved();
  options
      .Add("lr_decay_steps", &to.lr_decay_steps,
           "Spread the decay over this many steps after the warm-up, if the run has fewer.")
      .Range(0, kMaxSteps)
      .Saved();
  options.Add("lr_power", &to.lr_power, "polynomial: the power.").Range(0).Saved();
  options
      .Add("lr_boundaries", &to.lr_boundaries, "piecewise: the steps after which the rate drops.")
      .Range(0)
      .Saved();
  options.Add("lr_factor", &to.lr_factor, "piecewise: what each drop multiplies the rate by.")
      .Range(0)
      .Saved();
  options
      .Add("admit_after", &to.updates.retention.admit_after,
           "Store and train an embedding row only once this many updates have named its id.")
      .Range(0, 1e6)
      .Saved();
  options
      .Add("evict_after", &to.updates.retention.evict_after,
           "Forget an embedding row that this many updates have passed over. 0 never does.")
      .Range(0, 1e9)
      .Saved();
}

void AddOutputFlags(TrainOptions& to, Options& options) {
  options.Add("output", &to.output, "The folder for checkpoints, shared by all processes.")
      .Alias("save_path");
  options.Add("reuse_output", &to.reuse_output,
              "Take over `latest` and `best` in --output from a run with other settings or data.");
  options
      .Add("steps_per_save", &to.steps_per_save,
           "Steps between checkpoints. 0 saves only the last.")
      .Range(0);
  options
      .Add("keep_checkpoints", &to.keep_checkpoints,
           "How many of this run's newest to keep, beside the best. 0 keeps all.")
      .Range(0);
  options
      .Add("incremental_saves", &to.incremental_saves,
           "How many checkpoints after each full one have only the rows that changed.")
      .Range(0, 1000);
  options
      .Add("resume", &to.resume,
           "Continue from this checkpoint; 'auto' takes --output's last whole one, if any.")
      .Input();
  options.Add("resume_other_data", &to.resume_other_data,
              "Let --resume go on with other training data than the checkpoint's.");
  options
      .Add("warm_start_from_dir", &to.warm_start, "Start a new run from this checkpoint's weights.")
      .Input();
  options
      .Add("log_per_step", &to.steps_per_log, "Steps between log lines. 0 goes by epoch and time.")
      .Range(0);
  options.Add("metrics_dir", &to.metrics_dir,
              "The folder for JSON Lines and TensorBoard files. By default metrics/ in --output.");
  options
      .Add("steps_per_metric", &to.steps_per_metric, "Steps that each record of metrics averages.")
      .Range(1);
  options
      .Add("profile_steps", &to.profile_steps,
           "Run PyTorch's profiler over this many last steps, for trace.json beside the metrics.")
      .Range(0);
}

}  // namespace

void TrainOptions::AddSharedTo(Options& options) {
  options.Add("seed", &seed, "Fixes the first weights, the split, shuffling and sampling.").Saved();
  options
      .Add("batch_size", &batch_size,
           batch_is_total ? "Samples in a batch, over all trainers."
                          : "Samples in a batch, for each trainer.")
      .Range(1)
      .Saved();
  options
      .Add("num_sample_workers", &loader_threads, "Threads that load batches ahead of their use.")
      .Range(0, 256);
  options.Add("device", &device, "Where to compute. auto takes a GPU if there is one.")
      .OneOf({"auto", "cpu", "cuda"});
  options.Add("bf16", &bf16, "Multiply matrices in bfloat16. Weights stay float32.").Saved();
}

void TrainOptions::AddTrainingTo(Options& options) {
  AddModeFlags(*this, options);
  options.Add("epochs", &epochs, "Passes over the training set.").Alias("num_epoch").Range(0);
  options.Add("steps", &steps, "Stop each trainer after this many steps. 0 goes by --epochs.")
      .Range(0);
  options.Add("CPU_NUM", &batches_per_pass, "Batches that a trainer joins into a larger one.")
      .Range(1, 1 << 12)
      .Saved();
  options
      .Add("accumulate", &passes_per_step, "Batches that are run one after another for each step.")
      .Range(1, 1 << 12)
      .Saved();
  options
      .Add("validate_every", &validate_every,
           "Epochs between validations, which pick the best checkpoint. 0 has none.")
      .Range(0);
  options.Add("shuffle", &shuffle, "Take each epoch's samples in a new order.").Saved();
  options
      .Add("drop_last", &drop_last,
           "Leave out an epoch's last batch if it is short, and not the only one.")
      .Saved();
  AddOptimizerFlags(*this, options);
  AddOutputFlags(*this, options);
}

absl::Status TrainOptions::Resolve(const Cluster& cluster, const Options& options) {
  // A run may be resumed in a job of another shape.
  const bool outgrown = options.SourceOf("mode") == Source::kCheckpoint && mode != "auto" &&
                        !CheckMode(ModeNamed(mode), cluster, "--mode").ok();
  if (mode == "auto" || outgrown) mode = ModeName(DefaultMode(cluster));
  const Mode chosen = ModeNamed(mode);
  RETURN_IF_ERROR(CheckMode(chosen, cluster, "--mode"));
  // Asking for steps overrides a number of epochs that was not asked for in the same way.
  if (steps > 0 && options.SourceOf("steps") > options.SourceOf("epochs")) {
    epochs = std::numeric_limits<int>::max();
  }
  if (!IsLockstep(chosen) && updates.sync_batch_norm &&
      options.SourceOf("sync_batch_norm") != Source::kDefault) {
    return BadInput("--sync_batch_norm needs --mode sync, allreduce or hybrid, not ", mode);
  }
  updates.sync_batch_norm &= IsLockstep(chosen);
  if (batch_is_total && batch_size < cluster.trainers) {
    return BadInput("--batch_size ", batch_size, " is the total, and too small for ",
                    cluster.trainers, " trainers");
  }
  may_end_in_warmup_ = warmup_steps > 0 && options.SourceOf("warmup_steps") != Source::kFlag;
  if (updates.merge_steps > 1 && chosen != Mode::kAsync)
    return BadInput("--merge_steps needs --mode async, not ", mode);
  if (lr_decay == "piecewise" &&
      (lr_boundaries.empty() || !std::ranges::is_sorted(lr_boundaries))) {
    return BadInput("--lr_decay piecewise needs ascending --lr_boundaries");
  }
  if (lr_decay != "piecewise" && options.SourceOf("lr_boundaries") == Source::kFlag) {
    return BadInput("--lr_boundaries needs --lr_decay piecewise, not ", lr_decay);
  }
  return absl::OkStatus();
}

int TrainOptions::OwnBatchSize(const Cluster& cluster) const {
  if (!batch_is_total) return batch_size;
  return std::max(1,
                  batch_size / cluster.trainers + (cluster.index < batch_size % cluster.trainers));
}

absl::StatusOr<DistributeOptions> TrainOptions::MakeUpdates(int64_t total_steps) const {
  DistributeOptions made = updates;
  made.mode = ModeNamed(mode);
  made.rule = {MakeOptimizer(*this), {weight_decay}};
  made.seed = seed;
  made.wire = WireNamed(wire);
  if (may_end_in_warmup_) total_steps = std::max(total_steps, warmup_steps + 1);
  RETURN_IF_ERROR(SetSchedule(*this, total_steps, made.rule.schedule));
  return made;
}

std::map<std::string, std::string> TrainOptions::OtherSettings() const {
  return {{"epochs", absl::StrCat(epochs)},
          {"steps", absl::StrCat(steps)},
          {"validate_every", absl::StrCat(validate_every)},
          {"merge_steps", absl::StrCat(updates.merge_steps)},
          {"staleness", absl::StrCat(updates.staleness)},
          {"geo_steps", absl::StrCat(updates.geo_steps)},
          {"sync_batch_norm", updates.sync_batch_norm ? "true" : "false"}};
}

std::vector<std::string> TrainOptions::SharedFacts() const {
  std::vector<std::string> facts;
  const auto add = [&](std::string_view name, const absl::AlphaNum& value) {
    facts.push_back(absl::StrCat(name, " ", value));
  };
  add("mode", mode);
  add("seed", seed);
  add("epochs", epochs);
  add("steps", steps);
  add("CPU_NUM", batches_per_pass);
  add("accumulate", passes_per_step);
  add("validate_every", validate_every);
  add("shuffle", shuffle ? "true" : "false");
  add("drop_last", drop_last ? "true" : "false");
  add("bucket_mb", updates.bucket_mb);
  add("wire", wire);
  add("sync_batch_norm", updates.sync_batch_norm ? "true" : "false");
  // Replicas that were updated differently would drift apart without any sign.
  add("optimizer", optimizer);
  add("lr", lr);
  add("momentum", momentum);
  add("weight_decay", weight_decay);
  add("clip_norm", updates.clip_norm);
  add("lr_decay", lr_decay);
  add("warmup_steps", warmup_steps);
  add("warmup_ratio", warmup_ratio);
  add("lr_decay_steps", lr_decay_steps);
  add("lr_power", lr_power);
  add("lr_boundaries", absl::StrJoin(lr_boundaries, ","));
  add("lr_factor", lr_factor);
  add("admit_after", updates.retention.admit_after);
  add("evict_after", updates.retention.evict_after);
  return facts;
}

}  // namespace shardline
