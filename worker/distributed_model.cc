#include "worker/distributed_model.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "google/protobuf/text_format.h"
#include "rpc/wire.h"
#include "worker/client/open_table.h"
#include "worker/sync/agreement.h"
#include "worker/worker_state.h"

namespace shardline::internal {
namespace {

absl::Status Check(const DistributeOptions& options, Mode mode, const Cluster& cluster) {
  RETURN_IF_ERROR(CheckMode(mode, cluster, "mode"));
  if (!(options.clip_norm >= 0)) return BadInput("clip_norm must be 0 or more");
  if (!(options.bucket_mb >= 0 && options.bucket_mb <= 1 << 20))
    return BadInput("bucket_mb must be from 0 to 2^20");
  if (options.staleness < 1) return BadInput("staleness must be 1 or more");
  if (options.geo_steps < 1) return BadInput("geo_steps must be 1 or more");
  if (options.merge_steps < 1) return BadInput("merge_steps must be 1 or more");
  if (options.merge_steps > 1 && mode != Mode::kAsync)
    return BadInput("merge_steps needs the mode async, not ", ModeName(mode));
  return absl::OkStatus();
}

// Fails if the mode that the program has named cannot serve the model.
absl::StatusOr<Mode> ChooseMode(const DistributeOptions& options, ModelView& view,
                                const Cluster& cluster) {
  if (view.own_optimizer() == nullptr) return options.mode.value_or(DefaultMode(cluster));
  const Mode usual = cluster.pservers.empty() ? Mode::kAllReduce : Mode::kHybrid;
  const Mode mode = options.mode.value_or(cluster.alone() ? DefaultMode(cluster) : usual);
  // Without dense weights the two differ only in how trainers talk.
  if (view.layout().dense.empty())
    return mode == Mode::kSync && !cluster.alone() ? Mode::kHybrid : mode;
  if (KeepsWeightsInPlace(mode, cluster, options)) return mode;
  return BadInput("in ", ModeName(mode),
                  " mode the job itself updates the dense weights, which an optimizer of PyTorch's "
                  "cannot; use the mode ",
                  ModeName(usual), ", or an optimizer of shardline.optim");
}

std::string ToText(const UpdateRule& rule) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  printer.PrintToString(Encode(rule), &text);
  return absl::StrCat("{ ", text, "}");
}

// Replicas that differed in any of these would drift apart without a sign.
std::vector<std::string> SharedFacts(const DistributeOptions& options, Mode mode,
                                     const WeightLayout& layout) {
  std::vector<std::string> facts = {
      absl::StrCat("mode ", ModeName(mode)),
      absl::StrCat("the optimizer ", ToText(options.rule)),
      absl::StrCat("the embedding optimizer ",
                   ToText(options.embedding_rule.value_or(options.rule))),
      absl::StrCat("seed ", options.seed),
      absl::StrCat("clip_norm ", options.clip_norm),
      absl::StrCat("admit_after ", options.retention.admit_after),
      absl::StrCat("evict_after ", options.retention.evict_after),
      absl::StrCat("wire ", WireName(options.wire))};
  for (const Model::Embedding& each : layout.embeddings) facts.push_back(SettingsOf(each));
  if (IsReplicated(mode)) facts.push_back(absl::StrCat("bucket_mb ", options.bucket_mb));
  return facts;
}

}  // namespace

std::string SettingsOf(const Model::Embedding& embedding) {
  std::string text = absl::StrCat(embedding.name, " with an init_range of ", embedding.init_range);
  const auto& [rule, admit_after, evict_after] = embedding.rules;
  if (rule) absl::StrAppend(&text, ", the optimizer ", ToText(*rule));
  if (admit_after) absl::StrAppend(&text, ", admit_after ", *admit_after);
  if (evict_after) absl::StrAppend(&text, ", evict_after ", *evict_after);
  return text;
}

