#include <unistd.h>

#include <algorithm>
#include <map>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "checkpoint/plain_tensors.h"
#include "cli/command.h"
#include "cli/report.h"
#include "data/npy_writer.h"
#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUsage = R"(Usage: shardline export CHECKPOINT --output PATH [FLAGS]

Writes a checkpoint's weights, without the optimizer's state, for plain PyTorch or NumPy. A dense
tensor keeps its name and shape. A sparse table becomes NAME.ids, ascending, and NAME.rows. The
metadata says how to compute the rows of other ids.

Example: shardline export checkpoints --output model.safetensors
)";

constexpr size_t kBlockBytes = 1 << 20;

// A tensor to write, as pieces of the checkpoint's files.
struct Tensor {
  absl::Status WriteTo(absl::FunctionRef<absl::Status(std::string_view)> append) const {
    std::string block;
    for (const char* row : rows) {
      block.append(row, row == rows.back() ? last_row_bytes : row_bytes);
      if (block.size() >= kBlockBytes) RETURN_IF_ERROR(append(std::exchange(block, {})));
    }
    return append(block);
  }

  TensorLayout layout;
  std::vector<const char*> rows;
  size_t row_bytes = 0;
  size_t last_row_bytes = row_bytes;
};

absl::Status AddTensors(const std::vector<SavedShard>& shards, const proto::TableSpec& spec,
                        std::vector<Tensor>& tensors) {
  const TensorSlices slices(spec.name(), TensorElements(spec));
  const uint64_t first_id = IsDense(spec) ? slices.id(0) : 0;
  std::vector<std::pair<const uint64_t*, const float*>> rows;
  for (const SavedShard& shard : shards) {
    RETURN_IF_ERROR(shard.ForEachRun(spec, [&](const SavedRows& run) {
      for (size_t i = 0; i < run.ids.size(); ++i) {
        rows.emplace_back(&run.ids[i], &run.weights[i * spec.dim()]);
      }
    }));
  }
  std::ranges::sort(rows, {}, [&](const auto& row) { return *row.first - first_id; });
  const int64_t count = std::ssize(rows);
  Tensor ids{{spec.name() + ".ids", "U64", {count}}, {}, sizeof(uint64_t)};
  Tensor weights{
      {spec.name() + ".rows", "F32", {count, spec.dim()}}, {}, spec.dim() * sizeof(float)};
  for (const auto& [id, row] : rows) {
    ids.rows.push_back(reinterpret_cast<const char*>(id));
    weights.rows.push_back(reinterpret_cast<const char*>(row));
  }
  if (IsDense(spec)) {
    if (count != slices.count())
      return BadInput("tensor ", spec.name(), " was saved without its values");
    weights.layout = {spec.name(), "F32", {spec.tensor_shape().begin(), spec.tensor_shape().end()}};
    weights.last_row_bytes = (TensorElements(spec) - (count - 1) * spec.dim()) * sizeof(float);
  } else {
    tensors.push_back(std::move(ids));
  }
  tensors.push_back(std::move(weights));
  return absl::OkStatus();
}

// Gives the tensors the names and shapes of the model's state_dict.
void AddRestOfModel(const proto::Manifest& manifest, const Safetensors& plain,
                    std::vector<Tensor>& tensors) {
  for (const auto& [name, entry] : plain.entries()) {
    if (name == kOwnOptimizerState) continue;
    tensors.push_back({{name, entry.dtype, entry.shape}, {entry.bytes.data()}, entry.bytes.size()});
  }
  for (size_t i = 0, count = tensors.size(); i < count; ++i) {
    if (std::ranges::count(manifest.scalars(), tensors[i].layout.name) > 0)
      tensors[i].layout.shape = {};
    for (const auto& [alias, name] : manifest.aliases()) {
      if (name == tensors[i].layout.name)
        tensors.emplace_back(Tensor(tensors[i])).layout.name = alias;
    }
  }
  std::ranges::sort(tensors, {}, [](const Tensor& tensor) {
    return std::pair(-ElementBytes(tensor.layout.dtype), std::string_view(tensor.layout.name));
  });
}

absl::StatusOr<std::string> NpyType(const TensorLayout& tensor) {
  const std::string& type = tensor.dtype;
  if (type == "BOOL") return "|b1";
  if (type == "BF16" || type.starts_with("F8")) {
    return BadInput("NumPy has no type for ", tensor.name, ", which is ", type,
                    "; use --format safetensors");
  }
  return absl::StrCat("<", absl::AsciiStrToLower(type.substr(0, 1)), ElementBytes(type));
}

using Metadata = std::map<std::string, std::string>;

