#include <utility>

#include "worker/sync/dense_sync.h"

namespace shardline {
namespace {

class PserverWeights final : public DenseSync {
 public:
  PserverWeights(ModelView& view, DenseTables tables)
      : view_(view),
        dense_(view.layout().dense),
        tables_(std::move(tables)),
        weights_(dense_.size()) {}

  absl::Status Contribute(float scale, proto::StepReport& report) override {
    scale_ = scale;
    weight_ = report.weight();
    squares_ = 0;
    std::vector<CopyTask> gradients(dense_.size());
    for (size_t i = 0; i < dense_.size(); ++i) {
      weights_[i].gradient = weight_ > 0 && !dense_[i].statistic ? view_.gradient(i) : nullptr;
      if (weights_[i].gradient != nullptr)
        gradients[i] = {weights_[i].gradient, nullptr, dense_[i].size, scale};
    }
    ASSIGN_OR_RETURN(const Summaries found, Examine(std::move(gradients)));
    for (size_t i = 0; i < dense_.size(); ++i) {
      const bool measured = weight_ > 0 && weights_[i].changed();
      report.add_used(measured || weights_[i].gradient != nullptr);
      if (!HasFiniteSum(measured ? weights_[i].now : found[i])) report.set_finite(false);
      squares_ += found[i].squares;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Reduce(const Vote& /*vote*/) override { return squares_; }

  absl::Status Apply(const Vote& vote, float factor, int64_t /*step*/, Outgoing& push) override {
    std::vector<size_t> pushed;
    for (size_t i = 0; i < dense_.size(); ++i) {
      Weight& weight = weights_[i];
      const bool used = vote.totals.learns() && vote.used(i);
      weight.live |= used || !HasFiniteSum(weight.now);
      // The job has the change now, or else the next pull takes it back with the skipped step.
      if (weight.live) weight.known = weight.now.checksum;
      if (used && weight_ > 0 && (dense_[i].statistic || weight.gradient != nullptr))
        pushed.push_back(i);
    }
    const auto share = static_cast<float>(weight_ / vote.totals.weight);
    ASSIGN_OR_RETURN(const Packed packed, Download(view_, std::move(pushed), [&](size_t i) {
                       return dense_[i].statistic
                                  ? CopyTask{.from = view_.values(i), .factor = -share}
                                  : CopyTask{.from = weights_[i].gradient,
                                             .factor = scale_ * factor};
                     }));
    for (size_t i : packed.members())
      push.AddTensor(tables_[i], packed[i], packed.buffer, dense_[i].statistic);
    return absl::OkStatus();
  }

  void Tune(const proto::Tuning& tuning) override {
    for (size_t i = 0; i < dense_.size(); ++i) {
      if (!dense_[i].statistic) Client::Tune(tables_[i], tuning.dense());
    }
  }

  Packed Wanted(bool all, std::vector<Rows<float>>& reads) override {
    return tables_.RoomFor(
        DenseWhere(view_.layout(),
                   [&](size_t i) { return all || weights_[i].live || view_.trainable(i); }),
        reads);
  }

  void Land(const Packed& pulled) override {
    const auto summaries = std::make_shared<Summaries>(Upload(view_, pulled));
    for (size_t i : pulled.members()) weights_[i].landed = summaries;
  }

  absl::Status TakeUpChanges() override {
    RETURN_IF_ERROR(Examine(std::vector<CopyTask>(dense_.size())).status());
    ASSIGN_OR_RETURN(
        const Packed changed,
        Download(view_, DenseWhere(view_.layout(), [&](size_t i) { return weights_[i].changed(); }),
                 [&](size_t i) { return CopyTask{view_.values(i)}; }));
    RETURN_IF_ERROR(tables_.Assign(changed.members(), changed));
    for (size_t i : changed.members()) weights_[i].known = weights_[i].now.checksum;
    return absl::OkStatus();
  }

 private:
  struct Weight {
    bool changed() const { return now.checksum != known; }

    const float* gradient = nullptr;
    // Frozen parameters and constant buffers need not travel. Nor must constants be averaged, which
    // would round them.
    bool live = false;
    // The checksum of the values that the job knows of, or else where it will be after a wait.
    uint32_t known = 0;
    std::shared_ptr<const Summaries> landed;
    Summary now{};
  };

  // Runs a task for each weight, and summarises the weights' values in the same launch. Fails if a
  // parameter has changed, which a count of changes would miss if it was done through `.data`.
  absl::StatusOr<Summaries> Examine(std::vector<CopyTask> tasks) {
    for (size_t i = 0; i < dense_.size(); ++i)
      tasks.push_back({view_.values(i), nullptr, dense_[i].size});
    Summaries found = view_.device().Copy(tasks);
    RETURN_IF_ERROR(view_.device().Wait());
    for (size_t i = 0; i < dense_.size(); ++i) {
      Weight& weight = weights_[i];
      if (const auto landed = std::exchange(weight.landed, nullptr))
        weight.known = (*landed)[i].checksum;
      weight.now = found[dense_.size() + i];
      if (dense_[i].statistic || !weight.changed()) continue;
      return BadInput(
          "parameter ", dense_[i].name,
          " was changed in place or replaced, which the pservers would undo; set weights before "
          "distributing the model, load a checkpoint, or use the mode allreduce, hybrid or geo");
    }
    return found;
  }

  ModelView& view_;
  const std::vector<WeightLayout::Dense>& dense_;
  const DenseTables tables_;
  std::vector<Weight> weights_;
  // Of this step.
  float scale_ = 1;
  double weight_ = 0;
  double squares_ = 0;
};

}  // namespace

absl::StatusOr<DenseTables> DenseTables::Open(Client& client, ModelView& view,
                                              const UpdateRule& rule) {
  DenseTables made;
  made.client_ = &client;
  made.view_ = &view;
  ASSIGN_OR_RETURN(const Packed first, Download(view));
  for (size_t i : first.members()) {
    ASSIGN_OR_RETURN(made.tables_.emplace_back(),
                     client.OpenTensor(TensorOptionsOf(view.layout().dense[i], rule), first[i]));
  }
  return made;
}

Packed DenseTables::RoomFor(std::vector<size_t> members, std::vector<Rows<float>>& reads) const {
  Packed room(view_->layout(), std::move(members));
  room.buffer = view_->device().AllocateHost(room.bytes());
  for (size_t i : room.members()) reads.push_back({tables_[i], {}, room[i]});
  return room;
}

absl::Status DenseTables::Assign(std::span<const size_t> members, const Packed& on_host) const {
  std::vector<Rows<const float>> values;
  for (size_t i : members) values.push_back({tables_[i], {}, on_host[i]});
  return values.empty() ? absl::OkStatus() : client_->Assign(values);
}

absl::StatusOr<std::unique_ptr<DenseSync>> KeepOnPservers(Client& client, ModelView& view,
                                                          const UpdateRule& rule) {
  ASSIGN_OR_RETURN(DenseTables tables, DenseTables::Open(client, view, rule));
  return std::make_unique<PserverWeights>(view, std::move(tables));
}

}  // namespace shardline
