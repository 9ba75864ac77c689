#include "models/minkunet/recipe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/log.h"
#include "models/minkunet/segmenter.h"

namespace shardline::minkunet {
namespace {

constexpr const char* kAuto = "auto";
// Evaluation sends a square of this between trainers.
constexpr int kMaxClasses = 512;

// In the order of Classes::Scheme.
const std::vector<std::string>& SchemeNames() {
  static const std::vector<std::string> names = {"plain", "semantickitti", "scannet", kAuto};
  return names;
}

class MinkUNetRecipe : public Recipe {
 public:
  void SetDefaults(TrainOptions& loop) const override {
    loop.batch_size = 4;
    loop.optimizer = "sgd";
    loop.lr = 0.1;
  }

  void AddTo(Options& options, Task) override {
    options_ = &options;
    AddDataFlags(options);
    std::vector<std::string> names;
    names.reserve(kArchitectures.size());
    for (const Architecture& each : kArchitectures) names.emplace_back(each.name);
    options.Add("network", &network_, "The member of the family.").OneOf(names).Saved();
    options.Add("bn_momentum", &momentum_, "How far a batch moves batch norm's statistics.")
        .Range(0, 1)
        .Saved();
    options.Add("voxel_size", &sampling_.voxel_size, "In the points' unit.").Range(1e-9).Saved();
    options
        .Add("features", &features_,
             "Any of color, geometry and intensity, with commas. auto is color, or else geometry.")
        .Saved();
    options.Add("center_colors", &sampling_.center_colors, "Colours from -0.5 to 0.5, not 0 to 1.")
        .Saved();
    options
        .Add("augment", &sampling_.augment,
             "Distort, turn, scale, mirror, thin and recolour scans.")
        .Saved();
    options.Add("max_ngpu", &trainers_, "With no role variables, start this many local trainers.")
        .Range(1, 1024);
  }

  int local_trainers() const override { return trainers_; }

  absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) override {
    if (request.data.empty() == file_name_.empty()) {
      return BadInput(
          "name the point clouds with one of --data and --file_name, or use --data demo");
    }
    const std::string& data = request.data.empty() ? file_name_ : request.data;
    if (data == "demo") LogInfo("the rooms are generated");
    ASSIGN_OR_RETURN(std::vector<Scan> scans, FindScans(data, layout_));
    if (request.task != Task::kPredict) RETURN_IF_ERROR(DropUnlabelled(data, scans));
    Reading::Notes notes;
    ASSIGN_OR_RETURN(const PointCloud first, scans[0].Read(&notes));
    if (!notes.empty()) LogInfo("read ", DescribeNotes(notes));
    RETURN_IF_ERROR(Resolve(scans, first));

    Dataset dataset{.classes = classes_, .sampling = sampling_};
    if (request.task == Task::kPredict) {
      dataset.unlabelled = Dataset::Unlabelled::kAccept;
    } else if (scans.size() == 1 && first.labels.empty()) {
      LogWarning(scans[0].Describe(), " has no labels, so they are generated, as bands of height; ",
                 "the scores show only that the network learns");
      dataset.unlabelled = Dataset::Unlabelled::kLabelByHeight;
    }
    // Better to learn now than in the middle of a job that the flags do not suit the data.
    RETURN_IF_ERROR(WithContext(dataset.TargetsOf(first).status(), scans[0].Describe()));
    RETURN_IF_ERROR(Divide(std::move(scans), request, dataset));
    const NetworkShape shape{
        .architecture = *std::ranges::find(kArchitectures, network_, &Architecture::name),
        .inputs = sampling_.features.channels(),
        .classes = classes_.count,
        .batch_norm_momentum = momentum_};
    return MakeSegmenter(std::move(dataset), shape, request.loop.seed);
  }

