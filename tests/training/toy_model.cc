// Linked into `shardline` in place of its models: a small regression with all that a mode has to
// handle. It has batch norm over a dense tensor and over each sample's 0 to 2 points, an embedding,
// a parameter that few batches use and one that none does. toy.py has its twin, and its data.
#include <thread>

#include "absl/strings/str_join.h"
#include "checkpoint/safetensors.h"
#include "common/log.h"
#include "common/mutex.h"
#include "models/registry.h"
#include "shardline/torch/batch_norm.h"

namespace shardline {
namespace {

using at::Tensor;

constexpr int64_t kHeldOut = 10;
constexpr int64_t kRareEvery = 11;
constexpr uint64_t kIds = 7;

struct Settings {
  bool batch_norm = false;
  bool weighted = false;
  double dropout = 0;
  double offset = 0;
  int spare = 2;
  int block_at = 0;
  int load_ms = 0;
};

struct ToyBatch : Model::Batch {
  std::vector<int64_t> samples;
};

class Toy : public Model {
 public:
  Toy(const Safetensors& file, const Settings& settings) : settings_(settings) {
    const auto read = [&](const std::string& name, at::IntArrayRef shape) {
      const std::span<const float> values = file.Get<float>(name).value();
      return at::tensor(at::ArrayRef(values.data(), values.size())).view(shape);
    };
    const auto parameter = [&](const std::string& name, at::IntArrayRef shape) {
      return network_.register_parameter(name, read(name, shape) + settings.offset);
    };
    grids_ = read("grids", {-1, 4, 3});
    points_ = read("points", {-1, 2, 3});
    targets_ = read("targets", {-1});
    grid_weight_ = parameter("grid_weight", {4, 4});
    point_weight_ = parameter("point_weight", {3, 4});
    network_.register_parameter("spare", at::ones({settings.spare}));
    rare_ = parameter("rare", {4});
    head_ = parameter("head", {4});
    if (settings.batch_norm) {
      grid_norm_ = network_.register_module("grid_norm", std::make_shared<BatchNorm>(4));
      point_norm_ = network_.register_module("point_norm", std::make_shared<BatchNorm>(4));
    }
  }

  torch::nn::Module& network() override { return network_; }
  std::vector<Embedding> embeddings() const override { return {{"table", 4, 0}}; }

  // The first samples are also those of the other splits.
  int64_t SampleCount(Split split) const override {
    return split == Split::kTrain ? targets_.size(0) : kHeldOut;
  }

  absl::StatusOr<std::unique_ptr<Batch>> Load(Split, std::span<const int64_t> samples,
                                              uint64_t) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(settings_.load_ms));
    auto batch = std::make_unique<ToyBatch>();
    batch->samples.assign(samples.begin(), samples.end());
    std::vector<uint64_t>& ids = batch->embedding_ids.emplace_back();
    for (int64_t sample : samples) ids.push_back(sample % kIds);
    if (settings_.weighted) batch->weight = Weights(*batch).sum().item<double>();
    return batch;
  }

  Tensor Loss(const Batch& base, const std::vector<Tensor>& rows) override {
    const auto& batch = static_cast<const ToyBatch&>(base);
    LogInfo("pass: ", absl::StrJoin(batch.samples, ","));
    if (++passes_ == settings_.block_at) AwaitFile("go");
    const Tensor weights = Weights(batch);
    return (Errors(batch, rows[0]) * weights).sum() / weights.sum().clamp_min(1);
  }

  std::vector<double> Tally(const Batch& base, const std::vector<Tensor>& rows) override {
    const Tensor errors = Errors(static_cast<const ToyBatch&>(base), rows[0]);
    return {errors.sum().item<double>(), static_cast<double>(errors.numel())};
  }

  Metrics Summarize(std::span<const double> totals) const override {
    return {{"score", -totals[0] / totals[1]}};
  }
  std::string main_metric() const override { return "score"; }

 private:
  static void AwaitFile(const std::string& name) {
    const Deadline deadline = After(absl::Minutes(2));
    while (!IsFile(name) && Now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

  Tensor Weights(const ToyBatch& batch) const {
    const Tensor samples = at::tensor(batch.samples);
    return (settings_.weighted ? samples % 4 : at::ones_like(samples)).to(at::kFloat);
  }

  Tensor Errors(const ToyBatch& batch, const Tensor& rows) {
    const Tensor samples = at::tensor(batch.samples);
    const std::vector<Tensor> present = at::where(at::arange(2) < (samples % 3).unsqueeze(1));
    Tensor grids = at::matmul(grid_weight_, grids_.index_select(0, samples));
    Tensor points =
        at::mm(points_.index_select(0, samples).index({present[0], present[1]}), point_weight_);
    if (settings_.batch_norm) {
      grids = (*grid_norm_)(grids);
      points = (*point_norm_)(points);
    }
    Tensor hidden =
        (grids.tanh().mean(2) + rows).index_add(0, present[0], points.tanh().to(at::kFloat));
    const Tensor rare = samples % kRareEvery == 0;
    if (rare.any().item<bool>()) hidden = hidden + rare.unsqueeze(1) * rare_;
    hidden = at::dropout(hidden, settings_.dropout, network_.is_training());
    return (at::mv(hidden, head_) - targets_.index_select(0, samples)).square();
  }

  const Settings settings_;
  torch::nn::Module network_;
  Tensor grids_, points_, targets_;
  Tensor grid_weight_, point_weight_, rare_, head_;
  std::shared_ptr<BatchNorm> grid_norm_, point_norm_;
  int passes_ = 0;
};

class ToyRecipe : public Recipe {
 public:
  void AddTo(Options& options, Task) override {
    options.Add("batch_norm", &settings_.batch_norm, "Use batch norm.").Saved();
    options.Add("weighted", &settings_.weighted, "Sample i counts i % 4 times in the loss.");
    options.Add("dropout", &settings_.dropout, "The rate of dropout.");
    options.Add("offset", &settings_.offset, "Added to the first weights.");
    options.Add("spare", &settings_.spare, "The size of the parameter that is never used.");
    options.Add("block_at", &settings_.block_at, "This pass waits for a file called go.");
    options.Add("load_ms", &settings_.load_ms, "How long a batch takes to load.");
  }

  absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) override {
    const std::string& data = request.data;
    ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(data));
    ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Parse(std::move(mapped), data));
    return std::make_unique<Toy>(file, settings_);
  }

 private:
  Settings settings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Recipe>> MakeRecipe(std::string_view) {
  return std::make_unique<ToyRecipe>();
}

std::string ModelNames() { return "toy"; }

}  // namespace shardline
