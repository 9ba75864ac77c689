#include "launcher/process/host_watch.h"

#include <set>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"

namespace shardline {

std::vector<std::string> HostWatch::Tend(const Plan& plan) {
  if (Now() < next_look_) return {};
  next_look_ = After(absl::Seconds(1));
  std::vector<std::string> lost;
  std::set<std::string> seen;
  for (const Plan::Process& process : plan.processes) {
    const Place& place = process.place;
    if (place.closed_port == 0 || !seen.insert(place.host).second) continue;
    Host& host = hosts_[place.host];
    const bool refused = WasRefused(host.call);
    host.heard |= refused;
    host.silent_seconds = refused ? 0 : host.silent_seconds + 1;
    if (host.heard && absl::Seconds(host.silent_seconds) > plan.timeouts.heartbeat) {
      lost.push_back(place.host);
      host.heard = false;
    }
    host.call = BeginConnecting(EndpointOf(place.address, place.closed_port));
  }
  return lost;
}

}  // namespace shardline
