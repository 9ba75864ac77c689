// Which function answers each call to a coordinator or a pserver.
#pragma once

#include <memory>

#include "server/async_service.h"
#include "server/pserver_options.h"
#include "server/recovery.h"

namespace shardline {

// The references must outlive the results.
std::unique_ptr<AsyncService> MakeCoordinatorService(Coordinator& coordinator,
                                                     const Cluster& cluster);

// It also turns away paths outside the pserver's own. Pulls and pushes go to a RowServer.
std::unique_ptr<AsyncService> MakePserverService(LocalShard& shard, Recovery& recovery,
                                                 const Cluster& cluster,
                                                 const PserverOptions& options);

}  // namespace shardline
