#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "checkpoint/plain_tensors.h"
#include "checkpoint/rows_by_id.h"
#include "cli/command.h"
#include "cli/npy_folder.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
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

using Metadata = std::map<std::string, std::string>;

// The tensors of a checkpoint, with the names and shapes of the model's state_dict.
class Export {
 public:
  using Append = absl::FunctionRef<absl::Status(size_t tensor, std::string_view bytes)>;

  Export(const Checkpoint& checkpoint, Safetensors plain, bool with_rows)
      : checkpoint_(checkpoint), plain_(std::move(plain)) {
    for (const proto::SavedTable& table : checkpoint.manifest().tables()) {
      const proto::TableSpec& spec = table.spec();
      if (spec.trainer_state() || (!with_rows && !IsDense(spec))) continue;
      tables_.push_back(&table);
      if (IsDense(spec)) {
        Add({spec.name(), "F32", {spec.tensor_shape().begin(), spec.tensor_shape().end()}});
      } else {
        Add({spec.name() + ".ids", "U64", {table.rows()}});
        Add({spec.name() + ".rows", "F32", {table.rows(), spec.dim()}});
      }
    }
    for (const auto& [name, entry] : plain_.entries()) {
      if (name != kOwnOptimizerState) Add({name, entry.dtype, entry.shape});
    }
    std::ranges::sort(layout_, {}, [](const TensorLayout& tensor) {
      return std::pair(-ElementBytes(tensor.dtype), std::string_view(tensor.name));
    });
    const auto& aliases = checkpoint.manifest().aliases();
    for (size_t i = 0; i < layout_.size(); ++i) {
      const std::string& name = layout_[i].name;
      copies_[aliases.contains(name) ? aliases.at(name) : name].push_back(i);
    }
  }

  const std::vector<TensorLayout>& layout() const { return layout_; }

  // What it takes, beside the tensors, to compute what the job would.
  Metadata metadata() const {
    Metadata metadata;
    for (const auto& [name, value] : checkpoint_.manifest().settings()) {
      if (!name.starts_with("run.")) metadata[name] = value;
    }
    for (const proto::SavedTable* table : tables_) {
      const proto::TableSpec& spec = table->spec();
      if (IsDense(spec)) continue;
      metadata[spec.name() + ".seed"] = absl::StrCat(spec.initializer().seed());
      metadata[spec.name() + ".init_key"] = absl::StrCat(RowInitializer(spec).key);
      metadata[spec.name() + ".init_range"] = absl::StrFormat("%.9g", spec.initializer().range());
    }
    return metadata;
  }

  // Fills every tensor of the layout.
  absl::Status Write(const SortingRoom& room, Append append) const {
    // The weights are gone over once to sort them and once to write them.
    ProgressBar bar("exporting", BytesToRead(checkpoint_, /*passes=*/2));
    const OnProgress advance = [&](int64_t bytes) { bar.Advance(bytes); };
    ASSIGN_OR_RETURN(const std::vector<SavedShard> shards,
                     SavedShard::ReadAll(checkpoint_, advance));
    const auto write = [&](const std::string& name, std::string_view bytes) {
      for (size_t tensor : copies_.at(name)) RETURN_IF_ERROR(append(tensor, bytes));
      advance(std::ssize(bytes));
      return absl::OkStatus();
    };
    for (const proto::SavedTable* table : tables_)
      RETURN_IF_ERROR(WriteTable(*table, shards, room, write));
    for (const auto& [name, entry] : plain_.entries()) {
      if (name != kOwnOptimizerState) RETURN_IF_ERROR(write(name, entry.bytes));
      plain_.file().Release(entry.bytes);
    }
    return absl::OkStatus();
  }

 private:
  void Add(TensorLayout tensor) {
    const proto::Manifest& manifest = checkpoint_.manifest();
    if (std::ranges::count(manifest.scalars(), tensor.name) > 0) tensor.shape = {};
    for (const auto& [alias, name] : manifest.aliases()) {
      if (name == tensor.name) layout_.push_back({alias, tensor.dtype, tensor.shape});
    }
    layout_.push_back(std::move(tensor));
  }

