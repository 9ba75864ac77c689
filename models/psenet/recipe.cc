#include "models/psenet/recipe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "models/psenet/dataset.h"
#include "models/psenet/demo.h"
#include "models/psenet/detector.h"
#include "opencv2/core/utility.hpp"

namespace shardline::psenet {
namespace {

constexpr int kMaxSide = 8192;
constexpr int kMaxWidth = 1 << 14;

// MindSpore's names for our settings.
constexpr std::pair<const char*, const char*> kSynonyms[] = {
    {"KERNEL_NUM", "kernel_num"},
    {"TRAIN_MIN_SCALE", "min_scale"},
    {"TRAIN_LONG_SIZE", "train_size"},
    {"INFER_LONG_SIZE", "infer_size"},
    {"BACKBONE_LAYER_NUMS", "backbone_blocks"},
    {"BACKBONE_IN_CHANNELS", "backbone_in_channels"},
    {"BACKBONE_OUT_CHANNELS", "backbone_channels"},
    {"NECK_OUT_CHANNEL", "neck_channels"},
    {"BASE_LR", "lr"},
    {"TRAIN_TOTAL_ITER", "lr_decay_steps"},
    {"WARMUP_STEP", "warmup_steps"},
    {"WARMUP_RATIO", "warmup_ratio"},
    {"TRAIN_BATCH_SIZE", "batch_size"},
    {"TRAIN_REPEAT_NUM", "epochs"},
    {"EPOCH_NUM", "epochs"},
    {"TRAIN_DROP_REMAINDER", "drop_last"},
    {"TRAIN_ROOT_DIR", "train_root"},
    {"TEST_ROOT_DIR", "test_root"},
    {"TRAIN_MODEL_SAVE_PATH", "output"},
};

class PseNetRecipe : public Recipe {
 public:
  void SetDefaults(TrainOptions& loop) const override {
    loop.seed = 1;
    loop.batch_size = 4;
    loop.epochs = 1800;
    loop.drop_last = true;
    loop.updates.sync_batch_norm = false;
    loop.optimizer = "momentum";
    loop.momentum = 0.99;
    loop.weight_decay = 5e-4;
    loop.lr = 2e-3;
    loop.lr_decay = "cosine";
    loop.warmup_steps = 620;
    loop.warmup_ratio = 1.0 / 3;
    loop.steps_per_save = 1875;
    loop.keep_checkpoints = 2;
    loop.steps_per_log = 10;
  }

  void AddTo(Options& options, Task) override {
    options_ = &options;
    dataset_.AddTo(options);
    AddNetworkFlags(options);
    AddImageFlags(options);
    options.Add("run_distribute", &distribute_, "Refuse to start without role variables.");
    options.Add("device_num", &devices_, "Refuse to start unless the job has this many trainers.")
        .Range(1);
    for (const auto& [other, name] : kSynonyms) options.AddSynonym(other, name);
    options.Ignore({"INFERENCE", "TEST_BUFFER_SIZE", "TEST_DROP_REMAINDER", "device_id"});
  }

  absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) override {
    if (request.task == Task::kTrain) RETURN_IF_ERROR(CheckJob(request.cluster));
    if (request.task == Task::kTrain && request.data == "demo") FitDefaultsToDemo(request.loop);
    RETURN_IF_ERROR(ResolveShape());
    // The loop's own threads load batches side by side.
    cv::setNumThreads(1);
    ASSIGN_OR_RETURN(SceneSplits scenes, dataset_.Open(request.task, request.data));
    const auto& [train, validation, test] = scenes;
    request.loop.tests_on_training_data =
        std::ranges::equal(train, test, {}, &Scene::path, &Scene::path) &&
        std::ranges::equal(train, test, {}, &Scene::name, &Scene::name);
    return MakeDetector(std::move(scenes), settings_, request.loop.seed,
                        request.StartsAfresh() ? pretrained_ : "");
  }

