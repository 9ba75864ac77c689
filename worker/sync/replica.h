#pragma once

#include <vector>

#include "rpc/table_spec.h"
#include "worker/client/open_table.h"
#include "worker/sync/dense_sync.h"

namespace shardline {

// The model's own tensors are the weights, and the optimizer's state lies beside them on the
// device. With several trainers each applies the same sum of gradients, so their replicas stay the
// same.
class Replica : public DenseSync {
 public:
  // `buckets` is null for a trainer that steps by itself. The arguments must outlive the object.
  Replica(ModelView& view, GradientBuckets* buckets, int trainers, bool needs_norm)
      : view_(view),
        dense_(view.layout().dense),
        buckets_(buckets),
        trainers_(trainers),
        needs_norm_(needs_norm) {}

  // Comes first. With buckets every trainer calls it, and takes the weights of the one that
  // `leads`.
  absl::Status Start(const UpdateRule& rule, bool leads);

  absl::Status Contribute(float scale, proto::StepReport& report) override;
  absl::StatusOr<double> Reduce(const Vote& vote) override;
  absl::Status Apply(const Vote& vote, float factor, int64_t step, Outgoing& push) override;
  void Tune(const proto::Tuning& tuning) override;
  absl::Status Save(const std::filesystem::path& draft, proto::Manifest& manifest) override;
  absl::StatusOr<Commit> Load(const Checkpoint& checkpoint, proto::LoadRequest& request) override;
  absl::Status Resume(int64_t steps) override;

 protected:
  struct Weight {
    size_t state_bytes() const {
      return table.slice_ids.size() * StateShapeOf(table.spec).floats() * sizeof(float);
    }

    // As a checkpoint has it.
    internal::OpenTable table;
    // Laid out as in UpdateTask, and empty before the first update.
    Buffer state;
    int64_t updates = 0;
    // This step's.
    const float* gradient = nullptr;
    // Of a statistic: whether it is finite now, and whether the last step changed it.
    bool finite = true;
    bool live = false;
  };

  // The optimizer's state on the host, by weight, and then the weights. Waits for the device.
  absl::StatusOr<std::pair<std::vector<Buffer>, Packed>> DownloadAll();
  // Notes the statistics as they are now, for a skipped step to go back to.
  void KeepStatistics();
  // Adds the `copies` that average the statistics, or take them back, and lists those `written`.
  void SettleStatistics(const Vote& vote, std::vector<CopyTask>& copies,
                        std::vector<size_t>& written);

  ModelView& view_;
  std::vector<Weight> weights_;
  const std::vector<WeightLayout::Dense>& dense_;
  GradientBuckets* const buckets_;

 private:
  const int trainers_;
  const bool needs_norm_;
  Packed kept_statistics_;
  int64_t steps_ = 0;
  // This step's.
  float scale_ = 1;
  double squares_ = 0;
};

}  // namespace shardline
