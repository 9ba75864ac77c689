#include "models/graphsage/prediction_files.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "data/graph/encoding.h"
#include "data/npy_writer.h"

namespace shardline::graphsage {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTable = "predictions.csv";
constexpr const char* kClasses = "classes.csv";
constexpr const char* kProbabilities = "probabilities.npy";
constexpr const char* kEmbeddings = "embeddings.npy";

std::string Cell(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == text.npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

absl::StatusOr<FileWriter> Begin(const fs::path& path, std::string_view header) {
  ASSIGN_OR_RETURN(FileWriter file, FileWriter::Create(path));
  RETURN_IF_ERROR(file.Append(header));
  return file;
}

// The network may have more outputs than the data has classes.
absl::StatusOr<std::vector<std::string>> ClassCells(const GraphStore& graph, int64_t outputs) {
  ASSIGN_OR_RETURN(GraphEncoding encoding, GraphEncoding::FromJson(graph.shape().encoding));
  std::vector<std::string>& names = encoding.classes;
  while (std::ssize(names) < outputs) names.push_back(absl::StrCat(names.size()));
  std::ranges::transform(names, names.begin(), Cell);
  return names;
}

}  // namespace

PredictionFiles::PredictionFiles(fs::path folder, const NetworkShape& shape)
    : folder_(std::move(folder)),
      parts_(folder_ / ".parts"),
      classes_(shape.classes),
      dim_(2 * shape.hidden) {}

absl::Status PredictionFiles::WriteBatch(int64_t first, std::span<const float> rows) const {
  RETURN_IF_ERROR(CreateFolder(parts_));
  return ReplaceFile(parts_ / absl::StrCat(first), AsBytes(rows));
}

absl::Status PredictionFiles::Join(const GraphStore& graph) const {
  const int64_t nodes = graph.shape().nodes;
  ASSIGN_OR_RETURN(const std::vector<std::string> classes, ClassCells(graph, classes_));
  std::string list = "column,class\n";
  for (int64_t i = 0; i < classes_; ++i) absl::StrAppend(&list, i, ",", classes[i], "\n");
  RETURN_IF_ERROR(ReplaceFile(parts_ / kClasses, list));
  ASSIGN_OR_RETURN(FileWriter table, Begin(parts_ / kTable, "id,class,probability\n"));
  ASSIGN_OR_RETURN(FileWriter probabilities,
                   Begin(parts_ / kProbabilities, NpyHeader("<f4", {{nodes, classes_}})));
  ASSIGN_OR_RETURN(FileWriter embeddings,
                   Begin(parts_ / kEmbeddings, NpyHeader("<f4", {{nodes, dim_}})));

  for (int64_t first = 0; first < nodes;) {
    const fs::path path = parts_ / absl::StrCat(first);
    ASSIGN_OR_RETURN(const MappedFile part, MappedFile::Open(path));
    std::span values(reinterpret_cast<const float*>(part.bytes().data()),
                     part.bytes().size() / sizeof(float));
    std::vector<int64_t> batch(values.size() / (classes_ + dim_));
    if (batch.empty()) return Failure(path.string(), " has been changed");
    std::iota(batch.begin(), batch.end(), first);
    ASSIGN_OR_RETURN(const std::vector<std::string> names, graph.Names(batch));
    std::string lines, chances, rows;
    for (const std::string& name : names) {
      const std::span<const float> own = values.first(classes_);
      const size_t top = std::ranges::max_element(own) - own.begin();
      absl::StrAppend(&lines, Cell(name), ",", classes[top], ",", own[top], "\n");
      chances += AsBytes(own);
      rows += AsBytes(values.subspan(classes_, dim_));
      values = values.subspan(classes_ + dim_);
    }
    RETURN_IF_ERROR(table.Append(lines));
    RETURN_IF_ERROR(probabilities.Append(chances));
    RETURN_IF_ERROR(embeddings.Append(rows));
    first += std::ssize(batch);
  }

  for (FileWriter* file : {&table, &probabilities, &embeddings})
    RETURN_IF_ERROR(file->Finish().status());
  std::error_code error;
  for (const char* name : {kClasses, kProbabilities, kEmbeddings, kTable}) {
    fs::rename(parts_ / name, folder_ / name, error);
    if (error) return Failure("cannot write ", (folder_ / name).string(), ": ", error.message());
  }
  fs::remove_all(parts_, error);
  return absl::OkStatus();
}

}  // namespace shardline::graphsage
