#include "worker/sync/bridge.h"

#include <algorithm>
#include <cmath>

#include "common/catching.h"
#include "common/thread_pool.h"
#include "common/vector_math.h"
#include "ops/optimizer/optimizer.h"
#include "worker/client/checkpointing.h"
#include "worker/sync/geo.h"
#include "worker/sync/replica.h"

namespace shardline {

// As in torch.nn.utils.clip_grad_norm_.
constexpr double kNormEpsilon = 1e-6;

Bridge::Bridge(Job& job, std::unique_ptr<ModelView> view, const DistributeOptions& options)
    : job_(job),
      options_(options),
      mode_(options.mode.value_or(DefaultMode(job.cluster()))),
      client_(&job.client()),
      view_(std::move(view)) {}

template <typename Body>
auto Bridge::WithView(Body body) -> decltype(body()) {
  const std::lock_guard lock(turn_);
  return Catching([&]() -> decltype(body()) {
    RETURN_IF_ERROR(view_->Read());
    return body();
  });
}

absl::StatusOr<std::shared_ptr<Bridge>> Bridge::Create(Job& job, std::unique_ptr<ModelView> view,
                                                       const DistributeOptions& options) {
  std::shared_ptr<Bridge> bridge(new Bridge(job, std::move(view), options));
  RETURN_IF_ERROR(bridge->WithView([&] {
    RETURN_IF_ERROR(bridge->Connect());
    bridge->view_->Attach(bridge);
    return bridge->Resume();
  }));
  return bridge;
}

absl::Status Bridge::Connect() {
  Client& job = job_.client();
  if (IsReplicated(mode_) && job.restarted())
    return StateLost("in ", ModeName(mode_), " mode a trainer cannot rejoin");
  // It would compute that step from weights of which a part has the step already.
  if (mode_ == Mode::kSync && job.has_torn_push()) {
    return StateLost(
        "in sync mode a trainer that was killed in the middle of a push cannot rejoin");
  }
  if (mode_ == Mode::kAllReduce && !job_.cluster().alone()) {
    ASSIGN_OR_RETURN(own_client_, ConnectToOwnShard());
    client_ = own_client_.get();
  }
  if (IsReplicated(mode_)) {
    ASSIGN_OR_RETURN(collectives_,
                     view_->Connect(GradientBuckets::Arrange(view_->layout()).bytes()));
  }
  if (collectives_ != nullptr) {
    buckets_ = std::make_unique<GradientBuckets>(*view_, *collectives_, options_);
  }
  if (collectives_ != nullptr || (mode_ == Mode::kSync && !job_.cluster().alone())) {
    lockstep_ = std::make_unique<Lockstep>(job_, collectives_.get(), buckets_.get());
  }

  // The first values to reach a pserver count, and those should all be trainer 0's.
  const auto await_trainer_0 = [&] {
    return IsReplicated(mode_) ? absl::OkStatus() : job.AllGather("the first weights").status();
  };
  if (job.rank() != 0) RETURN_IF_ERROR(await_trainer_0());
  replicated_ =
      KeepsWeightsInPlace(mode_, job_.cluster(), options_) || view_->own_optimizer() != nullptr;
  if (replicated_) {
    std::unique_ptr<Replica> replica;
    if (view_->own_optimizer() != nullptr) {
      replica.reset(averaging_ = new Averaging(*view_, buckets_.get(), collectives_.get(),
                                               lockstep_.get(), job.trainers()));
    } else {
      replica =
          std::make_unique<Replica>(*view_, buckets_.get(), job.trainers(), options_.clip_norm > 0);
    }
    RETURN_IF_ERROR(replica->Start(options_.rule, /*leads=*/job.rank() == 0));
    dense_ = std::move(replica);
  } else {
    ASSIGN_OR_RETURN(dense_, (mode_ == Mode::kGeo ? MakeGeoWeights : KeepOnPservers)(
                                 job, *view_, options_.rule));
  }
  if (mode_ == Mode::kGeo) {
    ASSIGN_OR_RETURN(rows_, MakeGeoRows(job, view_->layout(), options_));
  } else {
    rows_ = std::make_unique<RowSync>();
    RETURN_IF_ERROR(rows_->Open(*client_, TablesOf(view_->layout(), options_)));
  }
  return job.rank() == 0 ? await_trainer_0() : absl::OkStatus();
}

absl::Status Bridge::Resume() {
  RETURN_IF_ERROR(view_->Read());
  RETURN_IF_ERROR(dense_->Resume(step()));
  RETURN_IF_ERROR(rows_->Resume(step()));
  return Refresh(Dense::kAll);
}

absl::StatusOr<bool> Bridge::AwaitTurn() {
  if (mode_ != Mode::kStale) return true;
  const auto waiting = job_.network().Run();
  return client_->AwaitOthers(step() + 1 - options_.staleness);
}

bool Bridge::MayFetchEarly() const {
  // In one process there is no network to hide, and so nothing to gain from stale weights.
  return (mode_ == Mode::kAsync || mode_ == Mode::kStale) && !job_.cluster().alone();
}

std::unique_ptr<Bridge::Fetch> Bridge::StartFetch(Dense dense, std::span<const RowsView> rows,
                                                  bool training) {
  const std::lock_guard lock(turn_);
  const auto waiting = job_.network().Run();
  auto fetch = std::make_unique<Fetch>();
  std::vector<Rows<float>> reads;
  absl::Status status = Catching([&] {
    const bool within_round = mode_ == Mode::kGeo && unpushed_steps_ > 0;
    if (dense != Dense::kNone && !within_round)
      fetch->dense = dense_->Wanted(dense == Dense::kAll, reads);
    return rows_->Read(rows, training, reads);
  });
  if (!status.ok() || reads.empty()) {
    fetch->arrival = Ready(std::move(status));
  } else if (own_client_ != nullptr || job_.cluster().alone()) {
    fetch->arrival = Ready(client_->Pull(reads));
  } else {
    fetch->arrival = client_->PullAsync(reads);
  }
  return fetch;
}

absl::Status Bridge::Finish(Fetch& fetch) {
  {
    const auto waiting = job_.network().Run();
    RETURN_IF_ERROR(fetch.arrival.get());
  }
  if (fetch.dense.members().empty()) return absl::OkStatus();
  return WithView([&] {
    dense_->Land(std::exchange(fetch.dense, {}));
    return absl::OkStatus();
  });
}

void Bridge::NoteGradient(size_t index) {
  const std::lock_guard lock(turn_);
  buckets_->NoteGradient(index);
}

absl::Status Bridge::Sum(std::span<double> on_host, std::span<double> on_device) {
  const std::lock_guard lock(turn_);
  return lockstep_->Sum(on_host, on_device);
}

absl::Status Bridge::Average(bool dense, bool rows) {
  proto::StepReport report;
  report.set_weight(1);
  report.set_unfinished(true);
  report.set_wants_dense(dense);
  report.set_wants_rows(rows);
  return WithView([&] { return averaging_->Average(report); });
}

absl::Status Bridge::Tune(const proto::Tuning& tuning) {
  RETURN_IF_ERROR(ValidateTuning(internal::Encode(options_.rule), tuning.dense()));
  for (int i = 0; const TableOptions& table : TablesOf(view_->layout(), options_)) {
    const proto::Optimizer first =
        internal::Encode(table.optimizer, table.weight_decay, table.schedule);
    RETURN_IF_ERROR(ValidateTuning(first, tuning.embeddings().at(i++)));
  }
  const std::lock_guard lock(turn_);
  tuning_ = tuning.SerializeAsString();
  return absl::OkStatus();
}

void Bridge::FollowTuning(const Vote& vote) {
  const auto leader = std::ranges::find(vote.reports, false, &proto::StepReport::idle);
  proto::Tuning tuning;
  if (leader->tuning().empty() || leader->tuning() == followed_ ||
      !tuning.ParseFromString(leader->tuning()))
    return;
  followed_ = leader->tuning();
  dense_->Tune(tuning);
  rows_->Tune(tuning);
}

absl::StatusOr<StepTotals> Bridge::Step(const Share& own) {
  return WithView([&]() -> absl::StatusOr<StepTotals> {
    ASSIGN_OR_RETURN(const StepTotals totals, TakeStep(own));
    if (averaging_ == nullptr) view_->ZeroGrad();
    return totals;
  });
}

absl::StatusOr<StepTotals> Bridge::TakeStep(const Share& own) {
  // 1. Look at this trainer's gradients, and start their sums.
  const auto scale = static_cast<float>(own.weighted ? 1 : own.weight);
  proto::StepReport report;
  report.set_samples(own.samples);
  report.set_weight(own.weight);
  report.set_finite(!own.overflowed);
  report.set_overflowed(own.overflowed);
  report.set_stop(own.stop);
  report.set_idle(own.idle);
  report.set_wants_dense(own.wants_dense);
  report.set_wants_rows(own.wants_rows);
  if (averaging_ != nullptr) RETURN_IF_ERROR(averaging_->Average(report));
  report.set_tuning(tuning_);
  view_->StartRowDownloads();
  RETURN_IF_ERROR(dense_->Contribute(scale, report));
  if (own.loss_sum != nullptr) report.set_loss_sum(*own.loss_sum);
  std::vector<OwnedRows> rows = view_->TakeRowGradients();
  for (OwnedRows& each : rows) {
    if (own.weight == 0) each = {};
    auto& [ids, values] = each;
    const Summary summary =
        Copy({values.data(), scale == 1 ? nullptr : values.data(), std::ssize(values), scale});
    if (!HasFiniteSum(summary, ids.size() * job_.client().trainers())) report.set_finite(false);
    report.add_rows(std::ssize(ids));
  }

  // 2. Agree with the others, and complete the sums.
  ASSIGN_OR_RETURN(const Vote vote,
                   lockstep_ != nullptr ? lockstep_->Report(report) : Vote({report}));
  const StepTotals& totals = vote.totals;
  const bool clips = options_.clip_norm > 0 && totals.learns();
  double squares = 0;
  std::vector<OwnedRows> gathered;
  {
    const auto waiting = job_.network().Run();
    ASSIGN_OR_RETURN(squares, dense_->Reduce(vote));
    // The norm is that of the whole mean gradient, so to clip, hybrid gathers the rows as well.
    if (collectives_ != nullptr && totals.learns() && (clips || mode_ == Mode::kAllReduce)) {
      ASSIGN_OR_RETURN(gathered, GatherRows(*collectives_, view_->layout(), rows, vote.reports));
    }
  }
  if (totals.idle) return totals;
  if (!own.weighted && vote.mixes_weights()) {
    return BadInput(
        "synchronised batch norm has mixed the trainers' gradients, so they cannot give step "
        "different weights; multiply the loss instead");
  }

  // 3. Apply their mean.
  FollowTuning(vote);
  double factor = totals.learns() ? 1 / totals.weight : 0;
  if (clips && (own.weight > 0 || collectives_ != nullptr)) {
    for (const OwnedRows& each : collectives_ != nullptr ? gathered : rows)
      squares += SquaredNorm(each);
    const double weight = collectives_ != nullptr ? totals.weight : own.weight;
    ASSIGN_OR_RETURN(const double clip, ClipFactor(squares / weight / weight));
    factor *= clip;
  }
  if (collectives_ != nullptr && mode_ == Mode::kAllReduce) rows = std::move(gathered);
  if (!totals.learns()) rows.clear();
  for (OwnedRows& each : rows) {
    if (factor != 1) Multiply(each.values, static_cast<float>(factor));
  }
  const int64_t number = step() + 1;
  const auto apply_dense = [&] {
    return dense_->Apply(vote, static_cast<float>(factor), number, outgoing_);
  };
  // A replica comes last, so that it stays as it was if the rows are refused.
  if (!replicated_) RETURN_IF_ERROR(apply_dense());
  RETURN_IF_ERROR(rows_->Apply(std::move(rows), outgoing_));
  // A step without an update is pushed too, because the count is the position in the data.
  ++unpushed_steps_;
  has_added_ = false;
  if (number % (mode_ == Mode::kGeo ? options_.geo_steps : options_.merge_steps) == 0)
    RETURN_IF_ERROR(Push());
  if (replicated_) RETURN_IF_ERROR(apply_dense());
  return totals;
}

absl::StatusOr<double> Bridge::ClipFactor(double squares) {
  double factor = std::min(1.0, options_.clip_norm / (std::sqrt(squares) + kNormEpsilon));
  if (collectives_ == nullptr) return factor;
  // Devices of different kinds add the squares up in different orders.
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   collectives_->AllGather(AsBytes(std::span(&factor, 1))));
  all[0].copy(reinterpret_cast<char*>(&factor), sizeof(factor));
  return factor;
}

