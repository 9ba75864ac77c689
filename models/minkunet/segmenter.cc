#include "models/minkunet/segmenter.h"

#include <algorithm>
#include <utility>

#include "common/log.h"
#include "models/minkunet/device_batch.h"
#include "models/minkunet/network.h"
#include "models/minkunet/prediction_files.h"
#include "models/modules.h"
#include "worker/torch/transfer.h"

namespace shardline::minkunet {
namespace {

using at::Tensor;

class Segmenter : public Model {
 public:
  Segmenter(Dataset dataset, const NetworkShape& shape, uint64_t seed)
      : dataset_(std::move(dataset)), network_(shape, seed) {
    LogInfo(shape.architecture.name, " has ", CountParameters(network_), " parameters");
  }

  torch::nn::Module& network() override { return network_; }
  std::vector<Embedding> embeddings() const override { return {}; }
  int64_t SampleCount(Split split) const override { return dataset_.SampleCount(split); }

  uint64_t DataFingerprint() const override {
    return FingerprintOf(dataset_.splits[static_cast<int>(Split::kTrain)]);
  }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                              uint64_t key) const override {
    // A GPU merges the points into voxels itself.
    return dataset_.Load(split, samples, key, /*merge=*/DeviceOf(network_).is_cpu());
  }

  Tensor Loss(const Batch& batch, const std::vector<Tensor>&) override {
    const auto placed = DeviceBatch::Of(static_cast<const ScanBatch&>(batch), DeviceOf(network_));
    return at::cross_entropy_loss(network_.Forward(placed.input), placed.targets, {},
                                  at::Reduction::Sum, kIgnored) /
           std::max(*batch.weight, 1.0);
  }

  std::vector<double> Tally(const Batch& base, const std::vector<Tensor>&) override {
    const auto& batch = static_cast<const ScanBatch&>(base);
    return Confusion(batch, Classify(batch));
  }

  absl::StatusOr<std::vector<double>> Predict(const Batch& base, const std::vector<Tensor>&,
                                              const std::filesystem::path& folder) override {
    const auto& batch = static_cast<const ScanBatch&>(base);
    const Predictions predictions = Classify(batch);
    for (size_t i = 0; i < predictions.size(); ++i) {
      RETURN_IF_ERROR(WritePredictions(batch.points[i].cloud, predictions[i], dataset_.classes,
                                       folder / batch.points[i].scan->name));
    }
    return Confusion(batch, predictions);
  }

  Metrics Summarize(std::span<const double> totals) const override {
    return dataset_.classes.Score(totals);
  }

  std::string main_metric() const override { return "miou"; }
  std::vector<std::string> headline_metrics() const override { return {"miou", "accuracy"}; }

 private:
  // A target for each point of each scan.
  using Predictions = std::vector<std::vector<int32_t>>;

  Predictions Classify(const ScanBatch& batch) const {
    const auto placed = DeviceBatch::Of(batch, DeviceOf(network_));
    const Tensor logits = network_.Forward(placed.input);
    for (int32_t target = 0; target < dataset_.classes.count; ++target) {
      if (!dataset_.classes.IsScored(target)) logits.select(1, target).fill_(-HUGE_VALF);
    }
    Tensor best = logits.argmax(1);
    best = (placed.rows.defined() ? best.index_select(0, placed.rows) : best).cpu();
    const int64_t* of_row = best.const_data_ptr<int64_t>();
    Predictions predictions;
    for (const ScanBatch::Points& points : batch.points) {
      std::vector<int32_t>& own = predictions.emplace_back();
      for (int32_t row : points.rows) own.push_back(row == kNoRow ? kIgnored : of_row[row]);
    }
    return predictions;
  }

  std::vector<double> Confusion(const ScanBatch& batch, const Predictions& predictions) const {
    const int64_t classes = dataset_.classes.count;
    std::vector<double> counts(classes * classes);
    for (size_t scan = 0; scan < predictions.size(); ++scan) {
      const std::vector<int32_t>& targets = batch.points[scan].targets;
      for (size_t i = 0; i < targets.size(); ++i) {
        const int32_t predicted = predictions[scan][i];
        if (targets[i] != kIgnored && predicted != kIgnored)
          ++counts[targets[i] * classes + predicted];
      }
    }
    return counts;
  }

  const Dataset dataset_;
  Network network_;
};

}  // namespace

std::unique_ptr<Model> MakeSegmenter(Dataset dataset, const NetworkShape& shape, uint64_t seed) {
  return std::make_unique<Segmenter>(std::move(dataset), shape, seed);
}

}  // namespace shardline::minkunet
