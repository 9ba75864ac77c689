#include "worker/loop/training.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_split.h"
#include "checkpoint/saved_rows.h"
#include "cluster/stop_signal.h"
#include "common/log.h"
#include "common/random.h"
#include "worker/loop/device.h"
#include "worker/loop/evaluation.h"
#include "worker/loop/phases.h"
#include "worker/loop/reports/profiler.h"
#include "worker/loop/run_start.h"
#include "worker/loop/saver.h"
#include "worker/loop/step_loop.h"
#include "worker/sync/agreement.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> SampleCounts(const Model& model) {
  std::vector<std::string> facts;
  for (Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    facts.push_back(absl::StrCat(model.SampleCount(split), " ", SplitName(split), " samples"));
  }
  return facts;
}

// All trainers cut a split into batches of trainer 0's size.
Evaluator MakeEvaluator(Model& model, ModelRunner& runner, Client& client,
                        const std::vector<int64_t>& batch_sizes, const TrainOptions& options) {
  return {model,
          runner,
          client,
          batch_sizes[0],
          static_cast<uint64_t>(options.seed),
          options.loader_threads};
}

// A run is a series of stretches of steps. After each, all trainers pause to validate or to end.
class TrainingRun {
 public:
  TrainingRun(Model& model, Job& job, const TrainOptions& options,
              const RunRecord::Settings& settings)
      : model_(model),
        job_(job),
        client_(job.client()),
        options_(options),
        data_(absl::StrCat(
            absl::Hex(Key(model.DataFingerprint(), model.SampleCount(Split::kTrain))))),
        settings_(
            RunRecord::Identify(settings, data_, options.warm_start, options.OtherSettings())) {}

  absl::StatusOr<TrainResult> Run() {
    ASSIGN_OR_RETURN(const StepLoop::Plan plan, Prepare());
    const fs::path metrics = options_.metrics_dir.empty() ? fs::path(options_.output) / "metrics"
                                                          : fs::path(options_.metrics_dir);
    ASSIGN_OR_RETURN(log_, MetricsLog::Open(metrics, client_.rank(), step()));
    loop_.emplace(model_, *runner_, job_, log_, options_, plan);
    CatchStopSignal();
    const int64_t stretch = options_.validate_every * plan.order.steps_per_epoch();
    int64_t end = stretch > 0 ? FirstPause(stretch) : plan.total_steps;
    for (bool last = false; !last; end += stretch) {
      end = std::min(end, plan.total_steps);
      RETURN_IF_ERROR(TakeSteps(end, plan.total_steps));
      RETURN_IF_ERROR(Pause(end));
      last = result_.stopped || end == plan.total_steps;
      ASSIGN_OR_RETURN(const bool best, stretch > 0 && !result_.stopped ? Validate() : false);
      RETURN_IF_ERROR(SaveInPause(best, last));
    }
    result_.steps = step();
    ASSIGN_OR_RETURN(result_.lost_pushes, client_.LostPushes());
    if (result_.lost_pushes > 0) {
      LogWarning("restarted pservers lost their parts of ", result_.lost_pushes,
                 " pushes; --durability log loses none");
    }
    result_.skipped_steps = loop_->skipped_steps();
    result_.loss = loop_->recent_loss();
    if (result_.stopped) {
      LogInfo("stopped on request after step ", step(), "; --resume ", result_.checkpoint,
              " goes on");
    } else {
      // The last pause has validated these weights, if any has.
      ASSIGN_OR_RETURN(result_.metrics,
                       stretch > 0 ? evaluator().Measure({Split::kTest})
                                   : evaluator().Measure({Split::kValidation, Split::kTest}));
      result_.metrics.merge(validated_);
      log_.Write("eval", step(), result_.metrics);
    }
    return result_;
  }

 private:
  int64_t step() const { return runner_->bridge().step(); }

  Evaluator evaluator() const {
    Evaluator made = MakeEvaluator(model_, *runner_, client_, batch_sizes_, options_);
    made.test_is_training_data = options_.tests_on_training_data;
    return made;
  }

