#include "worker/sync/mode.h"

#include "common/status.h"

namespace shardline {

Mode DefaultMode(const Cluster& cluster) {
  return cluster.pservers.empty() && cluster.trainers > 1 ? Mode::kAllReduce : Mode::kAsync;
}

absl::Status CheckMode(Mode mode, const Cluster& cluster, std::string_view setting) {
  if (mode == Mode::kAllReduce || DefaultMode(cluster) != Mode::kAllReduce) return absl::OkStatus();
  return BadInput("with ", cluster.trainers, " trainers, ", setting, " ", ModeName(mode),
                  " needs pservers: launch it with --servers, or set PADDLE_PSERVERS_IP_PORT_LIST");
}

}  // namespace shardline
