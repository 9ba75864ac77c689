// Between gRPC and a coordinator or a pserver. A service turns away calls that lack the job's
// token.
#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "server/pserver_options.h"
#include "server/recovery.h"

namespace shardline {

// The references must outlive the results.
std::unique_ptr<grpc::Service> MakeCoordinatorService(Coordinator& coordinator,
                                                      const Cluster& cluster);

// It also turns away paths outside the pserver's own. Pulls and pushes go to a RowServer.
std::unique_ptr<grpc::Service> MakePserverService(LocalShard& shard, Recovery& recovery,
                                                  const Cluster& cluster,
                                                  const PserverOptions& options);

}  // namespace shardline