 private:
  void AddDataFlags(Options& options) {
    options.Add("file_name", &file_name_, "Another name for --data.");
    layout_.AddTo(options);
    options
        .Add("val_scans", &validation_scans_,
             "Scans or folders to validate on, with commas; * and ? match as in a shell.")
        .Saved();
    options.Add("test_scans", &test_scans_, "The same for those to test on.").Saved();
    options
        .Add("repeat", &repeats_,
             "Uses of each training scan in an epoch. 0 is once, or for a lone scan, a full step.")
        .Range(0, 1 << 20)
        .Saved();
    options
        .Add("classes", &scheme_,
             "What labels mean. auto is semantickitti if there are .label files, or else plain.")
        .OneOf(SchemeNames())
        .Saved();
    options.Add("num_class", &classes_.count, "Outputs of the network.")
        .Range(2, kMaxClasses)
        .Saved();
    options
        .Add("ignore_label", &classes_.ignore_label,
             "Neither learned nor scored, like all negative labels.")
        .Saved();
  }

  static absl::Status DropUnlabelled(const std::string& data, std::vector<Scan>& scans) {
    const size_t dropped = std::erase_if(scans, [](const Scan& scan) { return scan.lacks_labels; });
    if (scans.empty()) {
      return BadInput("no scan in ", data, " has a NAME.label or NAME_labels.npy beside it");
    }
    if (dropped > 0) LogWarning("leaving out ", dropped, " scans that have no label file");
    return absl::OkStatus();
  }

  // Replaces each "auto" with what it stands for, so that checkpoints record that.
  absl::Status Resolve(const std::vector<Scan>& scans, const PointCloud& first) {
    if (features_ == kAuto) features_ = first.colors.empty() ? "geometry" : "color";
    ASSIGN_OR_RETURN(sampling_.features, Features::Parse(features_));
    if (scheme_ == kAuto) {
      scheme_ = std::ranges::any_of(scans, &Scan::HasKittiLabels) ? "semantickitti" : "plain";
    }
    classes_.scheme = static_cast<Classes::Scheme>(std::ranges::find(SchemeNames(), scheme_) -
                                                   SchemeNames().begin());
    if (classes_.scheme != Classes::Scheme::kPlain && classes_.count != Classes().count) {
      return BadInput("--classes ", scheme_, " has ", Classes().count,
                      " classes, but --num_class is ", classes_.count);
    }
    return absl::OkStatus();
  }

  // A checkpoint's patterns were meant for the data that it was trained on, which this may not be.
  absl::Status CheckPatterns(const std::vector<Scan>& scans, std::string_view flag,
                             std::string_view patterns) const {
    if (options_->SourceOf(flag) == Source::kCheckpoint) return absl::OkStatus();
    for (std::string_view pattern : absl::StrSplit(patterns, ',', absl::SkipWhitespace())) {
      if (std::ranges::any_of(scans, [&](const Scan& scan) { return scan.Matches(pattern); }))
        continue;
      return BadInput("--", flag, ": '", pattern, "' matches no scan; their names are like ",
                      scans[0].name);
    }
    return absl::OkStatus();
  }

  absl::Status Divide(std::vector<Scan> scans, const Request& request, Dataset& dataset) {
    auto& [train, validation, test] = dataset.splits;
    if (request.task == Task::kPredict) {
      test = std::move(scans);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(CheckPatterns(scans, "val_scans", validation_scans_));
    RETURN_IF_ERROR(CheckPatterns(scans, "test_scans", test_scans_));
    dataset.splits = SplitScans(std::move(scans), validation_scans_, test_scans_);
    if (validation.empty() && test.empty()) {
      request.loop.tests_on_training_data = true;
      test = train;
    }
    if (request.task != Task::kTrain) return absl::OkStatus();
    const TrainOptions& loop = request.loop;
    const int64_t step = loop.batch_size * loop.batches_per_step() * request.cluster.trainers;
    dataset.repeats = repeats_ > 0 ? repeats_ : (train.size() == 1 ? step : 1);
    LogInfo("scans: ", train.size(), " to train, ", validation.size(), " to validate, ",
            test.size(), " to test");
    return absl::OkStatus();
  }

  const Options* options_ = nullptr;
  std::string file_name_;
  CloudLayout layout_;
  std::string validation_scans_;
  std::string test_scans_;
  int repeats_ = 0;
  std::string scheme_ = kAuto;
  Classes classes_;
  std::string features_ = kAuto;
  Sampling sampling_;
  std::string network_ = "MinkUNet34C";
  double momentum_ = 0.1;
  int trainers_ = 1;
};

}  // namespace

std::unique_ptr<Recipe> MakeRecipe() { return std::make_unique<MinkUNetRecipe>(); }

}  // namespace shardline::minkunet
