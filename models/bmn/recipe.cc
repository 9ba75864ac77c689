#include "models/bmn/recipe.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/log.h"
#include "models/bmn/proposer.h"
#include "models/pretrained.h"

namespace shardline::bmn {
namespace {

constexpr int kMaxScale = 4096;
constexpr int kDemoEpochs = 3;
// Checkpoints are an epoch apart, unless that is less.
constexpr int64_t kLeastStepsPerSave = 100;

// Paddle's names for our settings.
constexpr std::pair<const char*, const char*> kSynonyms[] = {
    {"config_file", "config"},
    {"learning_rate", "lr"},
    {"valid_interval", "validate_every"},
    {"save_dir", "output"},
    {"log_interval", "log_per_step"},
    {"MODEL.tscale", "tscale"},
    {"MODEL.dscale", "dscale"},
    {"MODEL.feat_dim", "feat_dim"},
    {"MODEL.prop_boundary_ratio", "prop_boundary_ratio"},
    {"MODEL.num_sample", "num_sample"},
    {"MODEL.num_sample_perbin", "num_sample_perbin"},
    {"MODEL.anno_file", "anno_file"},
    {"MODEL.feat_path", "feat_path"},
    {"TRAIN.subset", "train_subset"},
    {"TRAIN.epoch", "epochs"},
    {"TRAIN.use_gpu", "use_gpu"},
    {"TRAIN.num_gpus", "num_gpus"},
    {"TRAIN.batch_size", "batch_size"},
    {"TRAIN.num_workers", "num_sample_workers"},
    {"TRAIN.use_shuffle", "shuffle"},
    {"TRAIN.learning_rate", "lr"},
    {"TRAIN.learning_rate_decay", "lr_factor"},
    {"TRAIN.lr_decay_iter", "lr_boundaries"},
    {"TRAIN.l2_weight_decay", "weight_decay"},
    {"VALID.subset", "val_subset"},
    {"TEST.subset", "test_subset"},
    {"INFER.subset", "subset"},
    {"INFER.filelist", "filelist"},
};

class BmnRecipe : public Recipe {
 public:
  void SetDefaults(TrainOptions& loop) const override {
    loop.batch_size = 16;
    loop.batch_is_total = true;
    loop.epochs = 9;
    loop.drop_last = true;
    loop.lr = 0.001;
    loop.weight_decay = 1e-4;
    loop.lr_decay = "piecewise";
    loop.lr_boundaries = {4200};
    loop.validate_every = 1;
    loop.steps_per_log = 10;
  }

  void AddTo(Options& options, Task task) override {
    options_ = &options;
    dataset_.AddTo(options);
    AddNetworkFlags(options);
    AddPredictionFlags(options, task);
    options.Add("use_gpu", &use_gpu_, "False is --device cpu.");
    options.Add("use_data_parallel", &data_parallel_,
                "With no role variables, start --num_gpus local trainers.");
    options.Add("num_gpus", &trainers_, "Trainers for --use_data_parallel.").Range(1, 1024);
    for (const auto& [other, name] : kSynonyms) options.AddSynonym(other, name);
    options.AddSynonym("epoch", "epochs", /*unset=*/"0");
    options.Ignore({
        "MODEL.name",
        "VALID.batch_size",
        "VALID.num_gpus",
        "VALID.num_workers",
        "VALID.use_gpu",
        "VALID.use_shuffle",
        "TEST.batch_size",
        "TEST.num_workers",
        "TEST.use_gpu",
        "INFER.batch_size",
        "INFER.num_workers",
        "INFER.use_gpu",
    });
  }

  int local_trainers() const override { return data_parallel_ ? trainers_ : 1; }
  std::string predictions_folder() const override { return result_folder_; }

  absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) override {
    RETURN_IF_ERROR(shape_.matching.Validate());
    if (shape_.channels % kGroups != 0) {
      return BadInput("--feat_dim must be a multiple of ", kGroups, ", not ", shape_.channels);
    }
    ASSIGN_OR_RETURN(Dataset dataset, dataset_.Open(request.task, request.data, shape_.channels));
    if (!use_gpu_) request.loop.device = "cpu";
    if (request.task == Task::kTrain) FitLoop(request, dataset);
    // --output overrides the paths of a config file.
    if (options_->SourceOf("output") > options_->SourceOf("output_path") &&
        request.task == Task::kPredict)
      candidate_folder_.clear();
    std::unique_ptr<Model> model =
        MakeProposer(std::move(dataset), {shape_, nms_, candidate_folder_}, request.loop.seed);
    if (request.StartsAfresh() && !pretrained_.empty()) {
      RETURN_IF_ERROR(LoadPretrained(model->network(), "", pretrained_));
    }
    return model;
  }

