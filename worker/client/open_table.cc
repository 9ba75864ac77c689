#include "worker/client/open_table.h"

#include <algorithm>

#include "common/status.h"
#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline::internal {
namespace {

// Keeps the cache of a table under 50 MB.
constexpr size_t kMostCachedIds = 1 << 20;

void Encode(const Sgd&, proto::Optimizer& out) { out.mutable_sgd(); }

void Encode(const Momentum& rule, proto::Optimizer& out) {
  out.mutable_momentum()->set_momentum(rule.momentum);
  out.mutable_momentum()->set_nesterov(rule.nesterov);
}

void Encode(const Adagrad& rule, proto::Optimizer& out) {
  out.mutable_adagrad()->set_epsilon(rule.epsilon);
}

void Encode(const LazyAdam& rule, proto::Optimizer& out) {
  out.mutable_lazy_adam()->set_beta1(rule.beta1);
  out.mutable_lazy_adam()->set_beta2(rule.beta2);
  out.mutable_lazy_adam()->set_epsilon(rule.epsilon);
  out.mutable_lazy_adam()->set_scale_epsilon(rule.scale_epsilon);
}

void Encode(const RowwiseAdagrad& rule, proto::Optimizer& out) {
  out.mutable_rowwise_adagrad()->set_epsilon(rule.epsilon);
}

void Encode(const Ftrl& rule, proto::Optimizer& out) {
  out.mutable_ftrl()->set_initial_accumulator(rule.initial_accumulator);
  out.mutable_ftrl()->set_l1(rule.l1);
  out.mutable_ftrl()->set_l2(rule.l2);
  out.mutable_ftrl()->set_l2_shrinkage(rule.l2_shrinkage);
  out.mutable_ftrl()->set_beta(rule.beta);
}

void Encode(const Schedule::Piecewise& decay, proto::Schedule& out) {
  for (int64_t boundary : decay.boundaries) out.mutable_piecewise()->add_boundaries(boundary);
  for (double factor : decay.factors) out.mutable_piecewise()->add_factors(factor);
}

void Encode(const Schedule::Cosine& decay, proto::Schedule& out) {
  out.mutable_cosine()->set_total_steps(decay.total_steps);
  out.mutable_cosine()->set_final_factor(decay.final_factor);
}

void Encode(const Schedule::Polynomial& decay, proto::Schedule& out) {
  out.mutable_polynomial()->set_total_steps(decay.total_steps);
  out.mutable_polynomial()->set_final_factor(decay.final_factor);
  out.mutable_polynomial()->set_power(decay.power);
}

// The fields that tables and tensors have in common.
template <typename Options>
proto::TableSpec StartSpec(const Options& options) {
  proto::TableSpec spec;
  spec.set_name(options.name);
  *spec.mutable_optimizer() =
      internal::Encode(options.optimizer, options.weight_decay, options.schedule);
  return spec;
}

}  // namespace

std::shared_ptr<const IdGroups> GroupCache::Get(std::span<const uint64_t> ids) {
  for (const Entry& entry : entries_) {
    if (entry.groups != nullptr && std::ranges::equal(entry.ids, ids)) return entry.groups;
  }
  auto groups = std::make_shared<const IdGroups>(ids);
  if (ids.size() > kMostCachedIds) return groups;
  std::ranges::rotate(entries_, entries_.begin() + 1);
  entries_.back().ids.assign(ids.begin(), ids.end());
  return entries_.back().groups = std::move(groups);
}

proto::Optimizer Encode(const Optimizer& rule, const WeightDecay& weight_decay,
                        const Schedule& schedule) {
  proto::Optimizer out;
  out.set_lr(std::visit([](const auto& chosen) { return chosen.lr; }, rule));
  std::visit([&](const auto& chosen) { Encode(chosen, out); }, rule);
  out.set_weight_decay(weight_decay.rate);
  out.set_decoupled_weight_decay(weight_decay.decoupled);
  out.mutable_schedule()->set_warmup_steps(schedule.warmup_steps);
  out.mutable_schedule()->set_warmup_start(schedule.warmup_start);
  std::visit([&](const auto& decay) { Encode(decay, *out.mutable_schedule()); }, schedule.decay);
  return out;
}

absl::StatusOr<OpenTable> Describe(const TableOptions& options) {
  OpenTable table{.spec = StartSpec(options), .wire = options.wire};
  table.spec.set_dim(options.dim);
  table.spec.mutable_initializer()->set_range(options.init_range);
  table.spec.mutable_initializer()->set_seed(options.seed);
  table.spec.mutable_retention()->set_admit_after(options.retention.admit_after);
  table.spec.mutable_retention()->set_evict_after(options.retention.evict_after);
  RETURN_IF_ERROR(ValidateSpec(table.spec));
  return table;
}

absl::StatusOr<OpenTable> Describe(const TensorOptions& options) {
  OpenTable table{.spec = StartSpec(options)};
  table.spec.mutable_tensor_shape()->Assign(options.shape.begin(), options.shape.end());
  if (options.shape.empty()) table.spec.add_tensor_shape(1);
  const TensorSlices slices(options.name, TensorElements(table.spec));
  table.spec.set_dim(slices.width());
  RETURN_IF_ERROR(ValidateSpec(table.spec));
  for (int64_t i = 0; i < slices.count(); ++i) table.slice_ids.push_back(slices.id(i));
  return table;
}

}  // namespace shardline::internal