  absl::Status Agree() {
    std::vector<std::string> facts = SampleCounts(model_);
    std::ranges::move(options_.SharedFacts(), std::back_inserter(facts));
    ASSIGN_OR_RETURN(batch_sizes_, CheckAgreement(client_, runner_->layout(), std::move(facts),
                                                  options_.OwnBatchSize(job_.cluster()), data_));
    return absl::OkStatus();
  }

  // The schedule needs the length of the run before the checkpoint can be loaded.
  absl::StatusOr<BatchShares> ExpectedShares() const {
    if (options_.resume.empty()) return BatchShares::New(batch_sizes_);
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(options_.resume));
    return BatchShares::Resume(checkpoint, batch_sizes_);
  }

  BatchOrder OrderFor(const BatchShares& shares) const {
    return shares.Order(model_.SampleCount(Split::kTrain), options_.batches_per_step(),
                        client_.rank(), options_.seed, {options_.shuffle, options_.drop_last});
  }

  absl::StatusOr<StepLoop::Plan> Prepare() {
    if (model_.SampleCount(Split::kTrain) == 0) return BadInput("the training split is empty");
    if (options_.validate_every > 0 && model_.SampleCount(Split::kValidation) == 0) {
      return BadInput("--validate_every needs a validation split, and the data has none");
    }
    RETURN_IF_ERROR(PlaceModel(model_, options_.device, job_.cluster()));
    ASSIGN_OR_RETURN(runner_, ModelRunner::Create(model_, job_, options_.bf16));
    RETURN_IF_ERROR(Agree());

    ASSIGN_OR_RETURN(const BatchShares expected, ExpectedShares());
    const int64_t by_epochs = options_.epochs * OrderFor(expected).steps_per_epoch();
    const int64_t total = options_.steps > 0 ? std::min(options_.steps, by_epochs) : by_epochs;
    ASSIGN_OR_RETURN(const DistributeOptions updates, options_.MakeUpdates(total));
    RETURN_IF_ERROR(runner_->Distribute(updates));
    saver_.emplace(runner_->bridge(), options_, settings_, record_);
    if (client_.rank() == 0)
      RETURN_IF_ERROR(saver_->Claim(client_.restarted() || job_.cluster().restarts > 0));

    ASSIGN_OR_RETURN(const RunStart start,
                     StartRun(job_, runner_->bridge(), options_, settings_, batch_sizes_));
    record_ = start.record;
    first_step_ = start.first_step;
    // Outside lockstep each trainer skips by itself, and a checkpoint has only trainer 0's count.
    const bool counted = client_.rank() == 0 || IsLockstep(runner_->bridge().mode());
    return StepLoop::Plan{OrderFor(record_.batch), total, updates.rule,
                          counted ? record_.skipped_steps : 0};
  }

  // The same for all trainers, whatever their steps. One that rejoins goes to the pause that it was
  // in or on its way to.
  int64_t FirstPause(int64_t stretch) const {
    const int64_t passed = client_.rejoined() ? std::max(first_step_, step() - 1) : first_step_;
    return (passed / stretch + 1) * stretch;
  }

  bool SaveIsDue() const {
    return options_.steps_per_save > 0 && step() % options_.steps_per_save == 0;
  }

  absl::Status TakeSteps(int64_t end, int64_t total) {
    while (step() < end && !loop_->stopping()) {
      if (step() >= total - options_.profile_steps) {
        RETURN_IF_ERROR(profiler_.Start(DeviceOf(model_.network())));
      }
      RETURN_IF_ERROR(loop_->Step(/*more=*/step() + 1 < end));
      record_.skipped_steps = loop_->skipped_steps();
      const bool save = client_.rank() == 0 && SaveIsDue() && step() < end && !loop_->stopping();
      RETURN_IF_ERROR(save ? saver_->Start() : saver_->Complete(/*wait=*/false));
    }
    if (end == total || loop_->stopping()) profiler_.Finish(log_.folder() / "trace.json");
    loop_->FlushMetrics();
    return saver_->Complete(/*wait=*/true);
  }

  // Waits until the weights have every trainer's steps. If any is stopping, all are.
  absl::Status Pause(int64_t end) {
    client_.BeginPhase(PhaseOfPauseAfter(end));
    RETURN_IF_ERROR(runner_->bridge().Flush());
    const bool stop = loop_->stopping() || StopSignalled();
    ASSIGN_OR_RETURN(const auto all, client_.AllGather("a pause in training", stop ? "stop" : ""));
    result_.stopped = std::ranges::count(all, "stop") > 0;
    return absl::OkStatus();
  }

  // Returns whether these are the best weights so far.
  absl::StatusOr<bool> Validate() {
    ASSIGN_OR_RETURN(validated_, evaluator().Measure({Split::kValidation}));
    log_.Write("eval", step(), validated_);
    const auto score =
        validated_.find(absl::StrCat(SplitName(Split::kValidation), "_", model_.main_metric()));
    if (score == validated_.end())
      return Failure("the validation split gives no ", model_.main_metric(),
                     "; has it any labels?");
    const bool best = score->second > record_.best.value_or(-HUGE_VAL);
    if (best) record_.best = score->second;
    return best;
  }

  // The others wait, so that what is saved is what was validated.
  absl::Status SaveInPause(bool best, bool last) {
    std::string news;
    if (client_.rank() == 0 && (best || last || SaveIsDue())) {
      ASSIGN_OR_RETURN(result_.checkpoint, saver_->Save(best, last));
    }
    if (client_.rank() == 0 && last) {
      ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(result_.checkpoint));
      ASSIGN_OR_RETURN(const std::string digest, WeightsSha256(checkpoint));
      news = absl::StrCat(digest, " ", result_.checkpoint);
    }
    ASSIGN_OR_RETURN(const auto all, client_.AllGather("a checkpoint", news));
    std::tie(result_.weights_sha256, result_.checkpoint) =
        std::pair<std::string, std::string>(absl::StrSplit(all[0], absl::MaxSplits(' ', 1)));
    return absl::OkStatus();
  }

  Model& model_;
  Job& job_;
  Client& client_;
  const TrainOptions& options_;
  const std::string data_;
  const RunRecord::Settings settings_;
  std::unique_ptr<ModelRunner> runner_;
  std::vector<int64_t> batch_sizes_;
  RunRecord record_;
  int64_t first_step_ = 0;
  std::optional<Saver> saver_;
  MetricsLog log_;
  std::optional<StepLoop> loop_;
  Profiler profiler_;
  Metrics validated_;
  TrainResult result_;
};

}  // namespace

