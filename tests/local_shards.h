#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/local_shard.h"
#include "worker/client/client.h"

namespace shardline {

// The only trainer of `count` shards in this process.
inline std::unique_ptr<Client> ConnectToLocalShards(int count) {
  Cluster cluster{.role = Role::kPserver, .pservers = std::vector<std::string>(count)};
  std::vector<std::unique_ptr<Shard>> shards;
  for (; cluster.index < count; ++cluster.index) {
    shards.push_back(std::make_unique<LocalShard>(cluster, 2));
  }
  return Client::Connect({}, std::move(shards)).value();
}

}  // namespace shardline