 private:
  void AddNetworkFlags(Options& options) {
    MatchingShape& matching = shape_.matching;
    options.Add("pre_trained", &pretrained_,
                "A safetensors file of all the weights, to start from.");
    options.Add("feat_dim", &shape_.channels, "Channels of the features.")
        .Range(kGroups, 1 << 16)
        .Saved();
    options.Add("tscale", &matching.steps, "Steps to which a video is resampled.")
        .Range(1, kMaxScale)
        .Saved();
    options.Add("dscale", &matching.durations, "The longest proposal, in steps.")
        .Range(1, kMaxScale)
        .Saved();
    options.Add("num_sample", &matching.bins, "Bins that describe a proposal.")
        .Range(1, 1024)
        .Saved();
    options.Add("num_sample_perbin", &matching.samples_per_bin, "Points that each bin averages.")
        .Range(1, 1024)
        .Saved();
    options
        .Add("prop_boundary_ratio", &matching.margin,
             "How far the bins reach beyond each end, against the proposal's length.")
        .Range(0)
        .Saved();
  }

  void AddPredictionFlags(Options& options, Task task) {
    options.Add("snms_alpha", &nms_.alpha, "Soft-NMS multiplies scores by exp(-IoU^2 / this).")
        .Range(1e-9)
        .Saved();
    options.Add("snms_t1", &nms_.t1, "The IoU above which it does, for the shortest proposals.")
        .Range(0, 1)
        .Saved();
    options.Add("snms_t2", &nms_.t2, "The same for one that covers the whole video.")
        .Range(0, 1)
        .Saved();
    options.Add("result_path", &result_folder_,
                "Where eval writes predictions too, and predict if it has no --output.");
    options.Add("output_path", &candidate_folder_,
                "Where the candidates then go, if not to its BMN_results/.");

    const bool infer = task == Task::kPredict;
    const auto in_section = [&](const char* name, const char* unset = "") {
      options.AddSynonym(absl::StrCat(infer ? "INFER." : "TEST.", name), name, unset);
      options.Ignore({absl::StrCat(infer ? "TEST." : "INFER.", name)});
    };
    in_section("result_path");
    in_section("output_path");
    // Paddle's code never reads these keys. The values that its file ships with would change the
    // published results sharply, so those alone are passed over.
    in_section("snms_alpha", infer ? "0.4" : "0.001");
    in_section("snms_t1", "0.5");
    in_section("snms_t2", "0.9");
  }

  void FitLoop(const Request& request, const Dataset& dataset) const {
    const auto is_default = [&](std::string_view name) {
      return options_->SourceOf(name) == Source::kDefault;
    };
    TrainOptions& loop = request.loop;
    loop.tests_on_training_data =
        std::ranges::equal(dataset.Videos(Split::kTrain), dataset.Videos(Split::kTest), {},
                           &Video::name, &Video::name);
    if (is_default("validate_every") && dataset.Videos(Split::kValidation).empty())
      loop.validate_every = 0;
    if (is_default("epochs") && loop.steps == 0 && request.data == "demo")
      loop.epochs = kDemoEpochs;
    if (is_default("steps_per_save")) {
      const int64_t step = loop.batch_size * loop.batches_per_step();
      loop.steps_per_save =
          std::max(kLeastStepsPerSave, std::ssize(dataset.Videos(Split::kTrain)) / step);
    }
    if (const int trainers = request.cluster.trainers;
        !is_default("num_gpus") && trainers_ != trainers) {
      LogInfo("num_gpus ", trainers_, " gives way to the job's trainer count of ", trainers);
    }
  }

  const Options* options_ = nullptr;
  DatasetFlags dataset_;
  NetworkShape shape_;
  SoftNms nms_;
  std::string result_folder_;
  std::string candidate_folder_;
  std::string pretrained_;
  bool use_gpu_ = true;
  bool data_parallel_ = false;
  int trainers_ = 4;
};

}  // namespace

std::unique_ptr<Recipe> MakeRecipe() { return std::make_unique<BmnRecipe>(); }

}  // namespace shardline::bmn