 private:
  void AddNetworkFlags(Options& options) {
    NetworkShape& shape = settings_.shape;
    options.Add("pre_trained", &pretrained_,
                "A torchvision or timm ResNet-50, as safetensors, to start the backbone from.");
    options.Add("kernel_num", &shape.maps, "Maps: the text, and ever smaller kernels.")
        .Range(2, 64)
        .Saved();
    options.Add("backbone_blocks", &shape.blocks, "Bottlenecks in each of the four stages.")
        .Range(1, 64)
        .Saved();
    options.Add("backbone_channels", &shape.widths, "The output channels of each stage.")
        .Range(4, kMaxWidth)
        .Saved();
    options
        .Add("backbone_in_channels", &stage_inputs_,
             "Their input channels, of which only the first, 64 by default, is free.")
        .Range(1, kMaxWidth)
        .Saved();
    options.Add("neck_channels", &shape.neck, "Channels of the feature pyramid.")
        .Range(1, kMaxWidth)
        .Saved();
  }

  void AddImageFlags(Options& options) {
    auto& [shape, sampling, decoding] = settings_;
    options.Add("train_size", &sampling.side, "The side of a training crop, a multiple of 32.")
        .Range(kStride, kMaxSide)
        .Saved();
    options
        .Add("augment", &sampling.augment,
             "Scale, mirror, turn, crop and recolour. Otherwise train on whole images, at "
             "--train_size.")
        .Saved();
    options.Add("scales", &sampling.scales, "The factors from which augmentation picks one.")
        .Range(0.01, 8)
        .Saved();
    options
        .Add("min_scale", &sampling.min_scale,
             "The size of the smallest kernel, against its word's.")
        .Range(0, 1)
        .Saved();
    options
        .Add("infer_size", &decoding.side,
             "The longer side at which boxes are found, a multiple of 32.")
        .Range(kStride, kMaxSide)
        .Saved();
    options
        .Add("min_area", &decoding.min_area,
             "Drop regions with fewer pixels, as counted at a side of 1920.")
        .Range(0)
        .Saved();
    options.Add("min_score", &decoding.min_score, "Drop regions whose mean probability is lower.")
        .Range(0, 1)
        .Saved();
  }

  absl::Status CheckJob(const Cluster& cluster) const {
    if (distribute_ && cluster.variables.empty()) {
      return BadInput(
          "--run_distribute needs role variables; start the job with `shardline launch --trainers "
          "N`");
    }
    if (options_->SourceOf("device_num") != Source::kDefault && devices_ != cluster.trainers) {
      return BadInput("--device_num is ", devices_, ", but the job's trainer count is ",
                      cluster.trainers);
    }
    return absl::OkStatus();
  }

  // The full recipe would take days.
  void FitDefaultsToDemo(TrainOptions& loop) {
    const auto fit = [&](std::string_view name, auto& setting, auto value) {
      if (options_->SourceOf(name) == Source::kDefault) setting = value;
    };
    fit("train_size", settings_.sampling.side, kDemoSide);
    fit("infer_size", settings_.decoding.side, kDemoSide);
    fit("augment", settings_.sampling.augment, false);
    fit("momentum", loop.momentum, 0.9);
    fit("lr", loop.lr, 0.02);
    fit("warmup_steps", loop.warmup_steps, 0);
    if (loop.steps == 0) fit("epochs", loop.epochs, 6);
  }

  absl::Status ResolveShape() {
    auto& [shape, sampling, decoding] = settings_;
    for (const auto& [flag, side] :
         {std::pair{"--train_size", sampling.side}, {"--infer_size", decoding.side}}) {
      if (side % kStride != 0)
        return BadInput(flag, " must be a multiple of ", kStride, ", not ", side);
    }
    if (shape.blocks.size() != kStages || shape.widths.size() != kStages) {
      return BadInput("--backbone_blocks and --backbone_channels need ", kStages, " numbers each");
    }
    sampling.kernels = shape.maps;
    if (stage_inputs_.empty()) return absl::OkStatus();
    shape.stem = stage_inputs_[0];
    const std::vector<int> expected = {shape.stem, shape.widths[0], shape.widths[1],
                                       shape.widths[2]};
    if (stage_inputs_ == expected) return absl::OkStatus();
    return BadInput("--backbone_in_channels must follow from --backbone_channels, as ",
                    absl::StrJoin(expected, ","), " does");
  }

  const Options* options_ = nullptr;
  DatasetFlags dataset_;
  DetectorSettings settings_;
  std::vector<int> stage_inputs_;
  std::string pretrained_;
  bool distribute_ = false;
  int devices_ = 1;
};

}  // namespace

std::unique_ptr<Recipe> MakeRecipe() { return std::make_unique<PseNetRecipe>(); }

}  // namespace shardline::psenet
