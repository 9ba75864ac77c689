#include "worker/client/remote/row_client.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "proto/pserver.grpc.pb.h"

namespace shardline::internal {

struct RowClient::Line {
  // The context comes first, so that a pserver's move cancels a stream to where it was.
  explicit Line(RowClient& client) : context(client.connection_), stub(client.channel_()) {}

  Connection::Context context;
  proto::RowExchange::Stub stub;
  Stream stream{stub, &proto::RowExchange::Stub::AsyncExchange, context};
};

RowClient::RowClient(Connection& connection,
                     std::function<std::shared_ptr<grpc::Channel>()> channel,
                     const Cluster& cluster)
    : connection_(connection),
      channel_(std::move(channel)),
      first_chunk_bytes_(UnbudgetedChunkBytes(cluster.trainers)),
      shares_(cluster.shared_memory) {}

RowClient::~RowClient() = default;

absl::Status RowClient::Run(const Connection::Wait& wait, Call call) {
  return connection_.Retry(wait, [&](Deadline deadline) {
    MutexLock lock(mutex_);
    if (line_ == nullptr) line_ = std::make_unique<Line>(*this);
    line_->stream.set_deadline(deadline);
    for (proto::RowsReply reply; call(line_->stream, reply);) {
      if (reply.era() != 0) era_ = reply.era();
      if (!reply.cannot_share()) return grpc::Status::OK;
      shares_ = false;
    }
    return std::exchange(line_, nullptr)->stream.Finish();
  });
}

absl::Status RowClient::Pull(const Connection::Wait& wait, proto::PullRequest request, size_t bytes,
                             TableService::Sink sink) {
  proto::RowsRequest call;
  *call.mutable_pull() = std::move(request);
  call.set_era(era_);
  absl::Status consumed;
  RETURN_IF_ERROR(Run(wait, [&](Stream& stream, proto::RowsReply& reply) {
    const Buffer room = (shares_ ? segments_.Lend(bytes) : std::nullopt).value_or(Buffer());
    if (!segments_.Describe(room, *call.mutable_shared())) call.clear_shared();
    size_t offset = 0;
    const auto take = [&](std::string_view piece) {
      if (consumed.ok() && !piece.empty()) consumed = sink(offset, piece);
      offset += piece.size();
    };
    for (bool sent = stream.Send(call); sent && stream.Receive(reply);) {
      const std::string_view shared(room.data(), room.size());
      take(shared.substr(std::min(offset, shared.size()), reply.shared_bytes()));
      for (std::string_view slice : reply.rows().Chunks()) take(slice);
      if (!reply.more()) return true;
    }
    segments_.Retire(room);
    return false;
  }));
  return consumed;
}

Buffer RowClient::Lend(size_t bytes) {
  std::optional<Buffer> shared = shares_ ? segments_.Lend(bytes) : std::nullopt;
  return shared ? *std::move(shared) : buffers_.Lend(bytes);
}

absl::Status RowClient::Push(const Connection::Wait& wait, const proto::PushHeader& header,
                             const Buffer& payload) {
  return Run(wait, [&](Stream& stream, proto::RowsReply& reply) {
    proto::RowsRequest request;
    *request.mutable_push() = header;
    request.set_era(era_);
    const bool shared = shares_ && segments_.Describe(payload, *request.mutable_shared());
    if (!shared) request.clear_shared();
    size_t sent = shared ? payload.size() : 0;
    bool sound = true;
    do {
      const size_t size =
          std::min<size_t>(sent == 0 ? first_chunk_bytes_ : kChunkBytes, payload.size() - sent);
      if (size > 0) request.set_payload(payload.Share(sent, size));
      sent += size;
      sound = stream.Send(request);
      request.clear_push();
    } while (sound && sent < payload.size());
    if (!sound || !stream.Receive(reply)) {
      segments_.Retire(payload);
      return false;
    }
    if (reply.stop_step() > 0) stop_step_ = reply.stop_step();
    return true;
  });
}

}  // namespace shardline::internal
