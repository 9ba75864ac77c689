#include "data/graph/reader.h"

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/log.h"
#include "common/status.h"
#include "data/graph/demo.h"
#include "data/graph/npz_layouts.h"
#include "data/graph/ogb_layout.h"
#include "data/graph/text_layouts.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

// The file's name in lower case, without ".gz".
fs::path PlainName(const fs::path& path) {
  return absl::StripSuffix(absl::AsciiStrToLower(path.filename().string()), ".gz");
}

class Folder {
 public:
  static absl::StatusOr<Folder> List(const fs::path& path) {
    Folder folder;
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(path.empty() ? "." : path, error)) {
      const fs::path name = entry.path().filename();
      if (name.string().starts_with('.')) continue;
      (IsFolder(path / name) ? folder.subfolders : folder.files_).push_back(path / name);
    }
    if (error) return BadInput("cannot read ", path.string(), ": ", error.message());
    std::ranges::sort(folder.files_);
    return folder;
  }

  // The one file with this extension, or an empty path.
  absl::StatusOr<fs::path> WithExtension(std::string_view extension) const {
    return Only([&](const fs::path& name) { return name.extension() == extension; });
  }

  // The one file called STEM.* or *_STEM.*, for any of `stems`, or an empty path.
  absl::StatusOr<fs::path> WithStem(std::initializer_list<std::string_view> stems) const {
    return Only([&](const fs::path& name) {
      const std::string stem = name.stem().string();
      return std::ranges::count(stems, stem.substr(stem.rfind('_') + 1)) > 0;
    });
  }

  std::vector<fs::path> subfolders;

 private:
  template <typename Matches>
  absl::StatusOr<fs::path> Only(Matches matches) const {
    std::vector<std::string> found;
    for (const fs::path& file : files_) {
      if (matches(PlainName(file))) found.push_back(file.string());
    }
    if (found.size() > 1) {
      return BadInput("cannot choose between ", absl::StrJoin(found, " and "),
                      "; name the files, with --data FILE or with --edges and --labels");
    }
    return found.empty() ? fs::path() : fs::path(found[0]);
  }

  std::vector<fs::path> files_;
};

GraphFiles NamedFiles(const GraphSource& source) {
  return {.edges = source.edges,
          .labels = source.labels,
          .features = source.features,
          .id_column = source.id_column,
          .label_column = source.label_column,
          .edge_columns = source.edge_columns,
          .feature_columns = source.feature_columns};
}