  static absl::Status WriteTable(
      const proto::SavedTable& table, std::span<const SavedShard> shards, const SortingRoom& room,
      absl::FunctionRef<absl::Status(const std::string&, std::string_view)> write) {
    const proto::TableSpec& spec = table.spec();
    const int64_t expected =
        IsDense(spec) ? TensorSlices(spec.name(), TensorElements(spec)).count() : table.rows();
    const auto mismatch = [&] {
      return IsDense(spec) ? BadInput("tensor ", spec.name(), " was saved without its values")
                           : BadInput("table ", spec.name(), " does not have the ", expected,
                                      " rows that its manifest lists");
    };
    int64_t found = 0;
    // A dense tensor's last slice is padded.
    size_t dense_bytes = TensorElements(spec) * sizeof(float);
    RETURN_IF_ERROR(ForEachRowById(shards, spec, room,
                                   [&](std::span<const uint64_t> ids, std::string_view weights) {
                                     found += std::ssize(ids);
                                     if (found > expected) return mismatch();
                                     if (!IsDense(spec)) {
                                       RETURN_IF_ERROR(write(spec.name() + ".ids", AsBytes(ids)));
                                       return write(spec.name() + ".rows", weights);
                                     }
                                     weights = weights.substr(0, dense_bytes);
                                     dense_bytes -= weights.size();
                                     return write(spec.name(), weights);
                                   }));
    return found == expected ? absl::OkStatus() : mismatch();
  }

  const Checkpoint& checkpoint_;
  const Safetensors plain_;
  std::vector<const proto::SavedTable*> tables_;
  std::vector<TensorLayout> layout_;
  // The positions there of each saved tensor, which has several if it is a tied weight.
  std::map<std::string, std::vector<size_t>> copies_;
};

// Writes aside and renames, which replaces a file or an empty folder and nothing else.
absl::Status Write(const Export& tensors, const fs::path& path, bool npy) {
  RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  const fs::path aside = absl::StrCat(path.string(), ".", getpid(), ".part");
  const SortingRoom room{aside.string() + ".sorting"};
  std::error_code error;
  const absl::Cleanup remove_aside = [&] { fs::remove_all(aside, error); };
  if (npy) {
    ASSIGN_OR_RETURN(auto folder,
                     NpyFolderWriter::Create(aside, tensors.layout(), tensors.metadata()));
    RETURN_IF_ERROR(tensors.Write(
        room, [&](size_t i, std::string_view bytes) { return folder.Append(i, bytes); }));
  } else {
    ASSIGN_OR_RETURN(auto file,
                     SafetensorsWriter::Create(aside, tensors.layout(), tensors.metadata()));
    RETURN_IF_ERROR(tensors.Write(
        room, [&](size_t i, std::string_view bytes) { return file.Append(i, bytes); }));
    RETURN_IF_ERROR(file.Finish().status());
  }
  fs::rename(aside, path, error);
  return error ? BadInput("cannot write ", path.string(), ": ", error.message()) : absl::OkStatus();
}

}  // namespace

Exit ExportCommand(Arguments arguments) {
  Options options;
  std::string output;
  std::string format = "safetensors";
  bool rows = true;
  bool json = false;
  options.Add("output", &output, "The file to write, or for npy a new folder.");
  options.Add("format", &format, "One safetensors file, or an npy file for each tensor.")
      .OneOf({"safetensors", "npy"});
  options.Add("rows", &rows,
              "False leaves out the sparse tables, for a model whose rows are served.");
  AddJsonFlag(options, &json);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() != 1 || output.empty())
    return BadInput("export takes one checkpoint and --output");
  if (output.ends_with(".pt") || output.ends_with(".pth")) {
    return BadInput("--output ", output,
                    ": torch.load could not read it; name a .safetensors file");
  }
  if (output.ends_with(".npy") || output.ends_with(".npz")) {
    return BadInput("--output ", output, ": for NumPy, name a folder and add --format npy");
  }

  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(paths[0]));
  const fs::path target = RealPath(output);
  if (IsFile(target.parent_path() / "manifest.json")) {
    return BadInput("--output ", output, " is inside a checkpoint");
  }
  ASSIGN_OR_RETURN(Safetensors plain, ReadPlainTensors(checkpoint));
  const Export tensors(checkpoint, std::move(plain), rows);
  RETURN_IF_ERROR(Write(tensors, target, format == "npy"));
  PrintReport(
      {{"output", output}, {"step", checkpoint.step()}, {"tensors", tensors.layout().size()}},
      json);
  return 0;
}

}  // namespace shardline::cli
