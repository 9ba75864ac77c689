#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/graph/reader.h"
#include "models/graphsage/graph_store.h"
#include "worker/client/client.h"

namespace shardline::graphsage {

// A store whose graph is on the pservers, which read it as ReadGraph would. `client` must outlive
// it.
absl::StatusOr<std::unique_ptr<GraphStore>> OpenRemoteGraph(Client& client, const std::string& path,
                                                            const GraphSource& source,
                                                            uint64_t seed);

}  // namespace shardline::graphsage
