#include "worker/client/connection.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/channel.h"
#include "common/status.h"

namespace shardline::internal {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
constexpr absl::Duration kLongestPause = absl::Milliseconds(200);

// The pserver's own errors never have these codes.
bool IsNetworkFailure(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  return code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED ||
         code == grpc::INTERNAL;
}

}  // namespace

absl::Status Connection::Call(const Wait& wait,
                              absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
  const Deadline deadline = After(wait.limit);
  std::string cause;
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + Until(deadline)));
    {
      MutexLock lock(mutex_);
      RETURN_IF_ERROR(failure_);
      calls_.insert(&context);
    }
    const grpc::Status status = attempt(context);
    {
      MutexLock lock(mutex_);
      calls_.erase(&context);
    }
    if (!IsNetworkFailure(status)) return WithContext(FromGrpc(status), peer_);
    if (status.error_code() != grpc::DEADLINE_EXCEEDED) cause = ": " + status.error_message();
    if (Sleep(std::min(pause, Until(deadline))) && Now() >= deadline) {
      return Failure(peer_, " did not answer ", wait.what, " within ", wait.limit, " (",
                     wait.variable, ")", cause);
    }
  }
}

void Connection::StartHeartbeats(absl::Duration interval, Wait wait,
                                 std::function<grpc::Status(grpc::ClientContext&)> beat) {
  heartbeats_ = std::thread([this, interval, wait, beat = std::move(beat)] {
    while (Sleep(interval)) {
      if (const absl::Status status = Call(wait, beat); !status.ok()) GiveUp(status);
    }
  });
}

void Connection::Reset() {
  GiveUp(Failure("the connection to ", peer_, " was closed"));
  if (heartbeats_.joinable()) heartbeats_.join();
  MutexLock lock(mutex_);
  failure_ = absl::OkStatus();
}

absl::Status Connection::failure() {
  MutexLock lock(mutex_);
  return failure_;
}

bool Connection::Sleep(absl::Duration duration) {
  const Deadline deadline = After(duration);
  MutexLock lock(mutex_);
  while (failure_.ok() && mutex_.WaitUntil(deadline)) {
  }
  return failure_.ok();
}

void Connection::GiveUp(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  for (grpc::ClientContext* call : calls_) call->TryCancel();
  mutex_.NotifyAll();
}

}  // namespace shardline::internal