// What it takes, beside the tensors, to compute what the job would.
Metadata MetadataOf(const proto::Manifest& manifest) {
  Metadata metadata;
  for (const auto& [name, value] : manifest.settings()) {
    if (!name.starts_with("run.")) metadata[name] = value;
  }
  for (const proto::SavedTable& table : manifest.tables()) {
    const proto::TableSpec& spec = table.spec();
    if (IsDense(spec) || spec.trainer_state()) continue;
    metadata[spec.name() + ".seed"] = absl::StrCat(spec.initializer().seed());
    metadata[spec.name() + ".init_key"] = absl::StrCat(InitializerKey(spec));
    metadata[spec.name() + ".init_range"] = absl::StrFormat("%.9g", spec.initializer().range());
  }
  return metadata;
}

absl::Status WriteSafetensors(const std::vector<Tensor>& tensors, const Metadata& metadata,
                              const fs::path& path) {
  std::vector<TensorLayout> layout(tensors.size());
  std::ranges::transform(tensors, layout.begin(), &Tensor::layout);
  ASSIGN_OR_RETURN(SafetensorsWriter file, SafetensorsWriter::Create(path, layout, metadata));
  for (size_t i = 0; i < tensors.size(); ++i) {
    RETURN_IF_ERROR(
        tensors[i].WriteTo([&](std::string_view bytes) { return file.Append(i, bytes); }));
  }
  return file.Finish().status();
}

absl::Status WriteNpyFolder(const std::vector<Tensor>& tensors, const Metadata& metadata,
                            const fs::path& folder) {
  RETURN_IF_ERROR(CreateFolder(folder));
  RETURN_IF_ERROR(ReplaceFile(folder / "metadata.json", Report(metadata).dump(1) + "\n"));
  for (const Tensor& tensor : tensors) {
    const fs::path path =
        folder / (absl::StrReplaceAll(tensor.layout.name, {{"%", "%25"}, {"/", "%2F"}}) + ".npy");
    if (IsFile(path)) return BadInput("two tensors are named ", tensor.layout.name);
    ASSIGN_OR_RETURN(const std::string type, NpyType(tensor.layout));
    ASSIGN_OR_RETURN(FileWriter file, FileWriter::Create(path));
    RETURN_IF_ERROR(file.Append(NpyHeader(type, tensor.layout.shape)));
    RETURN_IF_ERROR(tensor.WriteTo([&](std::string_view bytes) { return file.Append(bytes); }));
    RETURN_IF_ERROR(file.Finish().status());
  }
  return absl::OkStatus();
}

// Writes aside and renames, which replaces a file or an empty folder and nothing else.
absl::Status Write(const std::vector<Tensor>& tensors, const Metadata& metadata,
                   const fs::path& path, bool npy) {
  RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  const fs::path aside = absl::StrCat(path.string(), ".", getpid(), ".part");
  std::error_code error;
  const absl::Cleanup remove_aside = [&] { fs::remove_all(aside, error); };
  RETURN_IF_ERROR(npy ? WriteNpyFolder(tensors, metadata, aside)
                      : WriteSafetensors(tensors, metadata, aside));
  fs::rename(aside, path, error);
  return error ? BadInput("cannot write ", path.string(), ": ", error.message()) : absl::OkStatus();
}

}  // namespace

Exit ExportCommand(Arguments arguments) {
  Options options;
  std::string output;
  std::string format = "safetensors";
  bool json = false;
  options.Add("output", &output, "The file to write, or for npy a new folder.");
  options.Add("format", &format, "One safetensors file, or an npy file for each tensor.")
      .OneOf({"safetensors", "npy"});
  AddJsonFlag(options, &json);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() != 1 || output.empty())
    return BadInput("export takes one checkpoint and --output");
  if (output.ends_with(".npy") || output.ends_with(".npz")) {
    return BadInput("--output ", output, ": for NumPy, name a folder and add --format npy");
  }

  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(paths[0]));
  const fs::path target = RealPath(output);
  if (IsFile(target.parent_path() / "manifest.json")) {
    return BadInput("--output ", output, " is inside a checkpoint");
  }
  ASSIGN_OR_RETURN(const std::vector<SavedShard> shards, SavedShard::ReadAll(checkpoint));
  std::vector<Tensor> tensors;
  for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
    if (!table.spec().trainer_state()) RETURN_IF_ERROR(AddTensors(shards, table.spec(), tensors));
  }
  ASSIGN_OR_RETURN(const Safetensors plain, ReadPlainTensors(checkpoint));
  AddRestOfModel(checkpoint.manifest(), plain, tensors);
  RETURN_IF_ERROR(Write(tensors, MetadataOf(checkpoint.manifest()), target, format == "npy"));
  PrintReport({{"output", output}, {"step", checkpoint.step()}, {"tensors", tensors.size()}}, json);
  return 0;
}

}  // namespace shardline::cli
