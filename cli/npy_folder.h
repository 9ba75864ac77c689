#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"

namespace shardline::cli {

// As SafetensorsWriter, for a folder with an npy file for each tensor, and metadata.json.
class NpyFolderWriter {
 public:
  static absl::StatusOr<NpyFolderWriter> Create(const std::filesystem::path& folder,
                                                std::span<const TensorLayout> tensors,
                                                const std::map<std::string, std::string>& metadata);

  absl::Status Append(size_t tensor, std::string_view bytes);

 private:
  // It is open only from its first values to its last, as there may be thousands.
  struct File {
    std::filesystem::path path;
    // Empty once it has been written.
    std::string header;
    int64_t bytes_left = 0;
    FileWriter writer;
  };

  std::vector<File> files_;
};

}  // namespace shardline::cli
