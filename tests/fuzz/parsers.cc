#include "tests/fuzz/parsers.h"

#include <algorithm>
#include <fstream>
#include <list>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "checkpoint/saved_rows.h"
#include "checkpoint/sha256.h"
#include "cluster/cluster.h"
#include "common/options.h"
#include "data/graph/reader.h"
#include "data/icdar.h"
#include "data/npy.h"
#include "data/npy_writer.h"
#include "data/points/reader.h"
#include "data/text_table.h"
#include "server/durability/push_log.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;
using Pair = std::pair<std::string, std::string>;

fs::path Write(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

absl::Status Require(bool holds, std::string_view what) {
  return holds ? absl::OkStatus() : Failure("it is not so that ", what);
}

// For bytes that several readers may take: the first fault, or else success if there is any.
absl::Status AnyOf(std::initializer_list<absl::Status> outcomes) {
  const auto rank = [](const absl::Status& status) {
    return ExitCode(status) == 1 ? -1 : ExitCode(status);
  };
  return std::ranges::min(outcomes, {}, rank);
}

absl::Status CheckCloud(const fs::path& path) {
  ASSIGN_OR_RETURN(const PointCloud cloud, ReadPointCloud(path));
  const int64_t size = cloud.size();
  return Require((cloud.colors.empty() || std::ssize(cloud.colors) == 3 * size) &&
                     (cloud.labels.empty() || std::ssize(cloud.labels) == size) &&
                     std::ssize(cloud.Matrix<float>()) == size * std::ssize(cloud.ColumnNames()),
                 "each point has every column");
}

absl::Status CheckGraph(const std::string& path, const GraphSource& source = {}) {
  ASSIGN_OR_RETURN(const Graph graph, ReadGraph(path, source, 0));
  const auto below = [](const std::vector<int32_t>& values, int64_t end) {
    return std::ranges::all_of(values, [&](int32_t value) { return value >= 0 && value < end; });
  };
  RETURN_IF_ERROR(Require(below(graph.neighbors.values, graph.nodes()), "edges lead to nodes"));
  RETURN_IF_ERROR(Require(below(graph.labels.values, graph.classes), "labels are classes"));
  return Require(std::ssize(graph.features.values) == graph.nodes() * graph.features.dim,
                 "each node has its features");
}

absl::Status Ply(std::string_view bytes, const fs::path& folder) {
  return CheckCloud(Write(folder / "cloud.ply", bytes));
}

absl::Status Pcd(std::string_view bytes, const fs::path& folder) {
  return CheckCloud(Write(folder / "cloud.pcd", bytes));
}

absl::Status Npy(std::string_view bytes, const fs::path& folder) {
  const fs::path path = Write(folder / "array.npy", bytes);
  ASSIGN_OR_RETURN(const NpyArray array, NpyArray::Read(path));
  return AnyOf({CheckCloud(path), ReadLabelFile(path).status(), array.As<int64_t>().status(),
                array.AsText().status()});
}

// Lines of "NAME ROWS VALUE...", where 0 rows stand for a vector.
absl::Status WriteArrays(std::string_view text, const fs::path& path) {
  std::list<std::vector<int64_t>> held;
  std::map<std::string, ArrayView> arrays;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const std::vector<std::string_view> words = absl::StrSplit(line, ' ');
    std::vector<int64_t>& numbers = held.emplace_back();
    for (std::string_view word : std::span(words).subspan(1)) {
      if (int64_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
    ArrayView& array = arrays[std::string(words[0])];
    if (numbers.empty()) {
      array = {"|S3", {}, words.back().substr(0, 3)};
      continue;
    }
    const std::span<const int64_t> values = std::span(numbers).subspan(1);
    const int64_t rows = std::clamp<int64_t>(numbers[0], 0, 1000);
    array = rows == 0 ? ArrayView::Of(values)
                      : ArrayView::Of(values.first(values.size() / rows * rows),
                                      {rows, std::ssize(values) / rows});
  }
  const absl::Status written = WriteNpz({arrays.begin(), arrays.end()}, path);
  return written.ok() ? written : BadInput(written.message());
}

// A changed byte would seldom get past a zip's checksums, so arrays may be given as text too.
absl::Status Npz(std::string_view bytes, const fs::path& folder) {
  const fs::path path = Write(folder / "arrays.npz", bytes);
  if (!bytes.starts_with("PK")) RETURN_IF_ERROR(WriteArrays(bytes, path));
  return AnyOf({CheckCloud(path), CheckGraph(path)});
}

absl::Status Tensors(std::string_view bytes, const fs::path& folder) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(Write(folder / "tensors", bytes)));
  ASSIGN_OR_RETURN(const Safetensors tensors, Safetensors::Parse(file, "tensors"));
  for (const auto& [name, entry] : tensors.entries()) {
    RETURN_IF_ERROR(Require(
        entry.bytes.begin() >= file.bytes().begin() && entry.bytes.end() <= file.bytes().end(),
        "a tensor is within its file"));
    if (entry.dtype != "F32") continue;
    ASSIGN_OR_RETURN(const std::span<const float> values, tensors.Get<float>(name));
    RETURN_IF_ERROR(Require(values.size() == std::reduce(entry.shape.begin(), entry.shape.end(),
                                                         size_t{1}, std::multiplies<size_t>()),
                            "a tensor fills its shape"));
  }
  return absl::OkStatus();
}

