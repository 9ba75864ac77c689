#include <algorithm>
#include <cstring>
#include <deque>

#include "common/catching.h"
#include "common/file.h"
#include "worker/collectives/peer_wait.h"
#include "worker/collectives/process_groups.h"

namespace shardline {
namespace {

using Work = ProcessGroup::Work;

struct Groups {
  // Sums start when each trainer is ready for them, so they have no common order with the gathers.
  std::shared_ptr<ProcessGroup> gathers;
  std::shared_ptr<ProcessGroup> sums;
};

class Gloo final : public Collectives {
 public:
  Gloo(Job& job, Groups groups, Buffer buffer)
      : job_(job),
        groups_(std::make_unique<Groups>(std::move(groups))),
        buffer_(std::move(buffer)) {}

  ~Gloo() override {
    // Gloo cannot cancel, and its destructor would wait for a peer that may never answer.
    if (!sums_.empty() || gather_) std::ignore = groups_.release();
  }

  // Gloo gathers only pieces of one size. The first has the value's size, and is enough for most.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) override {
    constexpr size_t kFirstPiece = 1024;
    job_.client().CountDirectGather();
    const uint64_t own_size = value.size();
    const std::string own = absl::StrCat(AsBytes(std::span(&own_size, 1)), value);
    std::vector<std::string> all(job_.client().trainers());
    RETURN_IF_ERROR(GatherPiece(own, kFirstPiece, all));
    std::vector<uint64_t> sizes(all.size());
    for (size_t rank = 0; rank < all.size(); ++rank)
      std::memcpy(&sizes[rank], all[rank].data(), sizeof(uint64_t));
    if (const size_t most = sizeof(uint64_t) + std::ranges::max(sizes); most > kFirstPiece) {
      RETURN_IF_ERROR(GatherPiece(std::string_view(own).substr(std::min(own.size(), kFirstPiece)),
                                  most - kFirstPiece, all));
    }
    for (size_t rank = 0; rank < all.size(); ++rank)
      all[rank] = all[rank].substr(sizeof(uint64_t), sizes[rank]);
    return all;
  }

  const Buffer& buffer() const override { return buffer_; }
  bool overlaps() const override { return true; }

  void StartSum(size_t first, size_t count) override {
    sums_.push_back(groups_->sums->AllReduce(ViewOf<float>(buffer_, first, count)));
  }

  absl::Status FinishSums() override {
    for (; !sums_.empty(); sums_.pop_front())
      RETURN_IF_ERROR(Await(sums_.front(), /*gathering=*/false));
    return absl::OkStatus();
  }

 private:
  // Appends the first `bytes` of every trainer's `own`, with padding, to `all`.
  absl::Status GatherPiece(std::string_view own, size_t bytes, std::vector<std::string>& all) {
    const Buffer input(bytes);
    std::memset(input.data(), 0, bytes);
    own.copy(input.data(), bytes);
    View output = ViewOf<uint8_t>(Buffer(all.size() * bytes), 0, all.size() * bytes);
    output.shape = {std::ssize(all), static_cast<int64_t>(bytes)};
    gather_ = groups_->gathers->AllGather(ViewOf<uint8_t>(input, 0, bytes), output);
    RETURN_IF_ERROR(Await(gather_, /*gathering=*/true));
    gather_ = nullptr;
    for (size_t rank = 0; rank < all.size(); ++rank)
      all[rank].append(output.As<char>() + rank * bytes, bytes);
    return absl::OkStatus();
  }

  absl::Status Await(const Work& work, bool gathering) {
    absl::StatusOr<bool> ended;
    const auto poll = [&] {
      ended = Catching([&]() -> absl::StatusOr<bool> { return work(kPeerPoll); });
      return ended.value_or(true);
    };
    RETURN_IF_ERROR(AwaitPeers(job_, poll, gathering));
    return ended.ok() ? absl::OkStatus() : ExplainCollectiveError(job_, ended.status());
  }

  Job& job_;
  std::unique_ptr<Groups> groups_;
  const Buffer buffer_;
  std::deque<Work> sums_;
  Work gather_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectThroughGloo(
    Job& job, const std::shared_ptr<ProcessGroups>& groups, const ProcessGroups::Member& self,
    Buffer buffer) {
  const auto own = std::make_shared<Groups>();
  RETURN_IF_ERROR(AwaitAside(job, [=] {
    *own = {groups->ConnectHosts("gathers", self), groups->ConnectHosts("sums", self)};
  }));
  return std::make_unique<Gloo>(job, std::move(*own), std::move(buffer));
}

}  // namespace shardline