absl::StatusOr<TrainResult> Train(Model& model, Job& job, const TrainOptions& options,
                                  const std::map<std::string, std::string>& settings) {
  RETURN_IF_ERROR(job.Join());
  if (!job.cluster().alone()) LogInfo("training in ", options.mode, " mode");
  return TrainingRun(model, job, options, settings).Run();
}

absl::StatusOr<Metrics> Evaluate(Model& model, Job& job, const TrainOptions& options,
                                 const fs::path& checkpoint, const fs::path& predictions) {
  RETURN_IF_ERROR(job.Join());
  RETURN_IF_ERROR(PlaceModel(model, options.device, job.cluster()));
  ASSIGN_OR_RETURN(const auto runner, ModelRunner::Create(model, job, options.bf16));
  ASSIGN_OR_RETURN(const std::vector<int64_t> batch_sizes,
                   CheckAgreement(job.client(), runner->layout(), SampleCounts(model),
                                  options.OwnBatchSize(job.cluster())));
  RETURN_IF_ERROR(runner->Distribute({}));
  RETURN_IF_ERROR(runner->bridge().Restore(checkpoint, Restoring::kWeightsOnly).status());
  Evaluator evaluator = MakeEvaluator(model, *runner, job.client(), batch_sizes, options);
  evaluator.predictions = predictions;
  ASSIGN_OR_RETURN(Metrics metrics, evaluator.Measure({Split::kValidation, Split::kTest}));
  if (!predictions.empty() && job.client().rank() == 0) {
    RETURN_IF_ERROR(model.JoinPredictions(predictions));
  }
  return metrics;
}

}  // namespace shardline
