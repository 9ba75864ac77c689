#pragma once

#include <list>
#include <optional>
#include <span>
#include <vector>

#include "server/table/shard_place.h"
#include "worker/client/client.h"
#include "worker/strategies/weights.h"

namespace shardline {

// In geo each trainer runs an optimizer of its own. This keeps a copy of that optimizer's state on
// the pservers, under ids that depend on the rank, where checkpoints and a restarted trainer find
// it. An optimizer without state needs no tables.
class GeoState {
 public:
  // Some ids for each of the trainer's own tables, in their order.
  using Ids = std::vector<std::vector<uint64_t>>;

  // Rows to push, with the memory that they refer to.
  struct Upload {
    std::vector<Rows<const float>> rows;
    std::list<OwnedRows> memory;
  };

  // `local` are the trainer's own tables, and `retention` is that of the embeddings.
  static absl::StatusOr<GeoState> Open(Client& client, TableList local, Retention retention);

  // Gives the local tables the state that the pservers have for these rows, which they must store,
  // and with `counts` their counts of updates too.
  absl::Status Download(const Ids& ids, bool counts) const;

  // What brings the pservers' copy up to date for these rows.
  Upload Collect(const Ids& ids) const;

  const TableList& local() const { return local_; }

 private:
  OwnedRows RoomFor(size_t table, std::span<const uint64_t> ids) const;
  OwnedRows RoomForCounts() const;

  Client* client_ = nullptr;
  TableList local_;
  // For each of those whose optimizer has state.
  std::vector<std::optional<Table>> copies_;
  std::optional<Table> counts_;
};

}  // namespace shardline