absl::StatusOr<std::weak_ptr<DistributedModel>> DistributedModel::Create(
    Worker& worker, std::unique_ptr<ModelView> view, DistributeOptions options,
    std::vector<std::string> facts) {
  WorkerState& state = WorkerState::Of(worker);
  RETURN_IF_ERROR(state.CheckUse(WorkerState::Use::kModel));
  ASSIGN_OR_RETURN(const Mode mode, ChooseMode(options, *view, state.job.cluster()));
  options.mode = mode;
  RETURN_IF_ERROR(Check(options, mode, state.job.cluster()));
  if (state.use == WorkerState::Use::kTables && mode == Mode::kAllReduce &&
      !state.job.cluster().alone())
    return TablesNeedHybrid();
  std::ranges::move(SharedFacts(options, mode, view->layout()), std::back_inserter(facts));
  RETURN_IF_ERROR(CheckAgreement(state.job.client(), view->layout(), std::move(facts)).status());
  state.use = WorkerState::Use::kModel;
  ASSIGN_OR_RETURN(std::shared_ptr<Bridge> bridge,
                   Bridge::Create(state.job, std::move(view), options));
  bridge->BeginPhases();
  state.model.reset(new DistributedModel(state, std::move(bridge)));
  return state.model;
}

absl::StatusOr<std::shared_ptr<DistributedModel>> DistributedModel::Use(
    const std::weak_ptr<DistributedModel>& model) {
  std::shared_ptr<DistributedModel> alive = model.lock();
  if (alive == nullptr) return WorkerIsClosed();
  RETURN_IF_ERROR(alive->state_.CheckOpen());
  return alive;
}

Table DistributedModel::TableOf(size_t embedding) const {
  return state_.Adopt(bridge_->tables().at(embedding));
}

absl::StatusOr<StepTotals> DistributedModel::TakeStep(Bridge::Share own) {
  if (!IsLockstep(bridge_->mode())) return bridge_->Step(own);
  ASSIGN_OR_RETURN(own.stop, state_.AskedToStop());
  ASSIGN_OR_RETURN(const StepTotals totals, bridge_->Step(own));
  voted_to_stop_ |= totals.stop;
  last_vote_ = Now();
  return totals;
}

absl::StatusOr<bool> DistributedModel::Step(const Bridge::Share& own) {
  if (!std::isfinite(own.weight) || own.weight < 0)
    return BadInput("a step's weight must be 0 or more, not ", own.weight);
  ASSIGN_OR_RETURN(const StepTotals totals, TakeStep(own));
  RETURN_IF_ERROR(bridge_->AwaitTurn().status());
  bridge_->view().RenewRows(bridge_->MayFetchEarly());
  RETURN_IF_ERROR(bridge_->Refresh(Bridge::Dense::kChanging));
  return totals.finite;
}

absl::Status DistributedModel::CatchUp() {
  Client& client = state_.job.client();
  if (bridge_->mode() == Mode::kStale) RETURN_IF_ERROR(client.ReportEndOfData());
  client.BeginNextPhase();
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   client.AllGather("a join", absl::StrCat(bridge_->step())));
  for (const std::string& text : all) {
    // One that has closed gives no step.
    int64_t other = 0;
    if (!absl::SimpleAtoi(text, &other)) continue;
    while (bridge_->step() < other) RETURN_IF_ERROR(TakeStep({}).status());
  }
  RETURN_IF_ERROR(bridge_->Flush());
  return client.AllGather("the end of a join").status();
}

absl::Status DistributedModel::Join(bool wants_rows) {
  RETURN_IF_ERROR(state_.CheckNothingWaits());
  RETURN_IF_ERROR(bridge_->TakeUpChanges());
  if (IsLockstep(bridge_->mode())) {
    for (StepTotals totals; !totals.idle;) {
      ASSIGN_OR_RETURN(totals, TakeStep({.idle = true, .wants_rows = wants_rows}));
    }
    RETURN_IF_ERROR(bridge_->Flush());
  } else {
    RETURN_IF_ERROR(CatchUp());
  }
  bridge_->view().ZeroGrad();
  bridge_->view().RenewRows(/*stale_will_do=*/false);
  return bridge_->Refresh(Bridge::Dense::kAll);
}

}  // namespace shardline::internal
