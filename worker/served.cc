#include "shardline/served.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "common/thread_pool.h"
#include "proto/lookup.grpc.pb.h"
#include "rpc/channel.h"
#include "rpc/routing.h"
#include "worker/client/remote/connection.h"

namespace shardline {
namespace {

using Read = ServedTables::Read;
using Version = ServedTables::Version;

// A pull that takes several calls begins again if the pserver moves to a new checkpoint meanwhile.
constexpr int kMostAttempts = 10;

Version VersionOf(const lookup::Version& version) {
  return {version.name(), version.step(), version.id()};
}

// Some ids of one read, by their positions in it.
struct Piece {
  const Read* read;
  std::span<const size_t> positions;
};

size_t DimOf(const Read& read) { return read.rows.size() / read.ids.size(); }

// Groups `pieces` into calls that each fit in a message, cutting them where it must.
std::vector<std::vector<Piece>> IntoCalls(const std::vector<Piece>& pieces) {
  std::vector<std::vector<Piece>> calls;
  size_t room = 0;
  for (auto [read, rest] : pieces) {
    while (!rest.empty()) {
      const size_t row_bytes = sizeof(uint64_t) + DimOf(*read) * sizeof(float);
      if (room < row_bytes || calls.back().size() == kMaxTables) {
        calls.emplace_back();
        room = std::max<size_t>(kMaxAnswerBytes, row_bytes);
      }
      const size_t count = std::min(rest.size(), room / row_bytes);
      calls.back().push_back({read, rest.first(count)});
      rest = rest.subspan(count);
      room -= count * row_bytes;
    }
  }
  return calls;
}

// One read-only pserver.
class Server {
 public:
  Server(const std::string& endpoint, const Credentials& credentials, absl::Duration timeout,
         const std::stop_token& interrupt)
      : name_("the pserver at " + endpoint),
        timeout_(timeout),
        stub_(lookup::Lookup::NewStub(MakeChannel(endpoint, credentials, timeout))),
        connection_(name_, credentials),
        on_interrupt_(interrupt, [this] { connection_.GiveUp(Interruption()); }) {}

  const std::string& name() const { return name_; }

  absl::StatusOr<lookup::DescribeResponse> Describe() {
    lookup::DescribeResponse response;
    RETURN_IF_ERROR(Call(
        [&](grpc::ClientContext& context) { return stub_->Describe(&context, {}, &response); }));
    return response;
  }

  absl::StatusOr<std::optional<Version>> Pull(const std::vector<Piece>& pieces) {
    const std::vector<std::vector<Piece>> calls = IntoCalls(pieces);
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      std::optional<Version> first;
      size_t done = 0;
      for (; done < calls.size(); ++done) {
        ASSIGN_OR_RETURN(const Version version, PullOnce(calls[done]));
        if (!first) first = version;
        if (first != version) break;
      }
      if (done == calls.size()) return first;
    }
    return Failure(
        name_,
        " takes up checkpoints more often than so many rows can be read; pull fewer at a time");
  }

 private:
  absl::Status Call(absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
    absl::Status status =
        connection_.Call({"a lookup", timeout_, "the timeout of connect"}, attempt);
    return absl::IsUnimplemented(status) ? BadInput(name_, " is not one of `shardline serve`")
                                         : status;
  }

  absl::StatusOr<Version> PullOnce(const std::vector<Piece>& pieces) {
    lookup::PullRequest request;
    for (const auto& [read, positions] : pieces) {
      lookup::PullRequest::Part& part = *request.add_parts();
      part.set_table(read->table);
      for (size_t position : positions) part.add_ids(read->ids[position]);
    }
    lookup::PullResponse response;
    RETURN_IF_ERROR(Call(
        [&](grpc::ClientContext& context) { return stub_->Pull(&context, request, &response); }));
    if (response.parts_size() != request.parts_size())
      return Failure(name_, " answered another lookup");
    for (int i = 0; i < response.parts_size(); ++i) {
      const auto& [read, positions] = pieces[i];
      const auto& values = response.parts(i).values();
      const size_t dim = DimOf(*read);
      if (std::cmp_not_equal(values.size(), positions.size() * dim)) {
        return BadInput("table ", read->table, " has rows of ", response.parts(i).dim(),
                        " floats in ", response.version().name(), ", not of ", dim);
      }
      for (size_t row = 0; row < positions.size(); ++row)
        std::copy_n(values.data() + row * dim, dim, &read->rows[positions[row] * dim]);
    }
    return VersionOf(response.version());
  }

