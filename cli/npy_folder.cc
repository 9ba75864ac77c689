#include "cli/npy_folder.h"

#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "cli/report.h"
#include "data/npy_writer.h"

namespace shardline::cli {
namespace {

absl::StatusOr<std::string> NpyType(const TensorLayout& tensor) {
  const std::string& type = tensor.dtype;
  if (type == "BOOL") return "|b1";
  if (type == "BF16" || type.starts_with("F8")) {
    return BadInput("NumPy has no type for ", tensor.name, ", which is ", type,
                    "; use --format safetensors");
  }
  return absl::StrCat("<", absl::AsciiStrToLower(type.substr(0, 1)), ElementBytes(type));
}

}  // namespace

absl::StatusOr<NpyFolderWriter> NpyFolderWriter::Create(
    const std::filesystem::path& folder, std::span<const TensorLayout> tensors,
    const std::map<std::string, std::string>& metadata) {
  NpyFolderWriter writer;
  std::set<std::string_view> names;
  for (const TensorLayout& tensor : tensors) {
    if (!names.insert(tensor.name).second) return BadInput("two tensors are named ", tensor.name);
    ASSIGN_OR_RETURN(const std::string type, NpyType(tensor));
    int64_t bytes = ElementBytes(tensor.dtype);
    for (int64_t length : tensor.shape) bytes *= length;
    writer.files_.push_back(
        {folder / (absl::StrReplaceAll(tensor.name, {{"%", "%25"}, {"/", "%2F"}}) + ".npy"),
         NpyHeader(type, tensor.shape), bytes});
  }
  RETURN_IF_ERROR(CreateFolder(folder));
  RETURN_IF_ERROR(ReplaceFile(folder / "metadata.json", Report(metadata).dump(1) + "\n"));
  return writer;
}

absl::Status NpyFolderWriter::Append(size_t tensor, std::string_view bytes) {
  auto& [path, header, bytes_left, writer] = files_[tensor];
  if (header.empty() && bytes.empty()) return absl::OkStatus();
  if (!header.empty()) {
    ASSIGN_OR_RETURN(writer, FileWriter::Create(path));
    RETURN_IF_ERROR(writer.Append(std::exchange(header, {})));
  }
  RETURN_IF_ERROR(writer.Append(bytes));
  bytes_left -= std::ssize(bytes);
  return bytes_left > 0 ? absl::OkStatus() : std::exchange(writer, {}).Finish().status();
}

}  // namespace shardline::cli
