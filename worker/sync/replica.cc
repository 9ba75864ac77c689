#include "worker/sync/replica.h"

#include <algorithm>

#include "common/random.h"
#include "ops/optimizer/optimizer.h"
#include "server/durability/snapshot.h"
#include "server/durability/table_loader.h"

namespace shardline {

// Replicas differ only if the program has changed one, and to look takes a pass over the weights.
constexpr int64_t kStepsPerComparison = 64;

absl::Status Replica::Start(const UpdateRule& rule, bool leads) {
  std::vector<CopyTask> tasks;
  for (size_t i = 0; i < dense_.size(); ++i) {
    ASSIGN_OR_RETURN(weights_.emplace_back().table,
                     internal::Describe(TensorOptionsOf(dense_[i], rule)));
    tasks.push_back({leads ? view_.values(i) : nullptr, nullptr, dense_[i].size});
  }
  const Summaries first =
      buckets_ != nullptr ? buckets_->Fill(tasks, 1) : view_.device().Copy(tasks);
  if (buckets_ != nullptr) buckets_->Start(buckets_->filled());
  RETURN_IF_ERROR(view_.device().Wait());
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (!HasFiniteSum(first[i]))
      return BadInput("tensor ", dense_[i].name, ": a value is not finite");
  }
  if (buckets_ != nullptr) {
    RETURN_IF_ERROR(buckets_->Finish(/*again=*/false));
    Assign(view_, buckets_->sums());
  }
  kept_statistics_ = Packed(
      view_.layout(), DenseWhere(view_.layout(), [&](size_t i) { return dense_[i].statistic; }));
  kept_statistics_.buffer = view_.device().Allocate(kept_statistics_.bytes());
  return view_.device().Wait();
}

absl::Status Replica::Resume(int64_t steps) {
  for (Weight& weight : weights_) weight.live = steps > 0;
  KeepStatistics();
  return absl::OkStatus();
}

void Replica::KeepStatistics() {
  std::vector<CopyTask> tasks;
  for (size_t i : kept_statistics_.members())
    tasks.push_back({view_.values(i), kept_statistics_[i].data(), dense_[i].size});
  view_.device().Copy(tasks);
}

absl::Status Replica::Contribute(float scale, proto::StepReport& report) {
  const auto weight = static_cast<float>(report.weight());
  const bool compares = trainers_ > 1 && (steps_++ % kStepsPerComparison == 0 || report.idle());
  // For each weight: its term of the sum, its values, and those of a statistic before the step.
  const size_t count = dense_.size();
  std::vector<CopyTask> tasks(3 * count);
  for (size_t i = 0; i < count; ++i) {
    const auto& [name, shape, size, statistic, aliases] = dense_[i];
    const float* term = weight == 0 ? nullptr : statistic ? view_.values(i) : view_.gradient(i);
    if (term != nullptr || buckets_ != nullptr)
      tasks[i] = {term, nullptr, size, statistic ? weight : scale};
    if (statistic || compares) tasks[count + i] = {view_.values(i), nullptr, size};
    if (statistic) tasks[2 * count + i] = {kept_statistics_[i].data(), nullptr, size};
    weights_[i].gradient = term;
  }
  const Summaries found =
      buckets_ != nullptr ? buckets_->Fill(std::move(tasks), scale) : view_.device().Copy(tasks);
  RETURN_IF_ERROR(view_.device().Wait());

  scale_ = scale;
  squares_ = 0;
  for (size_t i = 0; i < count; ++i) {
    const uint32_t checksum = found[count + i].checksum;
    weights_[i].finite = HasFiniteSum(found[i], trainers_);
    if (!weights_[i].finite) report.set_finite(false);
    report.add_used(weights_[i].gradient != nullptr &&
                    (!dense_[i].statistic || checksum != found[2 * count + i].checksum));
    if (dense_[i].statistic) continue;
    squares_ += found[i].squares;
    if (compares) report.set_checksum(Key(report.checksum(), checksum));
  }
  report.set_sum_again(buckets_ != nullptr && !buckets_->Confirm(found));
  return absl::OkStatus();
}

absl::StatusOr<double> Replica::Reduce(const Vote& vote) {
  if (buckets_ == nullptr) return squares_;
  RETURN_IF_ERROR(buckets_->Finish(
      vote.totals.learns() && std::ranges::any_of(vote.reports, &proto::StepReport::sum_again)));
  std::vector<CopyTask> tasks;
  for (size_t i = 0; needs_norm_ && i < dense_.size(); ++i) {
    if (!dense_[i].statistic)
      tasks.push_back({buckets_->sums()[i].data(), nullptr, dense_[i].size});
  }
  const Summaries sums = view_.device().Copy(tasks);
  // Also without a norm. The program's own next wait could not tell that a peer was lost.
  RETURN_IF_ERROR(view_.device().Wait());

  for (size_t rank = 1; rank < vote.reports.size(); ++rank) {
    const proto::StepReport& first = vote.reports[0];
    const proto::StepReport& other = vote.reports[rank];
    if (!first.has_checksum() || !other.has_checksum() || first.checksum() == other.checksum())
      continue;
    return BadInput("the parameters of trainer ", rank,
                    " differ from those of trainer 0; a program that changes them must do so on "
                    "every trainer alike");
  }
  double squares = 0;
  for (size_t task = 0; task < tasks.size(); ++task) squares += sums[task].squares;
  return squares;
}

