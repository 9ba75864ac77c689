#include "worker/torch/shared_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "google/protobuf/text_format.h"
#include "rpc/wire.h"
#include "worker/client/open_table.h"
#include "worker/strategies/agreement.h"
#include "worker/torch/catching.h"

namespace shardline::internal {
namespace {

absl::StatusOr<std::vector<Model::Embedding>> Distinct(const std::vector<Model::Embedding>& all) {
  std::vector<Model::Embedding> distinct;
  for (const Model::Embedding& each : all) {
    const auto first = std::ranges::find(distinct, each.name, &Model::Embedding::name);
    if (first == distinct.end()) {
      distinct.push_back(each);
    } else if (first->dim != each.dim || first->init_range != each.init_range) {
      return BadInput("two embeddings are called ", each.name, ", with different settings");
    }
  }
  return distinct;
}

absl::StatusOr<StrategyOptions> ToStrategyOptions(const DistributeOptions& options,
                                                  const Cluster& cluster, at::Device device) {
  const Mode mode = options.mode.value_or(DefaultMode(cluster));
  RETURN_IF_ERROR(CheckMode(mode, cluster, "mode"));
  if (!(options.clip_norm >= 0)) return BadInput("clip_norm must be 0 or more");
  if (options.staleness < 1) return BadInput("staleness must be 1 or more");
  if (options.geo_steps < 1) return BadInput("geo_steps must be 1 or more");
  return StrategyOptions{.mode = mode,
                         .rule = options.rule,
                         .embedding_rule = options.embedding_rule,
                         .seed = options.seed,
                         .retention = options.retention,
                         .wire = options.wire,
                         .gpu = device.is_cpu() ? -1 : static_cast<unsigned char>(device.index()),
                         .clip_norm = options.clip_norm,
                         .overlap_after = 0,
                         .staleness = options.staleness,
                         .geo_steps = options.geo_steps};
}

std::string ToText(const UpdateRule& rule) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  printer.PrintToString(Encode(rule.optimizer, rule.weight_decay, rule.schedule), &text);
  return absl::StrCat("{ ", text, "}");
}

// Replicas that differed in any of these would drift apart without a sign.
std::vector<std::string> SharedFacts(const StrategyOptions& options, const WeightLayout& layout) {
  std::vector<std::string> facts = {
      absl::StrCat("mode ", ModeName(options.mode)),
      absl::StrCat("the optimizer ", ToText(options.rule)),
      absl::StrCat("the embedding optimizer ", ToText(options.TableSettings().embedding_rule)),
      absl::StrCat("seed ", options.seed),
      absl::StrCat("clip_norm ", options.clip_norm),
      absl::StrCat("admit_after ", options.retention.admit_after),
      absl::StrCat("evict_after ", options.retention.evict_after),
      absl::StrCat("wire ", WireName(options.wire))};
  for (const Model::Embedding& each : layout.embeddings) {
    facts.push_back(absl::StrCat(each.name, " with an init_range of ", each.init_range));
  }
  return facts;
}

}  // namespace

SharedModel::SharedModel(WorkerState& state, Mode mode, DenseWeights dense)
    : state_(state), client_(state.job.client()), mode_(mode), dense_(std::move(dense)) {}

absl::StatusOr<std::weak_ptr<SharedModel>> SharedModel::Create(Worker& worker, const Parts& parts,
                                                               const DistributeOptions& options) {
  return Catching([&]() -> absl::StatusOr<std::weak_ptr<SharedModel>> {
    WorkerState& state = WorkerState::Of(worker);
    RETURN_IF_ERROR(state.CheckUse(WorkerState::Use::kModel));
    ASSIGN_OR_RETURN(DenseWeights dense, DenseWeights::Create(parts.parameters, parts.buffers));
    WeightLayout layout{.dense = dense.Layout()};
    ASSIGN_OR_RETURN(layout.embeddings, Distinct(parts.embeddings));
    ASSIGN_OR_RETURN(const StrategyOptions chosen,
                     ToStrategyOptions(options, state.job.cluster(), dense.device()));
    RETURN_IF_ERROR(
        CheckAgreement(state.job.client(), layout, SharedFacts(chosen, layout)).status());

    state.use = WorkerState::Use::kModel;
    std::shared_ptr<SharedModel> model(new SharedModel(state, chosen.mode, std::move(dense)));
    std::vector<at::Tensor> held;
    ASSIGN_OR_RETURN(
        model->strategy_,
        Strategy::Create(state.job, layout, {.dense = model->dense_.CopyValues(held)}, chosen));
    for (size_t i = 0; i < layout.embeddings.size(); ++i) {
      model->embeddings_.emplace_back(*model->strategy_, i, layout.embeddings[i]);
    }
    RETURN_IF_ERROR(model->Fetch(/*after_step=*/false));
    state.model = model;
    return model;
  });
}

