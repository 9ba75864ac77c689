#include "models/psenet/detector.h"

#include <algorithm>
#include <utility>

#include "common/log.h"
#include "common/random.h"
#include "models/modules.h"
#include "models/pretrained.h"
#include "models/psenet/loss.h"
#include "models/psenet/metric.h"
#include "models/psenet/network.h"
#include "models/psenet/prediction_files.h"
#include "models/tensor_view.h"
#include "worker/torch/transfer.h"

namespace shardline::psenet {
namespace {

using at::Tensor;

struct SceneBatch : Model::Batch {
  // For training.
  Samples samples;
  // For inference.
  std::vector<std::pair<const Scene*, cv::Mat>> images;
};

class Detector : public Model {
 public:
  Detector(SceneSplits scenes, const DetectorSettings& settings, uint64_t seed)
      : scenes_(std::move(scenes)), settings_(settings), network_(settings.shape, seed) {
    LogInfo("PSENet has ", CountParameters(network_), " parameters");
  }

  torch::nn::Module& network() override { return network_; }
  std::vector<Embedding> embeddings() const override { return {}; }
  int64_t SampleCount(Split split) const override {
    return std::ssize(scenes_[static_cast<int>(split)]);
  }

  uint64_t DataFingerprint() const override {
    return FingerprintOf(scenes_[static_cast<int>(Split::kTrain)]);
  }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                              uint64_t key) const override {
    auto batch = std::make_unique<SceneBatch>();
    for (int64_t sample : samples) {
      const Scene& scene = scenes_[static_cast<int>(split)][sample];
      ASSIGN_OR_RETURN(const cv::Mat image, scene.Read());
      if (split == Split::kTrain) {
        settings_.sampling.Append(image, *scene.truth, Key(key, sample), batch->samples);
      } else {
        batch->images.emplace_back(&scene, image);
      }
    }
    return batch;
  }

  Tensor Loss(const Batch& batch, const std::vector<Tensor>&) override {
    const auto& [pixels, targets, mask] = static_cast<const SceneBatch&>(batch).samples;
    const int side = settings_.sampling.side;
    const Tensor logits = Logits(pixels, side);
    return psenet::Loss(logits, Upload(TensorOver(targets, logits.sizes()), logits.device()),
                        Upload(TensorOver(mask, {logits.size(0), side, side}), logits.device()))
        .Total();
  }

  std::vector<double> Tally(const Batch& batch, const std::vector<Tensor>& rows) override {
    // Only writing files can fail.
    return *Predict(batch, rows, {});
  }

  absl::StatusOr<std::vector<double>> Predict(const Batch& batch, const std::vector<Tensor>&,
                                              const std::filesystem::path& folder) override {
    Matches matches;
    double scored = 0;
    for (const auto& [scene, image] : static_cast<const SceneBatch&>(batch).images) {
      const std::vector<TextBox> boxes = Detect(image);
      if (!folder.empty()) RETURN_IF_ERROR(WritePredictions(scene->name, image, boxes, folder));
      if (!scene->truth) continue;
      matches.Add(*scene->truth, boxes);
      ++scored;
    }
    return std::vector{scored, matches.matched, matches.words, matches.detections};
  }

  Metrics Summarize(std::span<const double> totals) const override {
    if (totals[0] == 0) return {};
    const Matches matches{totals[1], totals[2], totals[3]};
    return {{"hmean", matches.Hmean()},
            {"precision", matches.Precision()},
            {"recall", matches.Recall()}};
  }

  std::string main_metric() const override { return "hmean"; }
  std::vector<std::string> headline_metrics() const override {
    return {"hmean", "precision", "recall"};
  }

 private:
  Tensor Logits(const std::vector<float>& pixels, int side) const {
    const int64_t count = std::ssize(pixels) / 3 / side / side;
    return network_.Forward(Upload(TensorOver(pixels, {count, side, side, 3}), DeviceOf(network_))
                                .permute({0, 3, 1, 2}));
  }

  // One image at a time, as each takes gigabytes at the usual size.
  std::vector<TextBox> Detect(const cv::Mat& image) const {
    const Decoding& decoding = settings_.decoding;
    const std::vector<float> pixels = WholeImageInput(image, decoding.side);
    const Tensor logits = Logits(pixels, decoding.side).to(at::kCPU, at::kFloat).contiguous();
    return decoding.Boxes(std::span(logits.const_data_ptr<float>(), logits.numel()),
                          std::max(image.rows, image.cols));
  }

  const SceneSplits scenes_;
  const DetectorSettings settings_;
  Network network_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> MakeDetector(SceneSplits scenes,
                                                    const DetectorSettings& settings, uint64_t seed,
                                                    const std::filesystem::path& backbone) {
  auto detector = std::make_unique<Detector>(std::move(scenes), settings, seed);
  if (!backbone.empty())
    RETURN_IF_ERROR(LoadPretrained(detector->network(), kBackbonePrefix, backbone));
  return detector;
}

}  // namespace shardline::psenet
