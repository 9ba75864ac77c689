#include "worker/client/remote/route.h"

#include <utility>

#include "common/log.h"
#include "rpc/channel.h"

namespace shardline::internal {

constexpr absl::Duration kLeastChannelLife = absl::Seconds(2);

Route::Route(std::string name, std::string endpoint, const Cluster& cluster)
    : name_(std::move(name)),
      credentials_(cluster.credentials),
      silence_(cluster.timeouts.heartbeat),
      connection_(absl::StrCat(name_, " at ", endpoint), credentials_),
      farewell_(absl::StrCat(name_, " at ", endpoint), credentials_) {
  location_.set_endpoint(std::move(endpoint));
}

// gRPC looks up a name that does not exist yet ever more rarely, up to two minutes apart, and has
// no setting for that. So a channel that has failed to connect is soon replaced by a new one.
void Route::Refresh() {
  if (channel_ != nullptr &&
      (Since(made_) < kLeastChannelLife ||
       channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE)) {
    return;
  }
  channel_ = MakeChannel(location_.endpoint(), credentials_, silence_);
  stub_ = std::make_shared<Stub>(channel_);
  made_ = Now();
}

std::shared_ptr<grpc::Channel> Route::channel() {
  MutexLock lock(mutex_);
  Refresh();
  return channel_;
}

std::shared_ptr<Route::Stub> Route::stub() {
  MutexLock lock(mutex_);
  Refresh();
  return stub_;
}

void Route::Follow(const proto::Location& location) {
  MutexLock lock(mutex_);
  if (location.generation() <= location_.generation()) return;
  const proto::Location before = std::exchange(location_, location);
  if (before.generation() == 0 && before.endpoint() == location.endpoint()) return;
  LogInfo(name_, " has been replaced by one at ", location.endpoint());
  // Even at the same name, the connections may lead to a host that is gone.
  channel_.reset();
  for (Connection* each : {&connection_, &farewell_}) {
    each->ChangePeer(absl::StrCat(name_, " at ", location.endpoint()));
  }
}

}  // namespace shardline::internal