// With a checksum that fits it, beside the files of the safetensors seeds.
absl::Status Manifest(std::string_view bytes, const fs::path& folder) {
  const fs::path saved = folder / "saved";
  if (!IsFolder(saved)) fs::copy(fs::path(kSeeds) / "safetensors", saved);
  Write(saved / "manifest.json", bytes);
  Write(saved / "manifest.sha256", Sha256().Add(bytes).Hex() + "  manifest.json\n");
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(saved));
  return WeightsSha256(checkpoint).status();
}

// A whole log, or else one record, which is given its checksums here.
absl::Status PushLog(std::string_view bytes, const fs::path& folder) {
  const fs::path path = folder / "pushes-0";
  fs::remove(path);
  if (bytes.starts_with("Shardline")) {
    Write(path, bytes);
  } else {
    ASSIGN_OR_RETURN(const auto writer, RecordWriter::Create(path));
    RETURN_IF_ERROR(writer->Append(bytes).status());
  }
  proto::TableSpec spec;
  spec.set_dim(2);
  spec.mutable_optimizer()->mutable_sgd();
  const TableList tables = {std::make_shared<SparseTable>(spec),
                            std::make_shared<SparseTable>(spec)};
  ThreadPool no_threads(0);
  return ReplayPushes(folder, 0, [&](const proto::PushHeader& header, const Buffer& payload) {
    ASSIGN_OR_RETURN(IncomingPush push, IncomingPush::Create(header, tables, {}));
    RETURN_IF_ERROR(push.Adopt(payload));
    push.Apply(no_threads);
    return absl::OkStatus();
  });
}

absl::Status CheckTable(const fs::path& path) {
  const auto read = [&](Reading& reading) -> absl::StatusOr<TextTable> {
    ASSIGN_OR_RETURN(TextTable table, TextTable::Read(path, reading));
    RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) {
      return Require(std::ssize(cells) == table.columns(), "each row has every column");
    }));
    return table;
  };
  return Reading::Settle("", read).status();
}

absl::Status TextCloud(std::string_view bytes, const fs::path& folder) {
  return AnyOf({CheckCloud(Write(folder / "cloud.xyz", bytes)),
                CheckCloud(Write(folder / "cloud.pts", bytes))});
}

absl::Status Bin(std::string_view bytes, const fs::path& folder) {
  return CheckCloud(Write(folder / "cloud.bin", bytes));
}

// As the edges of four nodes, and as their features.
absl::Status MatrixMarket(std::string_view bytes, const fs::path& folder) {
  const std::string matrix = Write(folder / "matrix.mtx", bytes);
  const std::string labels = Write(folder / "labels.txt", "a\nb\na\nb\n");
  return AnyOf({CheckGraph("", {.edges = matrix, .labels = labels}),
                CheckGraph("", {.edges = Write(folder / "edges.txt", "1 2\n"),
                                .labels = labels,
                                .features = matrix})});
}

// Up to three files between lines of "--": edges, labels and features.
absl::Status Tables(std::string_view bytes, const fs::path& folder) {
  const std::vector<std::string_view> files = absl::StrSplit(bytes, "--\n");
  GraphSource source{.edges = Write(folder / "edges.csv", files[0])};
  if (files.size() == 1)
    return AnyOf({CheckTable(source.edges),
                  ReadTextBoxes(Write(folder / "gt_1.txt", bytes), "gt_").status()});
  source.labels = Write(folder / "labels.csv", files[1]);
  if (files.size() > 2)
    source.features =
        Write(folder / (files[2].starts_with('{') ? "features.json" : "features.csv"), files[2]);
  return CheckGraph("", source);
}

// Lines of NAME=VALUE, but for those that name files.
absl::Status RoleVariables(std::string_view bytes, const fs::path&) {
  Environment environment;
  for (std::string_view line : absl::StrSplit(bytes, '\n')) {
    const Pair entry = absl::StrSplit(line, absl::MaxSplits('=', 1));
    if (!Credentials::IsVariable(entry.first)) environment.insert(entry);
  }
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(environment));
  RETURN_IF_ERROR(LocalRank(cluster, environment).status());
  Environment exported;
  ExportCluster(cluster, exported);
  const absl::StatusOr<Cluster> again = Cluster::FromEnvironment(exported);
  const auto place = [](const Cluster& c) {
    return std::tie(c.role, c.index, c.trainers, c.pservers, c.rendezvous);
  };
  return Require(again.ok() && place(*again) == place(cluster), "an exported role reads the same");
}

absl::Status Yaml(std::string_view bytes, const fs::path&) {
  bool on = false;
  double rate = 0;
  std::vector<int> sizes;
  Option::Strings words;
  Options options;
  options.Add("on", &on, "");
  options.Add("rate", &rate, "").Range(0, 1).Alias("TRAIN.rate");
  options.Add("sizes", &sizes, "");
  options.Add("words", &words, "");
  RETURN_IF_ERROR(options.ParseYaml(bytes, "config.yaml"));
  return Require(rate >= 0 && rate <= 1, "a number is within its range");
}

}  // namespace

const std::map<std::string, Parser>& Parsers() {
  static const std::map<std::string, Parser> parsers = {{"bin", Bin},
                                                        {"environment", RoleVariables},
                                                        {"matrix_market", MatrixMarket},
                                                        {"text_cloud", TextCloud},
                                                        {"manifest", Manifest},
                                                        {"npy", Npy},
                                                        {"npz", Npz},
                                                        {"pcd", Pcd},
                                                        {"ply", Ply},
                                                        {"push_log", PushLog},
                                                        {"safetensors", Tensors},
                                                        {"tables", Tables},
                                                        {"yaml", Yaml}};
  return parsers;
}

}  // namespace shardline
