#include "data/graph/npz_layouts.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "common/file.h"
#include "common/input_limits.h"
#include "data/npy.h"

namespace shardline {
namespace {

constexpr int64_t kMaxClasses = 1 << 20;

// Integers that must all lie in [low, end).
absl::StatusOr<std::vector<int64_t>> GetIndices(const NpzArchive& archive, const std::string& key,
                                                int64_t end, int64_t low = 0) {
  ASSIGN_OR_RETURN(std::vector<int64_t> indices, archive.GetAs<int64_t>(key));
  for (int64_t index : indices) {
    if (index >= low && index < end) continue;
    return BadInput(archive.path(), "[", key, "] holds ", index, ", outside 0 to ", end - 1);
  }
  return indices;
}

// A SciPy matrix whose arrays share a prefix: CSR, or what its `format` array says.
struct SparseMatrix {
  static absl::StatusOr<SparseMatrix> Read(const NpzArchive& archive, const std::string& prefix) {
    ASSIGN_OR_RETURN(const auto shape, GetIndices(archive, prefix + "shape", kMaxNodes + 1));
    if (shape.size() != 2) return BadInput(archive.path(), ": ", prefix, "shape is not 2-D");
    SparseMatrix matrix{.rows = shape[0], .columns = shape[1]};
    std::string& format = matrix.format;
    if (archive.Has(prefix + "format")) {
      ASSIGN_OR_RETURN(const NpyArray array, archive.Get(prefix + "format"));
      ASSIGN_OR_RETURN(format, array.AsText());
    }
    if (format == "csr") {
      ASSIGN_OR_RETURN(matrix.column, GetIndices(archive, prefix + "indices", matrix.columns));
      ASSIGN_OR_RETURN(matrix.row, Expand(archive, prefix, matrix.rows, matrix.column));
    } else if (format == "csc") {
      ASSIGN_OR_RETURN(matrix.row, GetIndices(archive, prefix + "indices", matrix.rows));
      ASSIGN_OR_RETURN(matrix.column, Expand(archive, prefix, matrix.columns, matrix.row));
    } else if (format == "coo") {
      ASSIGN_OR_RETURN(matrix.row, GetIndices(archive, prefix + "row", matrix.rows));
      ASSIGN_OR_RETURN(matrix.column, GetIndices(archive, prefix + "col", matrix.columns));
    } else {
      return BadInput(archive.path(), " is in ", format, " format; expected csr, csc or coo");
    }
    if (matrix.row.size() != matrix.column.size()) {
      return BadInput(archive.path(), ": row and col differ in length");
    }
    return matrix;
  }

  std::vector<std::pair<int32_t, int32_t>> Pairs() const {
    std::vector<std::pair<int32_t, int32_t>> pairs(row.size());
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = {row[i], column[i]};
    return pairs;
  }

  int64_t rows = 0;
  int64_t columns = 0;
  std::string format = "csr";
  // Of each entry.
  std::vector<int64_t> row;
  std::vector<int64_t> column;

 private:
  // The compressed coordinate of each of `entries`.
  static absl::StatusOr<std::vector<int64_t>> Expand(const NpzArchive& archive,
                                                     const std::string& prefix, int64_t lines,
                                                     const std::vector<int64_t>& entries) {
    ASSIGN_OR_RETURN(const auto starts, archive.GetAs<int64_t>(prefix + "indptr"));
    if (std::ssize(starts) != lines + 1 || starts[0] != 0 || !std::ranges::is_sorted(starts) ||
        starts.back() != std::ssize(entries)) {
      return BadInput(archive.path(), ": ", prefix, "indptr does not fit the shape and indices");
    }
    std::vector<int64_t> expanded(entries.size());
    for (int64_t line = 0; line < lines; ++line) {
      std::fill(expanded.begin() + starts[line], expanded.begin() + starts[line + 1], line);
    }
    return expanded;
  }
};

absl::Status CheckRows(const NpzArchive& archive, std::string_view key, int64_t rows,
                       const GraphParts& parts) {
  if (rows == std::ssize(parts.keys)) return absl::OkStatus();
  return BadInput(archive.path(), "[", key, "] has ", rows, " rows for ", parts.keys.size(),
                  " nodes");
}

absl::StatusOr<GraphParts> ReadAdjacency(const NpzArchive& archive, const std::string& prefix) {
  ASSIGN_OR_RETURN(const SparseMatrix matrix, SparseMatrix::Read(archive, prefix));
  if (matrix.rows != matrix.columns) {
    return BadInput(archive.path(), ": the adjacency matrix is not square");
  }
  if (matrix.rows > kMaxEmptyRows + 2 * std::ssize(matrix.row) && matrix.format == "coo") {
    return BadInput(archive.path(), " claims ", matrix.rows, " nodes for ", matrix.row.size(),
                    " edges; if that is right, save it as CSR");
  }
  GraphParts parts{.keys = std::vector<uint64_t>(matrix.rows), .edges = matrix.Pairs()};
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
  ASSIGN_OR_RETURN(const SparseMatrix matrix, SparseMatrix::Read(archive, "attr_"));
  RETURN_IF_ERROR(CheckRows(archive, "attr_shape", matrix.rows, parts));
  ASSIGN_OR_RETURN(const std::vector<float> data, archive.GetAs<float>("attr_data"));
  if (data.size() != matrix.row.size()) {
    return BadInput(archive.path(), ": attr_data and attr_indices differ in length");
  }
  ASSIGN_OR_RETURN(parts.features, Features::Zeros(matrix.rows, matrix.columns));
  for (size_t i = 0; i < data.size(); ++i) {
    parts.features.values[matrix.row[i] * matrix.columns + matrix.column[i]] += data[i];
  }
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
    ASSIGN_OR_RETURN(const SparseMatrix matrix, SparseMatrix::Read(archive, "labels_"));
    if (matrix.columns > kMaxClasses)
      return BadInput(archive.path(), " has over ", kMaxClasses, " classes");
    parts.labels = matrix.Pairs();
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
  RETURN_IF_ERROR(ReadLabels(archive, parts));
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