void Replica::SettleStatistics(const Vote& vote, std::vector<CopyTask>& copies,
                               std::vector<size_t>& written) {
  const bool overflowed = std::ranges::any_of(vote.reports, &proto::StepReport::overflowed);
  for (size_t i : kept_statistics_.members()) {
    Weight& weight = weights_[i];
    const int64_t size = dense_[i].size;
    // A statistic that passes do not change may have been set by the program, which must last.
    if (!vote.totals.finite && ((weight.live && !overflowed) || !weight.finite)) {
      copies.push_back({kept_statistics_[i].data(), view_.values(i), size});
      written.push_back(i);
    }
    if (!vote.totals.learns()) continue;
    weight.live = vote.used(i);
    if (!weight.live) continue;
    ++weight.updates;
    const float* term = buckets_ != nullptr ? buckets_->sums()[i].data() : weight.gradient;
    const auto share = static_cast<float>(buckets_ != nullptr ? 1 / vote.totals.weight : 1);
    copies.push_back({term, kept_statistics_[i].data(), size, share});
    if (buckets_ == nullptr) continue;
    copies.push_back({term, view_.values(i), size, share});
    written.push_back(i);
  }
}

absl::Status Replica::Apply(const Vote& vote, float factor, int64_t step, Outgoing& /*push*/) {
  std::vector<CopyTask> copies;
  std::vector<UpdateTask> updates;
  std::vector<size_t> written;
  SettleStatistics(vote, copies, written);
  for (size_t i = 0; vote.totals.learns() && i < dense_.size(); ++i) {
    if (dense_[i].statistic || !vote.used(i)) continue;
    Weight& weight = weights_[i];
    if (weight.state.size() < weight.state_bytes()) {
      weight.state = view_.device().Allocate(weight.state_bytes());
      copies.push_back(
          {nullptr, weight.state.As<float>().data(), std::ssize(weight.state.As<float>())});
    }
    Coefficients coefficients =
        CoefficientsOf(weight.table.spec.optimizer(), ++weight.updates, step);
    coefficients.gradient_scale = buckets_ != nullptr ? factor : scale_ * factor;
    const float* term = buckets_ != nullptr ? buckets_->sums()[i].data() : weight.gradient;
    updates.push_back({view_.values(i), weight.state.As<float>().data(), term, dense_[i].size,
                       weight.table.spec.dim(), coefficients});
    written.push_back(i);
  }
  view_.device().Copy(copies);
  view_.device().Update(updates);
  for (size_t i : written) view_.NoteWritten(i);
  return absl::OkStatus();
}

void Replica::Tune(const proto::Tuning& tuning) {
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (!dense_[i].statistic) *weights_[i].table.spec.mutable_optimizer() = tuning.dense();
  }
}

absl::StatusOr<std::pair<std::vector<Buffer>, Packed>> Replica::DownloadAll() {
  std::vector<Buffer> states(weights_.size());
  std::ranges::transform(weights_, states.begin(),
                         [&](const Weight& weight) { return view_.device().ToHost(weight.state); });
  ASSIGN_OR_RETURN(Packed values, Download(view_));
  return std::pair(std::move(states), std::move(values));
}

// A checkpoint has dense tensors as tables of slices, so that any mode can load that of any other.
absl::Status Replica::Save(const std::filesystem::path& draft, proto::Manifest& manifest) {
  ASSIGN_OR_RETURN(const auto downloaded, DownloadAll());
  const auto& [states, values] = downloaded;
  TableList tables;
  for (size_t i = 0; i < weights_.size(); ++i) {
    tables.push_back(std::make_shared<SparseTable>(weights_[i].table.spec, weights_[i].updates));
    tables.back()->Insert(weights_[i].table.slice_ids, values[i].data(),
                          states[i].As<float>().data());
  }
  ASSIGN_OR_RETURN(const proto::SaveResponse saved,
                   Snapshot(std::move(tables), /*incremental=*/false)
                       .Write(draft / "dense.safetensors", [](bool) {}));
  *manifest.mutable_dense_file() = saved.file();
  *manifest.mutable_tables() = saved.tables();
  return absl::OkStatus();
}

absl::StatusOr<DenseSync::Commit> Replica::Load(const Checkpoint& checkpoint,
                                                proto::LoadRequest& request) {
  TableList tables;
  for (const Weight& weight : weights_)
    tables.push_back(std::make_shared<SparseTable>(weight.table.spec));
  request.set_tables(proto::LoadRequest::DENSE);
  ASSIGN_OR_RETURN(const LoadedTables loaded, LoadTables(request, checkpoint, tables, {}, {}));
  request.set_tables(proto::LoadRequest::SPARSE);
  const std::vector<size_t> members =
      DenseWhere(view_.layout(), [&](size_t i) { return loaded.tables[i] != tables[i]; });
  for (size_t i : members) {
    if (loaded.tables[i]->rows() == std::ssize(weights_[i].table.slice_ids)) continue;
    return BadInput(checkpoint.folder().string(), ": nothing was loaded, as it lacks values of ",
                    dense_[i].name);
  }
  return [this, loaded, members](proto::LoadResponse& names) {
    const TableList& tables = loaded.tables;
    names.MergeFrom(loaded.report);
    Packed values(view_.layout(), members);
    values.buffer = view_.device().AllocateHost(values.bytes());
    for (size_t i : members) {
      Weight& weight = weights_[i];
      tables[i]->Gather(weight.table.slice_ids, values[i].data());
      weight.updates = tables[i]->updates();
      const Buffer state =
          view_.device().AllocateHost(weight.updates > 0 ? weight.state_bytes() : 0);
      if (state.size() > 0)
        tables[i]->GatherState(weight.table.slice_ids, state.As<float>().data());
      weight.state = view_.device().ToDevice(state);
    }
    Upload(view_, std::move(values));
    return view_.device().Wait();
  };
}

}  // namespace shardline
