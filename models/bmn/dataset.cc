#include "models/bmn/dataset.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/log.h"
#include "data/file_bundle.h"
#include "data/video_features.h"
#include "models/bmn/demo.h"

namespace shardline::bmn {
namespace {

namespace fs = std::filesystem;
using Task = Recipe::Task;

std::optional<fs::path> FindFeatures(const fs::path& folder, const Video& video) {
  for (const std::string& name : {video.name, video.id}) {
    for (const char* extension : {".npy", ".csv", ".csv.gz"}) {
      if (fs::path file = folder / (name + extension); IsFile(file)) return file;
    }
  }
  return std::nullopt;
}

absl::StatusOr<fs::path> FeatureFile(const fs::path& folder, const Video& video) {
  if (const auto file = FindFeatures(folder, video)) return *file;
  return BadInput("the video ", video.name, " has no features: ", (folder / video.name).string(),
                  ".npy or .csv; see --feat_path");
}

fs::path FolderOf(const fs::path& path) {
  return IsFolder(path) ? path : (path.has_parent_path() ? path.parent_path() : ".");
}

fs::path UsualFeatureFolder(const fs::path& root) {
  for (const char* name : {"fix_feat_100", "csv_mean_100", "features"}) {
    if (IsFolder(root / name)) return root / name;
  }
  return root;
}

// The videos of `data`, if it is a file of features or a folder of nothing else.
absl::StatusOr<std::vector<Video>> UnannotatedVideos(const fs::path& data, double duration) {
  ASSIGN_OR_RETURN(const FileBundle bundle, FileBundle::Open(data));
  std::vector<Video> videos;
  if (!bundle.Files({".json"}).empty()) return videos;
  for (const FileBundle::File& file : bundle.Files({".npy", ".csv"})) {
    videos.push_back({file.Stem(), std::string(absl::StripPrefix(file.Stem(), "v_")), duration});
  }
  return videos;
}

}  // namespace

absl::StatusOr<std::vector<float>> Dataset::Features(const Video& video, int steps,
                                                     int channels) const {
  if (feature_folder.empty()) return GenerateFeatures(video, steps, channels);
  ASSIGN_OR_RETURN(const fs::path file, FeatureFile(feature_folder, video));
  return ReadVideoFeatures(file, steps, channels);
}

void DatasetFlags::AddTo(Options& options) {
  options_ = &options;
  options.Add("anno_file", &annotations_, "The annotations, if there is no --data.");
  options.Add("feat_path", &feature_folder_,
              "The folder of features, if it is not found beside the annotations.");
  options.Add("train_subset", &train_subset_, "Train on the videos whose subset contains this.")
      .Saved();
  options.Add("val_subset", &validation_subset_, "The same for those to validate on.").Saved();
  options.Add("test_subset", &test_subset_, "The same for those to test on, if any.").Saved();
  options.Add("subset", &prediction_subset_,
              "The same for predict. By default the first of test and validation that has "
              "features, or else all.");
  options.Add("filelist", &prediction_list_, "predict: takes the place of --anno_file.");
  options
      .Add("duration_second", &duration_,
           "predict: the length of videos that have features but no annotations.")
      .Range(1e-9);
}

absl::StatusOr<Dataset> DatasetFlags::Open(Task task, const std::string& data, int channels) const {
  Dataset dataset;
  ASSIGN_OR_RETURN(const std::vector<Video> videos, Find(task, data, dataset));
  RETURN_IF_ERROR(task == Task::kPredict ? ChooseForPrediction(videos, dataset)
                                         : Divide(task, videos, dataset));
  const auto& [train, validation, test] = dataset.splits;
  WarnOfReversedSegments(train, "are not learned");
  WarnOfReversedSegments(validation, "count as missed");
  WarnOfReversedSegments(test, "count as missed");
  if (task == Task::kTrain) {
    LogInfo("videos: ", train.size(), " to train, ", validation.size(), " to validate, ",
            test.size(), " to test");
  }
  if (dataset.feature_folder.empty()) return dataset;
  for (const std::vector<Video>& split : dataset.splits) {
    for (const Video& video : split) {
      ASSIGN_OR_RETURN(const fs::path file, FeatureFile(dataset.feature_folder, video));
      RETURN_IF_ERROR(CheckVideoFeatures(file, channels));
    }
  }
  return dataset;
}

absl::StatusOr<std::vector<Video>> DatasetFlags::Find(Task task, const std::string& data,
                                                      Dataset& dataset) const {
  if (data == "demo") {
    LogInfo("the videos are generated");
    return GenerateVideos();
  }
  const bool listed = task == Task::kPredict && !prediction_list_.empty();
  const fs::path source = !data.empty() ? data : (listed ? prediction_list_ : annotations_);
  if (source.empty())
    return BadInput("name the videos with --data or --anno_file, or use --data demo");
  // --data overrides the paths of a config file, but not a flag.
  const bool named = !feature_folder_.empty() &&
                     (data.empty() || options_->SourceOf("feat_path") == Source::kFlag);
  dataset.feature_folder = UsualFeatureFolder(FolderOf(source));
  if (named) dataset.feature_folder = feature_folder_;
  if (task == Task::kPredict) {
    ASSIGN_OR_RETURN(std::vector<Video> videos, UnannotatedVideos(source, duration_));
    if (!videos.empty()) {
      if (IsFile(source)) dataset.feature_folder = FolderOf(source);
      if (options_->SourceOf("duration_second") == Source::kDefault) {
        LogInfo("with no annotations and no --duration_second, times are fractions of a video");
      }
      return videos;
    }
  }
  return ReadAnnotations(source);
}

// A default's or a checkpoint's subset was not meant for this data in particular, and may be
// absent.
absl::StatusOr<std::vector<Video>> DatasetFlags::Subset(const std::vector<Video>& videos,
                                                        std::string_view flag,
                                                        const std::string& subset) const {
  if (subset.empty()) return std::vector<Video>();
  std::vector<Video> chosen = InSubset(videos, subset);
  if (!chosen.empty() || (options_->SourceOf(flag) < Source::kFile && flag != "train_subset"))
    return chosen;
  std::set<std::string_view> subsets;
  for (const Video& video : videos) subsets.insert(video.subset);
  return BadInput("--", flag, ": no video is in '", subset,
                  "'; the subsets are: ", absl::StrJoin(subsets, ", "));
}

absl::Status DatasetFlags::Divide(Task task, const std::vector<Video>& videos,
                                  Dataset& dataset) const {
  auto& [train, validation, test] = dataset.splits;
  const bool has_subsets = !videos[0].subset.empty();
  if (has_subsets) {
    ASSIGN_OR_RETURN(validation, Subset(videos, "val_subset", validation_subset_));
  }
  if (has_subsets && test_subset_ != validation_subset_) {
    ASSIGN_OR_RETURN(test, Subset(videos, "test_subset", test_subset_));
  }
  const bool held_out = !validation.empty() || !test.empty();
  if (task != Task::kTrain) {
    if (!held_out) test = videos;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(train, has_subsets ? Subset(videos, "train_subset", train_subset_) : videos);
  if (std::ranges::all_of(train, [](const Video& video) { return video.segments.empty(); })) {
    return BadInput("no video to train on has any \"annotations\"");
  }
  if (held_out) return absl::OkStatus();
  LogWarning("no video is held out, so the test is on the training videos; see --val_subset");
  test = train;
  return absl::OkStatus();
}

absl::Status DatasetFlags::ChooseForPrediction(const std::vector<Video>& videos,
                                               Dataset& dataset) const {
  std::vector<Video>& test = dataset.splits.back();
  if (!prediction_subset_.empty() && !videos[0].subset.empty()) {
    dataset.subset = prediction_subset_;
    ASSIGN_OR_RETURN(test, Subset(videos, "subset", prediction_subset_));
    return absl::OkStatus();
  }
  for (const char* subset : {"test", "validation"}) {
    dataset.subset = subset;
    test = InSubset(videos, subset);
    if (!test.empty() &&
        (dataset.feature_folder.empty() || FindFeatures(dataset.feature_folder, test[0]))) {
      return absl::OkStatus();
    }
  }
  dataset.subset = "all";
  test = videos;
  return absl::OkStatus();
}

}  // namespace shardline::bmn
