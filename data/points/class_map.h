#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace shardline {

// A data set's classes. A class's place in the list is its training id.
struct ClassMap {
  struct Class {
    std::string_view name;
    // The ids in the data set's own files. The first is the one to write back.
    std::vector<int32_t> raw_ids;
  };

  std::optional<int32_t> FromRaw(int32_t raw_id) const;

  std::vector<Class> classes;
};

// Class 0 is for points that are not scored. Moving objects join their still kind.
const ClassMap& SemanticKittiClasses();
// The 20 classes of the benchmark. All other ids are not scored.
const ClassMap& ScanNetClasses();

}  // namespace shardline
