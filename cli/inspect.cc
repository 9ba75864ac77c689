#include <map>

#include "checkpoint/plain_tensors.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "data/graph/reader.h"
#include "data/points/reader.h"
#include "rpc/table_spec.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline inspect PATH [FLAGS]

Describes a graph, a point cloud or a file of point labels, or describes a checkpoint and verifies
its checksums.

Example: shardline inspect checkpoints
)";

absl::StatusOr<Report> DescribeCheckpoint(const std::string& path) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  ProgressBar bar("verifying", BytesToRead(checkpoint, /*passes=*/1));
  ASSIGN_OR_RETURN(const std::string digest,
                   WeightsSha256(checkpoint, [&](int64_t bytes) { bar.Advance(bytes); }));
  RETURN_IF_ERROR(ReadPlainTensors(checkpoint).status());
  const proto::Manifest& manifest = checkpoint.manifest();
  Report tables = Report::array();
  for (const proto::SavedTable& table : manifest.tables()) {
    Report& entry =
        tables.emplace_back(Report{{"name", table.spec().name()},
                                   {"shape", ShapeText(table.spec())},
                                   {"optimizer", OptimizerName(table.spec().optimizer())},
                                   {"updates", table.updates()}});
    if (!IsDense(table.spec())) entry["rows"] = table.rows();
  }
  std::map<std::string, std::string> settings(manifest.settings().begin(),
                                              manifest.settings().end());
  // These may have a number for each feature.
  std::erase_if(settings, [](const auto& setting) { return setting.first.starts_with("data."); });
  Report parents = Report::array();
  for (size_t i = 1; i < checkpoint.layers().size(); ++i) {
    parents.push_back(checkpoint.layers()[i].folder.filename().string());
  }
  return Report{{"kind", "checkpoint"},
                {"path", checkpoint.folder().string()},
                {"format_version", manifest.format_version()},
                {"step", checkpoint.step()},
                {"builds_on", parents},
                {"trainers", manifest.trainer_steps_size()},
                {"shards", manifest.files_size()},
                {"weights_sha256", digest},
                {"settings", settings},
                {"tables", tables}};
}

Report ListNotes(const Reading::Notes& notes) {
  Report list = Report::array();
  for (const auto& [file, how] : notes) list.push_back({{"file", file}, {"as", how}});
  return list;
}

absl::StatusOr<Report> DescribeGraph(const std::string& path, const GraphSource& source) {
  ASSIGN_OR_RETURN(const Graph graph, ReadGraph(path, source, /*seed=*/0));
  Report report = {{"kind", "graph"},
                   {"nodes", graph.nodes()},
                   {"edges", graph.UndirectedEdges()},
                   {"directed_edges", graph.neighbors.values.size()},
                   {"features", graph.features.dim},
                   {"classes", graph.classes},
                   {"multi_label", graph.multi_label},
                   {"split", graph.split_was_drawn ? "random" : "given"}};
  for (Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    report[SplitName(split)] = graph.nodes_of(split).size();
  }
  if (!graph.reading.empty()) report["reading"] = ListNotes(graph.reading);
  return report;
}

Report CountLabels(const std::vector<int32_t>& labels) {
  std::map<int32_t, int64_t> counts;
  for (int32_t label : labels) ++counts[label];
  Report report = Report::object();
  // Keys are known to be new, and to look each up would take quadratic time.
  auto& entries = report.get_ref<Report::object_t&>();
  for (const auto& [label, count] : counts) entries.push_back({absl::StrCat(label), count});
  return report;
}

absl::StatusOr<Report> DescribeCloud(const std::string& path, const CloudLayout& layout) {
  Reading::Notes notes;
  ASSIGN_OR_RETURN(const PointCloud cloud, ReadPointCloud(path, layout, &notes));
  int64_t finite = 0;
  for (int64_t point = 0; point < cloud.size(); ++point) finite += cloud.IsFinite(point);
  Report report = {{"kind", "points"},
                   {"format", cloud.format},
                   {"points", cloud.size()},
                   {"not_finite", cloud.size() - finite},
                   {"precision", cloud.double_precision ? "float64" : "float32"},
                   {"columns", cloud.ColumnNames()}};
  if (finite > 0) report["bounds"] = cloud.Bounds();
  if (!cloud.labels.empty()) report["labels"] = CountLabels(cloud.labels);
  report["reading"] = ListNotes(notes);
  return report;
}

absl::StatusOr<Report> DescribeLabels(const std::string& path) {
  ASSIGN_OR_RETURN(const PointCloud cloud, ReadLabelFile(path));
  return Report{{"kind", "labels"},
                {"format", cloud.format},
                {"points", cloud.labels.size()},
                {"labels", CountLabels(cloud.labels)}};
}

absl::StatusOr<Report> Describe(const std::string& path, const GraphSource& source,
                                const CloudLayout& cloud) {
  if (!path.empty() && Checkpoint::ExistsAt(path)) return DescribeCheckpoint(path);
  const PointFile kind = IsFolder(path) ? PointFile::kNone : KindOfPointFile(path);
  if (kind == PointFile::kNone) return DescribeGraph(path, source);
  return kind == PointFile::kLabels ? DescribeLabels(path)
                                    : DescribeCloud(path, {cloud.columns, source.layout});
}

}  // namespace

Exit InspectCommand(Arguments arguments) {
  Options options;
  bool json = false;
  GraphSource source;
  AddJsonFlag(options, &json);
  source.AddTo(options);
  CloudLayout cloud;
  cloud.AddColumnsFlag(options);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() > 1 || (paths.empty() && source.edges.empty())) {
    return BadInput("inspect takes one path: a graph, a point cloud or a checkpoint");
  }
  ASSIGN_OR_RETURN(const Report report, Describe(paths.empty() ? "" : paths[0], source, cloud));
  PrintReport(report, json);
  return 0;
}

}  // namespace shardline::cli
