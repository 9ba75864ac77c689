#include "cli/command.h"
#include "cli/report.h"
#include "common/checkpoint.h"
#include "common/table_spec.h"
#include "data/graph/reader.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline inspect PATH [FLAGS]

Describes a graph, or describes a checkpoint and verifies its checksums.

Example: shardline inspect checkpoints
)";

absl::StatusOr<Report> DescribeCheckpoint(const std::string& path) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
  ASSIGN_OR_RETURN(const std::string digest, checkpoint.WeightsSha256());
  const proto::Manifest& manifest = checkpoint.manifest();
  Report tables = Report::array();
  for (const proto::SavedTable& table : manifest.tables()) {
    Report& entry =
        tables.emplace_back(Report{{"name", table.spec().name()},
                                   {"shape", ShapeText(table.spec())},
                                   {"optimizer", OptimizerName(table.spec().optimizer())},
                                   {"updates", table.updates()}});
    if (table.spec().tensor_shape().empty()) entry["rows"] = table.rows();
  }
  return Report{{"kind", "checkpoint"},
                {"path", checkpoint.folder().string()},
                {"format_version", manifest.format_version()},
                {"step", checkpoint.step()},
                {"trainers", manifest.trainer_steps_size()},
                {"shards", manifest.files_size()},
                {"weights_sha256", digest},
                {"settings", std::map(manifest.settings().begin(), manifest.settings().end())},
                {"tables", tables}};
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
  return report;
}

}  // namespace

Exit InspectCommand(Arguments arguments) {
  Options options;
  bool json = false;
  GraphSource source;
  options.Add("json", &json, "Print the result as one line of JSON.");
  source.AddTo(options);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options);
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() > 1 || (paths.empty() && source.edges.empty())) {
    return BadInput("inspect takes one path: a graph or a checkpoint");
  }
  const std::string path = paths.empty() ? "" : paths[0];
  const bool is_checkpoint = !path.empty() && Checkpoint::ExistsAt(path);
  ASSIGN_OR_RETURN(const Report report,
                   is_checkpoint ? DescribeCheckpoint(path) : DescribeGraph(path, source));
  PrintReport(report, json);
  return 0;
}

}  // namespace shardline::cli
