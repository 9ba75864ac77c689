#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace shardline {

// Which paths a caller may name to a pserver. Links are followed before a path is judged.
class Confinement {
 public:
  // It may write below `folder`, unless that is empty, and read there and at or below `inputs`.
  Confinement(const std::filesystem::path& folder,
              const std::vector<std::filesystem::path>& inputs);

  absl::Status CheckWrite(std::string_view path) const;
  absl::Status CheckRead(std::string_view path) const;

 private:
  std::vector<std::filesystem::path> writable_;
  std::vector<std::filesystem::path> readable_;
};

}  // namespace shardline
