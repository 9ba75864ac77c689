#include <algorithm>
#include <utility>

#include "cli/command.h"
#include "cli/report.h"
#include "common/log.h"
#include "models/bmn/metric.h"
#include "models/psenet/metric.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: shardline score icdar|activitynet --truth PATH --result PATH [FLAGS]

Scores result files, made by any tool, as the benchmark's organisers do. icdar gives the precision,
recall and hmean of text boxes, and activitynet the average recall and AUC of proposals in percent.

Example: shardline score icdar --truth gt.zip --result predictions
)";

struct Paths {
  std::string truth;
  std::string result;
};

absl::StatusOr<Report> ScoreIcdar(const Paths& paths) {
  ASSIGN_OR_RETURN(const BoxesByImage truth, ReadTextBoxes(paths.truth, "gt_"));
  ASSIGN_OR_RETURN(BoxesByImage found, ReadTextBoxes(paths.result, "res_"));
  for (const auto& [image, boxes] : found) {
    if (truth.contains(image)) continue;
    return BadInput(paths.result, " has a result for ", image, ", but ", paths.truth, " has no gt_",
                    image, ".txt");
  }
  if (found.size() < truth.size()) {
    LogWarning(truth.size() - found.size(), " of the ", truth.size(),
               " images have no result file, so their words count as missed");
  }
  psenet::Matches matches;
  for (const auto& [image, boxes] : truth) matches.Add(boxes, found[image]);
  return Report{{"images", truth.size()},
                {"words", static_cast<int64_t>(matches.words)},
                {"detections", static_cast<int64_t>(matches.detections)},
                {"matches", static_cast<int64_t>(matches.matched)},
                {"precision", matches.Precision()},
                {"recall", matches.Recall()},
                {"hmean", matches.Hmean()}};
}

absl::StatusOr<Report> ScoreActivityNet(const Paths& paths, const std::string& subset) {
  ASSIGN_OR_RETURN(std::vector<Video> videos, ReadAnnotations(paths.truth));
  if (!videos[0].subset.empty()) videos = InSubset(videos, subset);
  std::erase_if(videos, [](const Video& video) { return video.segments.empty(); });
  if (videos.empty())
    return BadInput(paths.truth, " has no annotated video in '", subset, "'; see --subset");
  ASSIGN_OR_RETURN(ProposalsById proposals, ReadProposals(paths.result));

  bmn::Recall recall;
  size_t missing = 0;
  for (const Video& video : videos) {
    auto own = proposals.extract(proposals.contains(video.id) ? video.id : video.name);
    missing += own.empty();
    recall.Add(video.segments, own ? std::move(own.mapped()) : std::vector<Proposal>());
  }
  if (missing == videos.size()) {
    return BadInput(paths.result, " has none of the videos to score, such as ", videos[0].id,
                    "; see --subset");
  }
  WarnOfReversedSegments(videos, "count as missed");
  if (missing > 0)
    LogWarning(missing, " of the ", videos.size(),
               " videos have no result, so their segments count as missed");
  if (!proposals.empty()) {
    LogWarning(proposals.size(), " videos, such as ", proposals.begin()->first,
               ", have no truth, but their proposals count towards the average number");
  }
  for (auto& [id, others] : proposals) recall.Add({}, std::move(others));
  Report report = {{"videos", videos.size()}};
  for (const auto& [name, value] : recall.Score()) report[name] = value;
  return report;
}

}  // namespace

Exit ScoreCommand(Arguments arguments) {
  Paths paths;
  std::string subset = "validation";
  bool json = false;
  Options options;
  options.Add("truth", &paths.truth, "The ground truth: a file, a folder or a zip.");
  options.Add("result", &paths.result, "The results, in the same ways.");
  if (arguments.empty() || arguments[0] != "icdar") {
    options.Add("subset", &subset, "activitynet: score the videos whose subset contains this.");
  }
  AddJsonFlag(options, &json);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  if (arguments.empty() || (arguments[0] != "icdar" && arguments[0] != "activitynet")) {
    return BadInput("name a benchmark first: icdar or activitynet");
  }
  RETURN_IF_ERROR(options.ParseOnlyFlags(arguments.subspan(1)));
  if (paths.truth.empty() || paths.result.empty())
    return BadInput("name both --truth and --result");
  ASSIGN_OR_RETURN(const Report report,
                   arguments[0] == "icdar" ? ScoreIcdar(paths) : ScoreActivityNet(paths, subset));
  PrintReport(report, json);
  return 0;
}

}  // namespace shardline::cli
