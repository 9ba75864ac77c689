#include "worker/loop/reports/step_meter.h"

#include <utility>

#include "ops/optimizer/optimizer.h"
#include "worker/client/open_table.h"

namespace shardline {
namespace {

// What the tables work out for themselves.
double LearningRate(const UpdateRule& rule, int64_t step) {
  const proto::Optimizer optimizer =
      internal::Encode(rule.optimizer, rule.weight_decay, rule.schedule);
  return optimizer.lr() * ScheduleFactor(optimizer.schedule(), step - 1);
}

}  // namespace

void StepMeter::BeginStep() {
  began_ = Now();
  job_.network().Take();
}

void StepMeter::EndStep(const StepTotals& totals) {
  sums_.all += Since(began_);
  sums_.data += data_.Take();
  // A process that is alone waits only for its own optimizer.
  if (!job_.cluster().alone()) sums_.network += job_.network().Take();
  ++sums_.steps;
  sums_.samples += totals.samples;
  if (!totals.finite) return;
  sums_.weight += totals.weight;
  sums_.loss += totals.loss_sum;
}

Metrics StepMeter::Take(int64_t step) {
  const Sums sums = std::exchange(sums_, {});
  const auto per_step = [&](absl::Duration time) {
    return absl::ToDoubleSeconds(time) / sums.steps;
  };
  Metrics metrics = {{"lr", LearningRate(rule_, step)},
                     {"samples_per_second", sums.samples / absl::ToDoubleSeconds(sums.all)},
                     {"data_seconds", per_step(sums.data)},
                     {"compute_seconds", per_step(sums.all - sums.data - sums.network)},
                     {"network_seconds", per_step(sums.network)}};
  if (sums.weight > 0) metrics["loss"] = sums.loss / sums.weight;
  return metrics;
}

}  // namespace shardline
