#include "rpc/table_spec.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "common/status.h"
#include "rpc/routing.h"

namespace shardline {
static_assert(kMaxPservers == kBuckets);

namespace {

using proto::Optimizer;
using proto::Schedule;

absl::Status NotNegative(std::string_view name, double value) {
  if (std::isfinite(value) && value >= 0) return absl::OkStatus();
  return BadInput(name, " must be finite and not negative, but is ", value);
}

absl::Status Fraction(std::string_view name, double value) {
  if (value >= 0 && value < 1) return absl::OkStatus();
  return BadInput(name, " must be in [0, 1), but is ", value);
}

// An epsilon that rounds to zero would turn a zero gradient into 0 / 0.
absl::Status Epsilon(double value) {
  if (value >= 1e-30 && value <= 1e30) return absl::OkStatus();
  return BadInput("epsilon must be between 1e-30 and 1e30, but is ", value);
}

template <typename Decay>
absl::Status ValidateDecay(const Decay& decay, int64_t warmup_steps) {
  if (decay.total_steps() <= warmup_steps) {
    return BadInput("the schedule's total_steps must exceed its ", warmup_steps, " warmup_steps");
  }
  return NotNegative("final_factor", decay.final_factor());
}

absl::Status ValidateSchedule(const Schedule& schedule) {
  RETURN_IF_ERROR(NotNegative("warmup_steps", schedule.warmup_steps()));
  RETURN_IF_ERROR(NotNegative("warmup_start", schedule.warmup_start()));
  if (schedule.has_cosine()) return ValidateDecay(schedule.cosine(), schedule.warmup_steps());
  if (schedule.has_polynomial()) {
    RETURN_IF_ERROR(NotNegative("power", schedule.polynomial().power()));
    return ValidateDecay(schedule.polynomial(), schedule.warmup_steps());
  }
  const Schedule::Piecewise& pieces = schedule.piecewise();
  if (pieces.boundaries_size() != pieces.factors_size() ||
      !std::ranges::is_sorted(pieces.boundaries())) {
    return BadInput("a piecewise schedule needs ascending boundaries and one factor for each");
  }
  for (double factor : pieces.factors()) RETURN_IF_ERROR(NotNegative("a factor", factor));
  return absl::OkStatus();
}

absl::Status ValidateFtrl(const Optimizer::Ftrl& ftrl) {
  RETURN_IF_ERROR(NotNegative("the initial accumulator", ftrl.initial_accumulator()));
  RETURN_IF_ERROR(NotNegative("l1", ftrl.l1()));
  RETURN_IF_ERROR(NotNegative("l2", ftrl.l2()));
  RETURN_IF_ERROR(NotNegative("l2_shrinkage", ftrl.l2_shrinkage()));
  return NotNegative("beta", ftrl.beta());
}

absl::Status ValidateOptimizer(const Optimizer& optimizer) {
  RETURN_IF_ERROR(NotNegative("lr", optimizer.lr()));
  RETURN_IF_ERROR(NotNegative("weight_decay", optimizer.weight_decay()));
  RETURN_IF_ERROR(ValidateSchedule(optimizer.schedule()));
  switch (optimizer.rule_case()) {
    case Optimizer::kSgd:
      return absl::OkStatus();
    case Optimizer::kMomentum:
      return Fraction("momentum", optimizer.momentum().momentum());
    case Optimizer::kAdagrad:
      return Epsilon(optimizer.adagrad().epsilon());
    case Optimizer::kLazyAdam:
      RETURN_IF_ERROR(Fraction("beta1", optimizer.lazy_adam().beta1()));
      RETURN_IF_ERROR(Fraction("beta2", optimizer.lazy_adam().beta2()));
      return Epsilon(optimizer.lazy_adam().epsilon());
    case Optimizer::kRowwiseAdagrad:
      return Epsilon(optimizer.rowwise_adagrad().epsilon());
    case Optimizer::kFtrl:
      if (optimizer.decoupled_weight_decay()) return BadInput("ftrl has no decoupled weight decay");
      return ValidateFtrl(optimizer.ftrl());
    case Optimizer::RULE_NOT_SET:
      break;
  }
  return BadInput("no optimizer is set");
}

absl::Status ValidateShape(const proto::TableSpec& spec) {
  const int64_t elements = TensorElements(spec);
  if (IsDense(spec) && elements == 0) {
    return BadInput("a tensor cannot have the shape ", ShapeText(spec));
  }
  if (IsDense(spec) && spec.optimizer().has_rowwise_adagrad()) {
    return BadInput("rowwise_adagrad is for embeddings, and cannot update a dense tensor");
  }
  if (spec.dim() < 1 || spec.dim() > kMaxRowFloats) {
    return BadInput("dim must be between 1 and ", kMaxRowFloats, ", but is ", spec.dim());
  }
  if (elements > 0 && spec.dim() != TensorSlices(spec.name(), elements).width()) {
    return BadInput("a tensor of shape ", ShapeText(spec), " has no slices of width ", spec.dim());
  }
  return absl::OkStatus();
}

absl::Status ValidateRetention(const proto::TableSpec& spec) {
  // Updates are counted in a float, and ages in 31 bits.
  constexpr int kMostCounted = 1'000'000;
  constexpr int64_t kGreatestAge = 1'000'000'000;
  const proto::Retention& rule = spec.retention();
  if (rule.admit_after() < 0 || rule.admit_after() > kMostCounted) {
    return BadInput("admit_after must be between 0 and ", kMostCounted);
  }
  if (rule.evict_after() < 0 || rule.evict_after() > kGreatestAge) {
    return BadInput("evict_after must be between 0 and ", kGreatestAge);
  }
  if (IsDense(spec) && spec.has_retention()) return BadInput("a tensor keeps all of its rows");
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateTuning(const Optimizer& original, const Optimizer& tuned) {
  RETURN_IF_ERROR(ValidateOptimizer(tuned));
  if (tuned.rule_case() == original.rule_case()) return absl::OkStatus();
  return BadInput("the optimizer cannot change from ", OptimizerName(original), " to ",
                  OptimizerName(tuned), " during training");
}

absl::Status ValidateSpec(const proto::TableSpec& spec) {
  if (spec.name().size() > kMaxTableNameBytes) {
    return BadInput("a table's name has at most ", kMaxTableNameBytes, " characters, not ",
                    spec.name().size());
  }
  if (spec.name().empty() || !std::ranges::all_of(spec.name(), absl::ascii_isgraph)) {
    return BadInput("a table's name must be printable ASCII with no spaces, not '", spec.name(),
                    "'");
  }
  absl::Status status = ValidateShape(spec);
  status.Update(NotNegative("the initial range", spec.initializer().range()));
  status.Update(ValidateOptimizer(spec.optimizer()));
  status.Update(ValidateRetention(spec));
  return WithContext(status, absl::StrCat("table ", spec.name()));
}

std::optional<proto::TableSpec> AdmissionSpec(const proto::TableSpec& spec) {
  if (spec.retention().admit_after() <= 1) return std::nullopt;
  proto::TableSpec counts;
  counts.set_name(spec.name() + " sightings");
  counts.set_dim(1);
  counts.mutable_optimizer()->set_lr(1);
  counts.mutable_optimizer()->mutable_sgd();
  counts.mutable_retention()->set_evict_after(spec.retention().evict_after());
  return counts;
}

StateShape StateShapeOf(const proto::TableSpec& spec) {
  const Optimizer& optimizer = spec.optimizer();
  if (optimizer.has_rowwise_adagrad()) return {1, 1};
  if (optimizer.has_lazy_adam() || optimizer.has_ftrl()) return {2, spec.dim()};
  return {optimizer.has_sgd() ? 0 : 1, spec.dim()};
}

std::string OptimizerName(const Optimizer& optimizer) {
  const auto* field = Optimizer::descriptor()->FindFieldByNumber(optimizer.rule_case());
  return field == nullptr ? "none" : std::string(field->name());
}

int64_t TensorElements(const proto::TableSpec& spec) {
  int64_t elements = IsDense(spec) ? 1 : 0;
  for (int64_t extent : spec.tensor_shape()) {
    if (extent < 1 || __builtin_mul_overflow(elements, extent, &elements)) return 0;
  }
  return elements;
}

std::string ShapeText(const proto::TableSpec& spec) {
  if (!IsDense(spec)) return absl::StrCat("[any, ", spec.dim(), "]");
  return absl::StrCat("[", absl::StrJoin(spec.tensor_shape(), ", "), "]");
}

}  // namespace shardline
