#include <algorithm>

#include "worker/sync/geo.h"
#include "worker/sync/replica.h"

namespace shardline {
namespace {

class GeoWeights final : public Replica {
 public:
  GeoWeights(Client& client, ModelView& view, DenseTables shared)
      : Replica(view, nullptr, /*trainers=*/1, /*needs_norm=*/false),
        client_(client),
        shared_(std::move(shared)) {}

  absl::Status Resume(int64_t steps) override {
    states_.clear();
    for (Weight& weight : weights_) {
      ASSIGN_OR_RETURN(states_.emplace_back(), GeoState::Open(client_, weight.table.spec, {}));
      ASSIGN_OR_RETURN(weight.updates, steps > 0 ? states_.back().DownloadUpdates() : 0);
      const Buffer state =
          view_.device().AllocateHost(weight.updates > 0 ? weight.state_bytes() : 0);
      RETURN_IF_ERROR(states_.back().Download(weight.table.slice_ids, state.As<float>()));
      weight.state = view_.device().ToDevice(state);
    }
    return Replica::Resume(steps);
  }

  Packed Wanted(bool /*all*/, std::vector<Rows<float>>& reads) override {
    return shared_.RoomFor(DenseWhere(view_.layout()), reads);
  }

  void Land(const Packed& pulled) override {
    Upload(view_, start_ = pulled);
    KeepStatistics();
  }

  absl::Status Drain(Outgoing& push) override {
    ASSIGN_OR_RETURN(auto downloaded, DownloadAll());
    const auto& [states, end] = downloaded;
    for (size_t i : end.members()) {
      if (!view_.layout().dense[i].statistic) {
        TakeShareOfFall(start_[i], end[i], client_.trainers());
      } else if (std::ranges::equal(start_[i], end[i])) {
        continue;
      } else {
        std::ranges::transform(end[i], start_[i].begin(), std::negate());
      }
      push.AddTensor(shared_[i], start_[i], start_.buffer);
      states_[i].Upload(weights_[i].table.slice_ids, states[i].As<float>(), weights_[i].updates,
                        push);
    }
    start_ = end;
    return absl::OkStatus();
  }

  // Within a round, a change travels with the round's own. Between rounds it replaces the job's.
  absl::Status TakeUpChanges() override {
    ASSIGN_OR_RETURN(const Packed now, Download(view_));
    RETURN_IF_ERROR(
        shared_.Assign(DenseWhere(view_.layout(),
                                  [&](size_t i) { return !std::ranges::equal(start_[i], now[i]); }),
                       now));
    start_ = now;
    return absl::OkStatus();
  }

  absl::Status Save(const std::filesystem::path&, proto::Manifest&) override {
    return absl::OkStatus();
  }
  absl::StatusOr<Commit> Load(const Checkpoint& checkpoint, proto::LoadRequest& request) override {
    return DenseSync::Load(checkpoint, request);  // NOLINT(bugprone-parent-virtual-call)
  }

 private:
  Client& client_;
  const DenseTables shared_;
  std::vector<GeoState> states_;
  // The weights when the round began, on the host.
  Packed start_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DenseSync>> MakeGeoWeights(Client& client, ModelView& view,
                                                          const UpdateRule& rule) {
  ASSIGN_OR_RETURN(DenseTables shared, DenseTables::Open(client, view, GeoSharedRule()));
  auto made = std::make_unique<GeoWeights>(client, view, std::move(shared));
  RETURN_IF_ERROR(made->Start(rule, /*leads=*/true));
  return made;
}

}  // namespace shardline