// Finds in `folder` whichever files `source` does not name.
absl::StatusOr<GraphParts> ReadEdgeListFolder(const Folder& folder, const fs::path& path,
                                              const GraphSource& source, Reading& reading) {
  GraphFiles files = NamedFiles(source);
  const auto find = [&](fs::path& file,
                        std::initializer_list<std::string_view> stems) -> absl::Status {
    if (file.empty()) {
      ASSIGN_OR_RETURN(file, folder.WithStem(stems));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(find(files.edges, {"edges"}));
  RETURN_IF_ERROR(find(files.labels, {"labels", "target", "group-edges"}));
  RETURN_IF_ERROR(find(files.features, {"features"}));
  RETURN_IF_ERROR(find(files.nodes, {"nodes"}));
  RETURN_IF_ERROR(find(files.splits[0], {"train"}));
  RETURN_IF_ERROR(find(files.splits[1], {"val", "valid", "validation"}));
  RETURN_IF_ERROR(find(files.splits[2], {"test"}));
  if (files.labels.empty() && !source.view.to_predict) {
    return BadInput(path.string(), " has edges but no labels.*; name that file with --labels");
  }
  // NAME_edges.csv may have its features in NAME.json.
  const std::string stem = PlainName(files.edges).stem().string();
  const fs::path json = path / absl::StrCat(absl::StripSuffix(stem, "_edges"), ".json");
  if (files.features.empty() && IsFile(json)) files.features = json;
  return ReadGraphFiles(files, source.view, reading);
}

absl::Status RefuseNamedFiles(const GraphSource& source, const fs::path& path) {
  if (source.edges.empty() && source.labels.empty() && source.features.empty()) {
    return absl::OkStatus();
  }
  return BadInput(path.string(),
                  " is a whole graph, so it takes no --edges, --labels or --features");
}

absl::StatusOr<GraphParts> ReadFile(const fs::path& path, const GraphSource& source,
                                    Reading& reading) {
  RETURN_IF_ERROR(MappedFile::Open(path).status());
  const fs::path name = PlainName(path);
  if (name.extension() != ".npz" && name.extension() != ".content" &&
      name.extension() != ".cites") {
    return BadInput(path.string(), " is not a graph by itself; give its folder, or name the parts ",
                    "with --edges and --labels");
  }
  RETURN_IF_ERROR(RefuseNamedFiles(source, path));
  if (name == "reddit.npz" || name == "reddit_adj.npz") {
    return ReadReddit(path.parent_path(), source.view);
  }
  if (name.extension() == ".npz") return ReadCsrArchive(path, source.view);
  const auto sibling = [&](const char* extension) {
    fs::path plain = path.extension() == ".gz" ? fs::path(path).replace_extension() : path;
    plain.replace_extension(extension);
    const fs::path zipped = plain.string() + ".gz";
    return !IsFile(plain) && IsFile(zipped) ? zipped : plain;
  };
  const fs::path content = sibling(".content");
  return ReadGraphFiles(
      {.edges = sibling(".cites"), .labels = content, .features = content, .citations = true},
      source.view, reading);
}

absl::StatusOr<GraphParts> ReadPath(const fs::path& path, const GraphSource& source,
                                    Reading& reading, bool may_descend) {
  if (!IsFolder(path)) return ReadFile(path, source, reading);
  if (IsOgbFolder(path)) {
    RETURN_IF_ERROR(RefuseNamedFiles(source, path));
    ASSIGN_OR_RETURN(GraphFiles files, FindOgbFiles(path, reading));
    files.feature_columns = source.feature_columns;
    return ReadGraphFiles(files, source.view, reading);
  }
  ASSIGN_OR_RETURN(const Folder folder, Folder::List(path));
  if (!source.edges.empty()) return ReadEdgeListFolder(folder, path, source, reading);
  ASSIGN_OR_RETURN(const fs::path edges, folder.WithStem({"edges"}));
  if (!edges.empty()) return ReadEdgeListFolder(folder, path, source, reading);
  for (const char* name : {"reddit_adj.npz", "reddit.npz"}) {
    if (IsFile(path / name)) return ReadFile(path / name, source, reading);
  }
  for (const char* extension : {".content", ".cites", ".npz"}) {
    ASSIGN_OR_RETURN(const fs::path file, folder.WithExtension(extension));
    if (!file.empty()) return ReadFile(file, source, reading);
  }
  if (may_descend && folder.subfolders.size() == 1) {
    return ReadPath(folder.subfolders[0], source, reading, false);
  }
  return BadInput("found no graph in ", path.string(), ": expected edges.* and labels.*, ",
                  "NAME.content and NAME.cites, an npz file, or OGB's raw and split folders");
}

absl::StatusOr<GraphParts> ReadParts(const std::string& path, const GraphSource& source,
                                     Reading& reading) {
  if (path == "demo") {
    RETURN_IF_ERROR(RefuseNamedFiles(source, path));
    LogInfo("--data demo is a generated graph, not real data");
    GraphParts parts = GenerateDemoGraph();
    if (!source.view.use_features) parts.features = {};
    return parts;
  }
  if (!path.empty()) return ReadPath(path, source, reading, true);
  if (source.edges.empty() || (source.labels.empty() && !source.view.to_predict)) {
    return BadInput("name a graph with --data PATH, --data demo, or --edges and --labels");
  }
  return ReadGraphFiles(NamedFiles(source), source.view, reading);
}

}  // namespace

void GraphSource::AddTo(Options& options) {
  options.Add("edges", &edges, "A file with an edge on each row.").Input();
  options.Add("labels", &labels, "A file with a row for each node and class.").Input();
  options.Add("features", &features, "A table, matrix or JSON file with each node's features.")
      .Input();
  options.Add("id_column", &id_column, "The column of node ids, by name or counted from 1.")
      .Saved();
  options.Add("label_column", &label_column, "The column of classes, likewise.").Saved();
  options.Add("edge_columns", &edge_columns, "The two ends of an edge: SOURCE,TARGET.").Saved();
  options.Add("feature_columns", &feature_columns, "The columns to learn from, as in age,5-20.")
      .Saved();
  AddLayoutFlag(options, &layout);
  options.Add("use_features", &view.use_features, "False ignores the graph's features.").Saved();
  options.Add("symmetry", &view.symmetry, "Make every edge run both ways.").Saved();
}

absl::StatusOr<Graph> ReadGraph(const std::string& path, const GraphSource& source, uint64_t seed) {
  const auto read = [&](Reading& reading) -> absl::StatusOr<Graph> {
    ASSIGN_OR_RETURN(GraphParts parts, ReadParts(path, source, reading));
    const std::string& name = !path.empty()           ? path
                              : source.labels.empty() ? source.edges
                                                      : source.labels;
    if (parts.labels.empty() && !source.view.to_predict)
      return BadInput(name, ": no node has a label");
    return WithContext(Graph::Build(std::move(parts), source.view, seed), name);
  };
  Reading::Notes notes;
  ASSIGN_OR_RETURN(Graph graph, Reading::Settle(source.layout, read, &notes));
  graph.reading = std::move(notes);
  return graph;
}

}  // namespace shardline