absl::Status Bridge::Push() {
  const int64_t last = step();
  const PushOptions options{.steps = std::exchange(unpushed_steps_, 0),
                            .joint = mode_ == Mode::kSync || mode_ == Mode::kHybrid};
  Outgoing push = std::exchange(outgoing_, {});
  RETURN_IF_ERROR(dense_->Drain(push));
  RETURN_IF_ERROR(rows_->Drain(&push));
  if (own_client_ != nullptr) return client_->Push(push.List(), options);
  const auto waiting = job_.network().Run();
  const absl::Status pushed = client_->PushAsync(push.List(), options);
  return mode_ == Mode::kGeo ? WithContext(pushed, absl::StrCat("the exchange after step ", last))
                             : pushed;
}

absl::Status Bridge::Flush() {
  const std::lock_guard lock(turn_);
  RETURN_IF_ERROR(unpushed_steps_ > 0 ? WithView([&] { return Push(); }) : rows_->Drain(nullptr));
  return client_->Flush();
}

absl::Status Bridge::TakeUpChanges() {
  RETURN_IF_ERROR(Flush());
  return WithView([&] { return dense_->TakeUpChanges(); });
}

SaveOptions Bridge::WithModel(SaveOptions options) {
  options.add_files = [this](const std::filesystem::path& draft, proto::Manifest& manifest) {
    return WithView([&] {
      for (const WeightLayout::Dense& dense : view_->layout().dense) {
        if (dense.shape.empty()) manifest.add_scalars(dense.name);
        for (const std::string& alias : dense.aliases)
          (*manifest.mutable_aliases())[alias] = dense.name;
      }
      RETURN_IF_ERROR(dense_->Save(draft, manifest));
      return WritePlainTensors(view_->PlainTensors(), draft, manifest);
    });
  };
  return options;
}