absl::StatusOr<std::shared_ptr<SharedModel>> SharedModel::Use(
    const std::weak_ptr<SharedModel>& model) {
  std::shared_ptr<SharedModel> alive = model.lock();
  if (alive == nullptr) return WorkerIsClosed();
  RETURN_IF_ERROR(alive->state_.CheckOpen());
  return alive;
}

absl::StatusOr<EmbeddingRows*> SharedModel::Find(std::string_view table) {
  const auto found = std::ranges::find(embeddings_, table, &EmbeddingRows::name);
  if (found == embeddings_.end()) return BadInput("the model has no embedding ", table);
  return &*found;
}

absl::StatusOr<at::Tensor> SharedModel::Lookup(std::string_view table, const at::Tensor& ids) {
  ASSIGN_OR_RETURN(EmbeddingRows * rows, Find(table));
  return Catching([&] { return rows->Lookup(ids); });
}

absl::Status SharedModel::Prefetch(std::string_view table, const at::Tensor& ids) {
  ASSIGN_OR_RETURN(EmbeddingRows * rows, Find(table));
  return Catching([&] { return rows->Prefetch(ids); });
}

absl::Status SharedModel::ZeroGrad() {
  dense_.ZeroGrad();
  for (EmbeddingRows& rows : embeddings_) rows.TakeGradient();
  return absl::OkStatus();
}

absl::Status SharedModel::Fetch(bool after_step) {
  for (EmbeddingRows& rows : embeddings_) rows.Renew(after_step && strategy_->MayFetchEarly());
  return Catching([&] { return dense_.Fetch(*strategy_, /*all=*/!after_step); });
}

absl::StatusOr<StepTotals> SharedModel::TakeStep(StepTotals own) {
  return Catching([&]() -> absl::StatusOr<StepTotals> {
    std::vector<at::Tensor> held;
    Gradients gradients;
    ASSIGN_OR_RETURN(gradients.dense,
                     dense_.TakeGradients(own.weight, strategy_->takes_gpu_gradients(), held));
    std::list<OwnedRows> of_rows;
    for (EmbeddingRows& rows : embeddings_) {
      auto& [ids, values] = of_rows.emplace_back(rows.TakeGradient());
      gradients.rows.push_back(own.weight > 0 ? WeightValues::Rows{ids, values}
                                              : WeightValues::Rows());
    }
    if (own.weight != 1) Scale({.rows = gradients.rows}, own.weight);
    if (!IsLockstep(mode_)) return strategy_->Step(gradients, own);
    client_.BeginNextPhase();
    ASSIGN_OR_RETURN(own.stop, state_.AskedToStop());
    ASSIGN_OR_RETURN(const StepTotals totals, strategy_->Step(gradients, own));
    voted_to_stop_ |= totals.stop;
    last_vote_ = Now();
    return totals;
  });
}

absl::StatusOr<bool> SharedModel::Step(double weight) {
  if (!std::isfinite(weight) || weight < 0) {
    return BadInput("a step's weight must be 0 or more, not ", weight);
  }
  ASSIGN_OR_RETURN(const StepTotals totals, TakeStep({.weight = weight}));
  RETURN_IF_ERROR(strategy_->AwaitTurn().status());
  RETURN_IF_ERROR(Fetch(/*after_step=*/true));
  return totals.finite;
}

absl::Status SharedModel::CatchUp() {
  RETURN_IF_ERROR(strategy_->Settle());
  if (mode_ == Mode::kStale) RETURN_IF_ERROR(client_.Rest());
  client_.BeginNextPhase();
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   client_.AllGather("a join", absl::StrCat(step())));
  for (const std::string& text : all) {
    // One that has closed gives no step.
    int64_t other = 0;
    if (!absl::SimpleAtoi(text, &other)) continue;
    while (step() < other) RETURN_IF_ERROR(TakeStep({}).status());
  }
  RETURN_IF_ERROR(strategy_->Settle());
  return client_.AllGather("the end of a join").status();
}

absl::Status SharedModel::Join() {
  RETURN_IF_ERROR(Catching([&] { return dense_.CheckUnchanged(); }));
  if (IsLockstep(mode_)) {
    for (StepTotals totals; !totals.idle;) {
      ASSIGN_OR_RETURN(totals, TakeStep({.idle = true}));
    }
    RETURN_IF_ERROR(strategy_->Settle());
  } else {
    RETURN_IF_ERROR(CatchUp());
  }
  RETURN_IF_ERROR(ZeroGrad());
  return Fetch(/*after_step=*/false);
}

absl::StatusOr<std::filesystem::path> SharedModel::Save(const std::filesystem::path& folder,
                                                        SaveOptions options) {
  RETURN_IF_ERROR(Catching([&] { return dense_.CheckUnchanged(); }));
  options.dense = strategy_->dense_client();
  return strategy_->saving_client().Save(folder, options);
}

absl::Status SharedModel::Restore(const std::filesystem::path& path, Restoring what) {
  RETURN_IF_ERROR(strategy_->Restore(path, what));
  RETURN_IF_ERROR(ZeroGrad());
  return Fetch(/*after_step=*/false);
}

}  // namespace shardline::internal
