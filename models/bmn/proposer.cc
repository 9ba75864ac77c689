#include "models/bmn/proposer.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "common/log.h"
#include "common/random.h"
#include "models/bmn/labels.h"
#include "models/bmn/loss.h"
#include "models/bmn/metric.h"
#include "models/bmn/network.h"
#include "models/bmn/prediction_files.h"
#include "models/modules.h"
#include "models/tensor_view.h"
#include "worker/torch/transfer.h"

namespace shardline::bmn {
namespace {

using at::Tensor;

// A tally has the number of videos, each of these times that number, and then Recall's.
constexpr auto kLossNames = std::to_array<const char*>(
    {"loss", "start_loss", "end_loss", "regression_loss", "classification_loss"});

struct VideoBatch : Model::Batch {
  std::vector<const Video*> videos;
  // [videos, steps, channels].
  std::vector<float> features;
  Labels labels;
  std::vector<float> draws;
};

// Of a contiguous tensor.
std::span<const float> Row(const Tensor& tensor, int64_t row) {
  const size_t size = tensor[0].numel();
  return {tensor.const_data_ptr<float>() + row * size, size};
}

class Proposer : public Model {
 public:
  Proposer(Dataset dataset, const ProposerSettings& settings, uint64_t seed)
      : dataset_(std::move(dataset)),
        channels_(settings.shape.channels),
        steps_(settings.shape.matching.steps),
        durations_(settings.shape.matching.durations),
        nms_(settings.nms),
        candidate_folder_(settings.candidate_folder),
        network_(settings.shape, seed) {
    LogInfo("BMN has ", CountParameters(network_), " parameters");
  }

  torch::nn::Module& network() override { return network_; }
  std::vector<Embedding> embeddings() const override { return {}; }
  int64_t SampleCount(Split split) const override { return std::ssize(dataset_.Videos(split)); }

  uint64_t DataFingerprint() const override { return dataset_.Fingerprint(Split::kTrain); }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split split, std::span<const int64_t> samples,
                                              uint64_t key) const override {
    auto batch = std::make_unique<VideoBatch>();
    for (int64_t sample : samples) {
      const Video& video = dataset_.Videos(split)[sample];
      ASSIGN_OR_RETURN(const std::vector<float> features,
                       dataset_.Features(video, steps_, channels_));
      batch->videos.push_back(&video);
      batch->features.insert(batch->features.end(), features.begin(), features.end());
      batch->labels.Append(video, steps_, durations_);
    }
    Random random(key);
    batch->draws.resize(size_t{2} * durations_ * steps_);
    for (float& draw : batch->draws) draw = (random.Signed() + 1) / 2;
    return batch;
  }

  Tensor Loss(const Batch& base, const std::vector<Tensor>&) override {
    const auto& batch = static_cast<const VideoBatch&>(base);
    return LossOf(Forward(batch), batch).Total();
  }

  std::vector<double> Tally(const Batch& batch, const std::vector<Tensor>& rows) override {
    // Only writing files can fail.
    return *Predict(batch, rows, {});
  }

  absl::StatusOr<std::vector<double>> Predict(const Batch& base, const std::vector<Tensor>&,
                                              const std::filesystem::path& folder) override {
    const auto& batch = static_cast<const VideoBatch&>(base);
    const Outputs outputs = Forward(batch);
    const Tensor starts = outputs.starts.cpu().contiguous();
    const Tensor ends = outputs.ends.cpu().contiguous();
    const Tensor confidence = (outputs.regression * outputs.classification).cpu().contiguous();
    const PredictionFiles files(folder, candidate_folder_);
    Recall recall;
    for (int64_t i = 0; i < std::ssize(batch.videos); ++i) {
      const Video& video = *batch.videos[i];
      const auto candidates = Candidates(Row(starts, i), Row(ends, i), Row(confidence, i));
      const auto proposals = nms_.Select(candidates, video.duration);
      if (!folder.empty()) RETURN_IF_ERROR(files.WriteVideo(video, candidates, proposals));
      recall.Add(video.segments, proposals);
    }

    const bmn::Loss loss = LossOf(outputs, batch);
    const auto videos = static_cast<double>(batch.videos.size());
    std::vector<double> tally = {videos};
    for (const Tensor& term :
         {loss.Total(), loss.start, loss.end, loss.regression, loss.classification}) {
      tally.push_back(videos * term.item<double>());
    }
    std::ranges::copy(recall.ToTally(), std::back_inserter(tally));
    return tally;
  }

  absl::Status JoinPredictions(const std::filesystem::path& folder) const override {
    const PredictionFiles files(folder, candidate_folder_);
    for (const Subset& subset : dataset_.splits) {
      if (!subset.videos.empty())
        RETURN_IF_ERROR(files.WriteResults(subset.videos, subset.name, nms_));
    }
    return absl::OkStatus();
  }

  Metrics Summarize(std::span<const double> totals) const override {
    Metrics metrics = Recall::FromTally(totals.subspan(1 + kLossNames.size())).Score();
    if (metrics.empty()) return metrics;
    for (size_t i = 0; i < kLossNames.size(); ++i)
      metrics[kLossNames[i]] = totals[1 + i] / totals[0];
    return metrics;
  }

  std::string main_metric() const override { return "auc"; }
  std::vector<std::string> headline_metrics() const override { return {"auc", "ar@100"}; }

 private:
  Tensor Place(const std::vector<float>& values, at::IntArrayRef shape) const {
    return Upload(TensorOver(values, shape), DeviceOf(network_));
  }

  Outputs Forward(const VideoBatch& batch) const {
    return network_.Forward(
        Place(batch.features, {std::ssize(batch.videos), steps_, channels_}).transpose(1, 2));
  }

  bmn::Loss LossOf(const Outputs& outputs, const VideoBatch& batch) const {
    const auto& [starts, ends, overlaps] = batch.labels;
    return {
        outputs,
        {Place(starts, outputs.starts.sizes()), Place(ends, outputs.ends.sizes()),
         Place(overlaps, outputs.regression.sizes()), Place(batch.draws, {2, durations_, steps_})}};
  }

  const Dataset dataset_;
  const int channels_;
  const int steps_;
  const int durations_;
  const SoftNms nms_;
  const std::filesystem::path candidate_folder_;
  Network network_;
};

}  // namespace

std::unique_ptr<Model> MakeProposer(Dataset dataset, const ProposerSettings& settings,
                                    uint64_t seed) {
  return std::make_unique<Proposer>(std::move(dataset), settings, seed);
}

}  // namespace shardline::bmn
