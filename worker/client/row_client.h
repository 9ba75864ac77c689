#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "common/buffer_pool.h"
#include "grpcpp/channel.h"
#include "worker/client/connection.h"
#include "worker/client/shared_segments.h"

namespace shardline::internal {

// Makes pulls and pushes on a long-lived stream to one pserver, and opens another if that breaks.
// Their rows go through shared memory, unless the pserver has said that it cannot map that.
// Thread-safe, with calls taking turns.
class RowClient {
 public:
  // `connection` must outlive it.
  RowClient(Connection& connection, std::function<std::shared_ptr<grpc::Channel>()> channel,
            bool may_share);
  ~RowClient();

  // These are as TableService's.
  absl::Status Pull(const Connection::Wait& wait, proto::PullRequest request, size_t bytes,
                    TableService::Sink sink);
  Buffer Lend(size_t bytes);
  absl::Status Push(const Connection::Wait& wait, const proto::PushHeader& header,
                    const Buffer& payload);
  int64_t stop_step() const { return stop_step_; }

 private:
  class Stream;

  // Returns false if the stream has broken.
  using Call = absl::FunctionRef<bool(Stream&, proto::RowsReply&)>;
  absl::Status Run(const Connection::Wait& wait, Call call);

  Connection& connection_;
  const std::function<std::shared_ptr<grpc::Channel>()> channel_;
  SharedSegments segments_;
  BufferPool buffers_;
  std::atomic<bool> shares_;
  std::atomic<int64_t> stop_step_ = 0;
  Mutex mutex_;
  std::unique_ptr<Stream> stream_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline::internal