  const std::string name_;
  const absl::Duration timeout_;
  const std::unique_ptr<lookup::Lookup::Stub> stub_;
  internal::Connection connection_;
  const std::stop_callback<std::function<void()>> on_interrupt_;
};

class Servers final : public ServedTables {
 public:
  explicit Servers(std::vector<std::unique_ptr<Server>> servers)
      : servers_(std::move(servers)), pool_(count() - 1) {}

  // Puts them in the order of their shards.
  absl::Status Arrange() {
    ASSIGN_OR_RETURN(const auto answers,
                     AskAll([](Server& server, int) { return server.Describe(); }));
    std::vector<std::unique_ptr<Server>> arranged(count());
    for (int i = 0; i < count(); ++i) {
      const int shard = answers[i].shard();
      if (answers[i].shards() != count() || shard < 0 || shard >= count()) {
        return BadInput(servers_[i]->name(), " is one of ", answers[i].shards(),
                        "; give the addresses of all, not of ", count());
      }
      if (arranged[shard] != nullptr)
        return BadInput(arranged[shard]->name(), " and ", servers_[i]->name(), " both have shard ",
                        shard);
      arranged[shard] = std::move(servers_[i]);
    }
    servers_ = std::move(arranged);
    return absl::OkStatus();
  }

  absl::StatusOr<Description> Describe() override {
    ASSIGN_OR_RETURN(const auto answers,
                     AskAll([](Server& server, int) { return server.Describe(); }));
    Description description;
    for (const auto& answer : answers) description.versions.push_back(VersionOf(answer.version()));
    for (const auto& table : answers[0].tables())
      description.tables.push_back({table.name(), table.dim(), table.rows()});
    return description;
  }

  absl::StatusOr<std::vector<std::optional<Version>>> Pull(
      const std::vector<Read>& reads) override {
    // By read, and then by shard.
    std::vector<std::vector<size_t>> positions(reads.size() * count());
    for (size_t r = 0; r < reads.size(); ++r) {
      const auto& [table, ids, rows] = reads[r];
      if (ids.empty() ? !rows.empty() : rows.empty() || rows.size() % ids.size() != 0) {
        return BadInput("table ", table, ": ", rows.size(), " floats cannot be the rows of ",
                        ids.size(), " ids");
      }
      for (size_t i = 0; i < ids.size(); ++i)
        positions[r * count() + ShardOfId(ids[i], count())].push_back(i);
    }
    return AskAll([&](Server& server, int shard) {
      std::vector<Piece> pieces(reads.size());
      for (size_t r = 0; r < reads.size(); ++r)
        pieces[r] = {&reads[r], positions[r * count() + shard]};
      return server.Pull(pieces);
    });
  }

 private:
  int count() const { return static_cast<int>(servers_.size()); }

  template <typename Ask, typename Answer = std::invoke_result_t<Ask, Server&, int>::value_type>
  absl::StatusOr<std::vector<Answer>> AskAll(Ask ask) {
    std::vector<absl::StatusOr<Answer>> results(count());
    pool_.ParallelFor(count(), 1, [&](int64_t i, int64_t) {
      results[i] = ask(*servers_[i], static_cast<int>(i));
    });
    std::vector<Answer> answers;
    for (absl::StatusOr<Answer>& result : results) {
      ASSIGN_OR_RETURN(answers.emplace_back(), std::move(result));
    }
    return answers;
  }

  std::vector<std::unique_ptr<Server>> servers_;
  ThreadPool pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ServedTables>> ServedTables::Connect(
    const std::vector<std::string>& addresses, absl::Duration timeout,
    const std::stop_token& interrupt) {
  if (addresses.empty() || addresses.size() > kMaxPservers)
    return BadInput("expected the addresses of 1 to ", kMaxPservers, " pservers");
  if (timeout <= absl::ZeroDuration() || timeout > absl::Hours(24 * 365))
    return BadInput("the timeout must be positive, and at most a year");
  ASSIGN_OR_RETURN(const Credentials given, Credentials::FromEnvironment(CurrentEnvironment()));
  ASSIGN_OR_RETURN(const Credentials credentials, given.ForCalling());
  const std::string list = absl::StrJoin(addresses, ",");
  ASSIGN_OR_RETURN(const std::vector<std::string> endpoints,
                   (Variable{"addresses", list}.Endpoints()));
  std::vector<std::unique_ptr<Server>> servers;
  servers.reserve(endpoints.size());
  for (const std::string& endpoint : endpoints)
    servers.push_back(std::make_unique<Server>(endpoint, credentials, timeout, interrupt));
  auto all = std::make_unique<Servers>(std::move(servers));
  RETURN_IF_ERROR(all->Arrange());
  return all;
}

}  // namespace shardline
