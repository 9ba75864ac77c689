#include "data/graph/npz_layouts.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "common/file.h"
#include "data/coo_matrix.h"
#include "data/npy.h"

namespace shardline {
namespace {

constexpr int64_t kMaxClasses = 1 << 20;

absl::Status CheckRows(const NpzArchive& archive, std::string_view key, int64_t rows,
                       const GraphParts& parts) {
  if (rows == std::ssize(parts.keys)) return absl::OkStatus();
  return BadInput(archive.path(), "[", key, "] has ", rows, " rows for ", parts.keys.size(),
                  " nodes");
}

absl::StatusOr<GraphParts> ReadAdjacency(const NpzArchive& archive, const std::string& prefix) {
  ASSIGN_OR_RETURN(CooMatrix matrix, CooMatrix::Read(archive, prefix));
  if (matrix.rows != matrix.columns) {
    return BadInput(archive.path(), ": the adjacency matrix is not square");
  }
  GraphParts parts{.keys = std::vector<uint64_t>(matrix.rows), .edges = std::move(matrix.places)};
  std::iota(parts.keys.begin(), parts.keys.end(), 0);
  return parts;
}

absl::Status ReadDenseFeatures(const NpzArchive& archive, const std::string& key,
                               GraphParts& parts) {
  ASSIGN_OR_RETURN(const NpyArray array, archive.Get(key));
  if (array.shape().size() != 2) return BadInput(array.name(), " is not a matrix");
  RETURN_IF_ERROR(CheckRows(archive, key, array.shape()[0], parts));
  parts.features = {.dim = array.shape()[1], .unread = array};
  return absl::OkStatus();
}

absl::Status ReadSparseFeatures(const NpzArchive& archive, GraphParts& parts) {
  ASSIGN_OR_RETURN(const CooMatrix matrix, CooMatrix::Read(archive, "attr_"));
  RETURN_IF_ERROR(CheckRows(archive, "attr_shape", matrix.rows, parts));
  ASSIGN_OR_RETURN(parts.features, WithContext(Features::Of(matrix), archive.path()));
  return absl::OkStatus();
}

void AddLabel(int64_t node, int64_t label, GraphParts& parts) {
  if (label < 0) return;
  parts.labels.emplace_back(node, label);
  parts.classes = std::max<int64_t>(parts.classes, label + 1);
}

// A class for each node (-1 for none), or a dense or sparse matrix of memberships.
absl::Status ReadLabels(const NpzArchive& archive, GraphParts& parts) {
  if (archive.Has("labels_indices")) {
    ASSIGN_OR_RETURN(const CooMatrix matrix, CooMatrix::Read(archive, "labels_"));
    if (matrix.columns > kMaxClasses)
      return BadInput(archive.path(), " has over ", kMaxClasses, " classes");
    parts.labels = matrix.places;
    parts.classes = static_cast<int>(matrix.columns);
    return CheckRows(archive, "labels_shape", matrix.rows, parts);
  }
  ASSIGN_OR_RETURN(const NpyArray array, archive.Get("labels"));
  const std::vector<int64_t>& shape = array.shape();
  if (shape.empty() || shape.size() > 2) return BadInput(array.name(), " is not 1-D or 2-D");
  RETURN_IF_ERROR(CheckRows(archive, "labels", shape[0], parts));
  const int64_t width = shape.size() == 2 ? shape[1] : 1;
  ASSIGN_OR_RETURN(const auto values, width == 1 ? GetIndices(archive, "labels", kMaxClasses, -1)
                                                 : GetIndices(archive, "labels", 2));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (width == 1) AddLabel(i, values[i], parts);
    if (width > 1 && values[i] == 1) AddLabel(i / width, i % width, parts);
  }
  return absl::OkStatus();
}

// Here a label goes by its position in the split, not by node.
absl::Status ReadRedditSplit(const NpzArchive& archive, const std::string& name,
                             std::vector<int32_t>& split, GraphParts& parts) {
  ASSIGN_OR_RETURN(const auto nodes, GetIndices(archive, name + "_index", std::ssize(parts.keys)));
  ASSIGN_OR_RETURN(const auto labels, GetIndices(archive, "y_" + name, kMaxClasses));
  if (nodes.size() != labels.size()) {
    return BadInput(archive.path(), ": ", name, "_index and y_", name, " differ in length");
  }
  split.assign(nodes.begin(), nodes.end());
  for (size_t i = 0; i < nodes.size(); ++i) AddLabel(nodes[i], labels[i], parts);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GraphParts> ReadCsrArchive(const std::filesystem::path& path,
                                          const GraphView& view) {
  ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(path));
  ASSIGN_OR_RETURN(GraphParts parts, ReadAdjacency(archive, "adj_"));
  if (view.use_features && archive.Has("attr_shape")) {
    RETURN_IF_ERROR(ReadSparseFeatures(archive, parts));
  } else if (view.use_features && archive.Has("attr_matrix")) {
    RETURN_IF_ERROR(ReadDenseFeatures(archive, "attr_matrix", parts));
  }
  const bool labelled = archive.Has("labels") || archive.Has("labels_indices");
  if (labelled || !view.to_predict) RETURN_IF_ERROR(ReadLabels(archive, parts));
  return parts;
}

absl::StatusOr<GraphParts> ReadReddit(const std::filesystem::path& folder, const GraphView& view) {
  ASSIGN_OR_RETURN(const NpzArchive adjacency, NpzArchive::Open(folder / "reddit_adj.npz"));
  ASSIGN_OR_RETURN(GraphParts parts, ReadAdjacency(adjacency, ""));
  const std::filesystem::path main = folder / "reddit.npz";
  if (view.use_features) {
    ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(main));
    RETURN_IF_ERROR(ReadDenseFeatures(archive, "feats", parts));
  }
  const std::filesystem::path separate = folder / "reddit_index_label.npz";
  ASSIGN_OR_RETURN(const NpzArchive labels, NpzArchive::Open(IsFile(separate) ? separate : main));
  NodeSplits& splits = parts.splits.emplace();
  RETURN_IF_ERROR(ReadRedditSplit(labels, "train", splits[0], parts));
  RETURN_IF_ERROR(ReadRedditSplit(labels, "val", splits[1], parts));
  RETURN_IF_ERROR(ReadRedditSplit(labels, "test", splits[2], parts));
  return parts;
}

}  // namespace shardline
