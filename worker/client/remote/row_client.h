#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "cluster/cluster.h"
#include "common/buffer_pool.h"
#include "grpcpp/channel.h"
#include "rpc/timed_stream.h"
#include "worker/client/remote/connection.h"
#include "worker/client/remote/shared_segments.h"

namespace shardline::internal {

// Makes pulls and pushes on a long-lived stream to one pserver, and opens another if that breaks.
// Their rows go through shared memory, unless the pserver has said that it cannot map that.
// Thread-safe, with calls taking turns.
class RowClient {
 public:
  // `connection` must outlive it.
  RowClient(Connection& connection, std::function<std::shared_ptr<grpc::Channel>()> channel,
            const Cluster& cluster);
  ~RowClient();

  // These are as TableService's.
  absl::Status Pull(const Connection::Wait& wait, proto::PullRequest request, size_t bytes,
                    TableService::Sink sink);
  Buffer Lend(size_t bytes);
  absl::Status Push(const Connection::Wait& wait, const proto::PushHeader& header,
                    const Buffer& payload);
  int64_t stop_step() const { return stop_step_; }

 private:
  using Stream = TimedStream<proto::RowsRequest, proto::RowsReply>;
  struct Line;

  // Returns false if the stream has broken.
  using Call = absl::FunctionRef<bool(Stream&, proto::RowsReply&)>;
  absl::Status Run(const Connection::Wait& wait, Call call);

  Connection& connection_;
  const std::function<std::shared_ptr<grpc::Channel>()> channel_;
  const int64_t first_chunk_bytes_;
  SharedSegments segments_;
  BufferPool buffers_;
  std::atomic<bool> shares_;
  std::atomic<int64_t> stop_step_ = 0;
  std::atomic<uint64_t> era_ = 0;
  Mutex mutex_;
  std::unique_ptr<Line> line_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline::internal
