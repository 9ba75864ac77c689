// Small JSON files that say which version of their format they have.
#pragma once

#include <filesystem>

#include "common/file.h"
#include "common/json.h"
#include "common/status.h"

namespace shardline {

inline absl::Status WriteVersionedJson(const std::filesystem::path& path, int version,
                                       const nlohmann::ordered_json& fields) {
  nlohmann::ordered_json all = {{"format_version", version}};
  all.update(fields);
  return ReplaceFile(path,
                     all.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

// `convert` takes the file's object, and may throw where that lacks something.
template <typename T, typename Convert>
absl::StatusOr<T> ReadVersionedJson(const std::filesystem::path& path, int version,
                                    Convert convert) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  ASSIGN_OR_RETURN(const nlohmann::json all,
                   WithContext(ParseJson(file.bytes()), path.string() + " is damaged"));
  try {
    if (all.at("format_version").get<int>() <= version) return convert(all);
    return BadInput(path.string(), " is from a later version of Shardline");
  } catch (const nlohmann::json::exception& error) {
    return BadInput(path.string(), " is damaged: ", error.what());
  }
}

}  // namespace shardline
