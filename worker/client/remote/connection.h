#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cluster/credentials.h"
#include "common/mutex.h"
#include "grpcpp/client_context.h"

namespace shardline::internal {

// Makes sure that every call to one peer ends: with an answer, or with an error that says who did
// not answer what. Calls are thread-safe.
class Connection {
 public:
  // A time limit, and the words for when it is passed.
  struct Wait {
    std::string_view what;
    absl::Duration limit;
    std::string_view variable;
    // A try that has had no answer for this long is made again.
    absl::Duration each_try = absl::InfiniteDuration();
  };

  // `peer` begins every error message, and the token of `credentials` goes with every call.
  Connection(std::string peer, Credentials credentials)
      : credentials_(std::move(credentials)), peer_(std::move(peer)) {}
  ~Connection() { Close(); }

  // The context of a call, with the job's token. GiveUp cancels it.
  class Context : public grpc::ClientContext {
   public:
    explicit Context(Connection& connection);
    ~Context();

   private:
    Connection& connection_;
  };

  // Runs `attempt`, which must end by its deadline, until it fails for some reason other than the
  // network.
  absl::Status Retry(const Wait& wait, absl::FunctionRef<grpc::Status(Deadline)> attempt);
  // The same, with a fresh context for each.
  absl::Status Call(const Wait& wait,
                    absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt);

  // Calls `beat` at each `interval`. If that ever fails, every call in progress or to come does.
  void StartHeartbeats(absl::Duration interval, Wait wait,
                       std::function<grpc::Status(grpc::ClientContext&)> beat);

  // The peer is another process now. Every call in progress is made again. Thread-safe.
  void ChangePeer(std::string peer);

  // Fails every call in progress or to come. Thread-safe.
  void GiveUp(const absl::Status& cause);
  // The same, and waits for the heartbeats to end.
  void Close();

  // Why the heartbeats failed, if they have.
  absl::Status failure();

 private:
  // Returns false if the connection was given up meanwhile.
  bool Sleep(absl::Duration duration);
  std::string peer();

  const Credentials credentials_;
  Monitor mutex_;
  std::string peer_ ABSL_GUARDED_BY(mutex_);
  std::set<grpc::ClientContext*> calls_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::thread heartbeats_;
};

}  // namespace shardline::internal
