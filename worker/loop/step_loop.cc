#include "worker/loop/step_loop.h"

#include <utility>

#include "cluster/stop_signal.h"
#include "common/log.h"
#include "common/random.h"
#include "worker/loop/phases.h"

namespace shardline {
namespace {

// One bad batch is bad luck. This many in a row mean that the weights have diverged.
constexpr int kMaxSkippedInARow = 10;

}  // namespace

StepLoop::StepLoop(Model& model, ModelRunner& runner, Job& job, MetricsLog& log,
                   const TrainOptions& options, const Plan& plan)
    : runner_(runner),
      bridge_(runner.bridge()),
      job_(job),
      log_(log),
      lockstep_(IsLockstep(bridge_.mode())),
      overlap_dense_(options.overlap_dense),
      overlap_after_(options.overlap_after),
      steps_per_metric_(options.steps_per_metric),
      loader_(
          model,
          {.begin = bridge_.step(),
           .end = plan.total_steps,
           .batch_size = int64_t{options.OwnBatchSize(job.cluster())} * options.batches_per_pass,
           .threads = options.loader_threads},
          [order = plan.order, key = Key(options.seed, job.client().rank())](int64_t step) {
            return BatchLoader::Request{order.SamplesAt(step), Key(key, step)};
          }),
      progress_(bridge_.step(), plan.total_steps, plan.order.steps_per_epoch(),
                options.steps_per_log),
      meter_(job, plan.rule),
      skipped_steps_(plan.skipped_steps) {}

absl::Status StepLoop::Step(bool more) {
  meter_.BeginStep();
  if (lockstep_) job_.client().BeginPhase(PhaseOfStep(bridge_.step() + 1));
  ASSIGN_OR_RETURN(const bool may_go_on, bridge_.AwaitTurn());
  stopping_ = !may_go_on;
  if (stopping_) return absl::OkStatus();

  using enum Bridge::Dense;
  ModelRunner::PendingInputs inputs = std::move(fetched_early_);
  std::unique_ptr<Bridge::Fetch> dense;
  if (inputs == nullptr) {
    ASSIGN_OR_RETURN(inputs, RequestNext(kChanging));
  } else if (!overlap_dense_) {
    dense = bridge_.StartFetch(kChanging, {}, /*training=*/true);
  }
  const bool overlaps = (overlap_dense_ || !runner_.layout().embeddings.empty()) &&
                        overlap_after_ >= 0 && bridge_.step() >= overlap_after_;
  if (more && overlaps && bridge_.MayFetchEarly()) {
    ASSIGN_OR_RETURN(fetched_early_, RequestNext(overlap_dense_ ? kChanging : kNone));
  }
  if (dense != nullptr) RETURN_IF_ERROR(bridge_.Finish(*dense));
  ASSIGN_OR_RETURN(const bool stop, AskedToStop());
  ASSIGN_OR_RETURN(const StepTotals totals, runner_.Train(*inputs, stop));
  stopping_ = totals.stop;
  meter_.EndStep(totals);
  return Record(totals);
}

absl::StatusOr<ModelRunner::PendingInputs> StepLoop::RequestNext(Bridge::Dense dense) {
  StepBatches step;
  {
    const auto waiting = meter_.data().Run();
    ASSIGN_OR_RETURN(step, loader_.Next());
  }
  return runner_.Request(std::move(step), dense, /*training=*/true);
}

absl::StatusOr<bool> StepLoop::AskedToStop() {
  if (!StopSignalled()) return job_.client().StopRequested();
  // In lockstep, the step's vote tells the others.
  if (!lockstep_) RETURN_IF_ERROR(job_.client().RequestStop());
  return true;
}

absl::Status StepLoop::Record(const StepTotals& totals) {
  const int64_t step = bridge_.step();
  if (!totals.finite) {
    ++skipped_steps_;
    if (++skipped_in_a_row_ == kMaxSkippedInARow) {
      return Failure("the gradients of ", skipped_in_a_row_, " steps in a row, up to step ", step,
                     ", were not finite; try a lower --lr");
    }
    LogWarning("skipped step ", step, ", whose gradients are not finite");
  }
  const bool learned = totals.finite && totals.weight > 0;
  if (learned) skipped_in_a_row_ = 0;
  progress_.Record(step, learned ? totals.samples : 0,
                   learned ? totals.loss_sum / totals.weight : 0);
  if (step % steps_per_metric_ == 0) FlushMetrics();
  return absl::OkStatus();
}

void StepLoop::FlushMetrics() {
  if (meter_.empty()) return;
  Metrics metrics = meter_.Take(bridge_.step());
  metrics["skipped_steps"] = static_cast<double>(skipped_steps_);
  log_.Write("train", bridge_.step(), metrics);
}

}  // namespace shardline
