// The mode geo. A trainer works in rounds: it copies weights from the pservers, a row when it first
// needs it, takes some steps on the copy, and sends the change divided by the number of trainers.
// The pservers only add. The optimizer's state is the trainer's own, and lasts from round to round.
#pragma once

#include "proto/table.pb.h"
#include "worker/sync/dense_sync.h"
#include "worker/sync/row_sync.h"

namespace shardline {

// That of the tables on the pservers, which subtract what they are sent.
inline UpdateRule GeoSharedRule() { return {Sgd{.lr = 1}}; }

// The references must outlive the results.
absl::StatusOr<std::unique_ptr<DenseSync>> MakeGeoWeights(Client& client, ModelView& view,
                                                          const UpdateRule& rule);
absl::StatusOr<std::unique_ptr<RowSync>> MakeGeoRows(Client& client, const WeightLayout& layout,
                                                     const DistributeOptions& options);

// Turns the values at a round's `start` into this trainer's share of their fall since.
void TakeShareOfFall(std::span<float> start, std::span<const float> end, int trainers);

// A copy of one table's optimizer state on the pservers, under ids that depend on the rank, where
// checkpoints and a restarted trainer find it. An optimizer without state needs none.
class GeoState {
 public:
  // `local` describes the trainer's own table.
  static absl::StatusOr<GeoState> Open(Client& client, const proto::TableSpec& local,
                                       Retention retention);

  size_t floats_per_row() const { return floats_per_row_; }
  absl::Status Download(std::span<const uint64_t> ids, std::span<float> state) const;
  absl::StatusOr<int64_t> DownloadUpdates() const;
  void Upload(std::span<const uint64_t> ids, std::span<const float> state, int64_t updates,
              Outgoing& push) const;
  // That of every trainer.
  absl::Status Delete(std::span<const uint64_t> ids) const;

 private:
  std::vector<uint64_t> OwnIds(std::span<const uint64_t> ids) const {
    return IdsOf(client_->rank(), ids);
  }
  static std::vector<uint64_t> IdsOf(int rank, std::span<const uint64_t> ids);

  Client* client_ = nullptr;
  size_t floats_per_row_ = 0;
  Table state_;
  Table updates_;
  // Of its count of updates.
  uint64_t id_ = 0;
};

}  // namespace shardline
