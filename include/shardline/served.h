// Reads rows from the read-only pservers of `shardline serve`. See docs/serving.md.
//
//   ASSIGN_OR_RETURN(auto served, shardline::ServedTables::Connect(endpoints));
//   RETURN_IF_ERROR(served->Pull({{"user", ids, rows}}).status());
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardline {

// Thread-safe. A call that fails does not affect later ones.
class ServedTables {
 public:
  // A checkpoint.
  struct Version {
    bool operator==(const Version&) const = default;

    // That of its folder, such as "step-100".
    std::string name;
    int64_t step = 0;
    // Tells it from any other.
    std::string id;
  };

  struct Description {
    struct Table {
      std::string name;
      int dim = 0;
      // Those that the checkpoint stores.
      int64_t rows = 0;
    };

    // What each pserver is serving.
    std::vector<Version> versions;
    // As of the first of them.
    std::vector<Table> tables;
  };

  // Room for the row of each id, one after another. Ids may repeat.
  struct Read {
    std::string table;
    std::span<const uint64_t> ids;
    std::span<float> rows;
  };

  // Takes the "host:port" of every pserver, in any order, and waits until all have a checkpoint.
  // The token and the certificates come from the variables that a trainer uses. No call waits for
  // longer than `timeout` for a pserver. A request through `interrupt` fails all calls for good.
  static absl::StatusOr<std::unique_ptr<ServedTables>> Connect(
      const std::vector<std::string>& addresses, absl::Duration timeout = absl::Seconds(30),
      const std::stop_token& interrupt = {});

  virtual ~ServedTables() = default;

  virtual absl::StatusOr<Description> Describe() = 0;

  // Asks all pservers at once. An id that the checkpoint lacks has its initial row. All the rows
  // from one pserver are of one checkpoint, but each moves to the next by itself. Returns the one
  // that each used, or nothing for a pserver that had none of the ids.
  virtual absl::StatusOr<std::vector<std::optional<Version>>> Pull(
      const std::vector<Read>& reads) = 0;
};

}  // namespace shardline