absl::StatusOr<LoadReport> Bridge::Restore(const std::filesystem::path& path, Restoring what,
                                           bool partial) {
  return WithView([&]() -> absl::StatusOr<LoadReport> {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
    proto::LoadRequest request = LoadRequestFor(what, partial);
    // Before format 3 there were no plain tensors, and the training loop saved every name of a
    // weight.
    const bool has_plain = checkpoint.manifest().format_version() >= 3;
    for (const WeightLayout::Dense& dense : view_->layout().dense) {
      if (!has_plain) request.mutable_ignored()->Add(dense.aliases.begin(), dense.aliases.end());
    }
    // The state of a trainer that is gone could never be used or deleted.
    for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
      if (table.spec().trainer_state() &&
          checkpoint.manifest().trainer_steps_size() != client_->trainers())
        request.add_ignored(table.spec().name());
    }
    ASSIGN_OR_RETURN(const DenseSync::Commit commit, dense_->Load(checkpoint, request));
    ASSIGN_OR_RETURN(const Safetensors plain, ReadPlainTensors(checkpoint));
    if (has_plain && !partial)
      RETURN_IF_ERROR(WithContext(view_->LoadPlainTensors(plain, /*assign=*/false),
                                  checkpoint.folder().string()));

    ASSIGN_OR_RETURN(proto::LoadResponse names, client_->Restore(path, request));
    RETURN_IF_ERROR(commit(names));
    LoadReport report = internal::ReportOn(names);
    if (partial) {
      const std::vector<PlainTensor> own =
          has_plain ? view_->PlainTensors() : std::vector<PlainTensor>();
      const Safetensors matching = MatchPlainTensors(plain, own, request.weights_only(), report);
      if (has_plain) RETURN_IF_ERROR(view_->LoadPlainTensors(matching, /*assign=*/true));
    } else if (has_plain) {
      RETURN_IF_ERROR(view_->LoadPlainTensors(plain, /*assign=*/true));
    }
    view_->ZeroGrad();
    outgoing_ = {};
    has_added_ = false;
    RETURN_IF_ERROR(Resume());
    view_->RenewRows(/*stale_will_do=*/false);
    return report;
  });
}

absl::Status Bridge::NoteChangedRows(size_t embedding, std::span<const uint64_t> deleted) {
  return WithView([&] {
    if (!deleted.empty()) RETURN_IF_ERROR(rows_->Forget(embedding, deleted));
    view_->RenewRows(/*stale_will_do=*/false);
    return absl::OkStatus();
  });
}

void Bridge::AddToStep(const std::vector<Rows<const float>>& gradients) {
  const std::lock_guard lock(turn_);
  for (const Rows<const float>& part : gradients) {
    outgoing_.AddCopy(part);
    has_added_ |= !part.values.empty();
  }
}

}  // namespace shardline
