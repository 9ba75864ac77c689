#include "worker/client/remote/connection.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/match.h"
#include "common/status.h"
#include "rpc/channel.h"

namespace shardline::internal {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
constexpr absl::Duration kLongestPause = absl::Milliseconds(200);

// gRPC reports this as it does a peer that is not there yet, but waiting would not mend it.
bool IsTlsRefusal(std::string_view message) {
  return absl::StrContains(message, "SSL routines") ||
         absl::StrContains(message, "verification check failed") ||
         absl::StrContains(message, "not in peer certificate");
}

// A server that expects TLS, or a certificate, just hangs up on a caller without.
std::string_view HintFor(std::string_view cause) {
  const bool hung_up =
      absl::StrContains(cause, "failed to connect") &&
      (absl::StrContains(cause, "Socket closed") || absl::StrContains(cause, "Connection reset") ||
       absl::StrContains(cause, "End of TCP stream") || absl::StrContains(cause, "Broken pipe"));
  return hung_up ? "; if it uses TLS, check SHARDLINE_TLS_CA, _CERT and _KEY" : "";
}

}  // namespace

Connection::Context::Context(Connection& connection) : connection_(connection) {
  SendToken(connection_.credentials_.token, *this);
  MutexLock lock(connection_.mutex_);
  connection_.calls_.insert(this);
  if (!connection_.failure_.ok()) TryCancel();
}

Connection::Context::~Context() {
  MutexLock lock(connection_.mutex_);
  connection_.calls_.erase(this);
}

absl::Status Connection::Call(const Wait& wait,
                              absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
  return Retry(wait, [&](Deadline deadline) {
    Context context(*this);
    context.set_deadline(
        absl::ToChronoTime(absl::Now() + std::min(Until(deadline), wait.each_try)));
    return attempt(context);
  });
}

absl::Status Connection::Retry(const Wait& wait,
                               absl::FunctionRef<grpc::Status(Deadline)> attempt) {
  const Deadline deadline = After(wait.limit);
  std::string cause;
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    RETURN_IF_ERROR(failure());
    const grpc::Status status = attempt(deadline);
    if (status.ok()) return absl::OkStatus();
    if (status.error_code() == grpc::UNAUTHENTICATED) {
      return absl::UnauthenticatedError(
          absl::StrCat(peer(), ": ", status.error_message(), "; ", credentials_.TokenAdvice()));
    }
    if (!IsNetworkFailure(status)) return WithContext(FromGrpc(status), peer());
    if (IsTlsRefusal(status.error_message())) {
      return absl::UnauthenticatedError(absl::StrCat(
          peer(), ": TLS failed; check SHARDLINE_TLS_CA, _CERT, _KEY and _NAME on both sides: ",
          status.error_message()));
    }
    if (status.error_code() != grpc::DEADLINE_EXCEEDED) cause = ": " + status.error_message();
    if (Sleep(std::min(pause, Until(deadline))) && Now() >= deadline) {
      return Failure(peer(), " did not answer ", wait.what, " within ", wait.limit, " (",
                     wait.variable, ")", cause, HintFor(cause));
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

void Connection::Close() {
  GiveUp(Failure("the connection to ", peer(), " was closed"));
  if (heartbeats_.joinable()) heartbeats_.join();
}

void Connection::ChangePeer(std::string peer) {
  MutexLock lock(mutex_);
  peer_ = std::move(peer);
  for (grpc::ClientContext* call : calls_) call->TryCancel();
}

std::string Connection::peer() {
  MutexLock lock(mutex_);
  return peer_;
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
