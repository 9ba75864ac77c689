#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardline {

// Copies share the text. A file that needs no decoding is only mapped, so it may exceed memory.
struct Text {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// A text file as UTF-8 with "\n" line ends and no byte-order mark. It may be gzipped or UTF-16.
absl::StatusOr<Text> ReadText(const std::filesystem::path& path);
// The same for the bytes of a file called `name`.
absl::StatusOr<Text> DecodeText(Text bytes, std::string_view name);

}  // namespace shardline
