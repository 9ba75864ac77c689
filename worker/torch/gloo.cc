#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "common/catching.h"
#include "common/file.h"
#include "worker/collectives/peer_wait.h"
#include "worker/torch/backends.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

struct Groups {
  // Sums start when each trainer is ready for them, so they have no common order with the gathers.
  c10::intrusive_ptr<c10d::Backend> gathers;
  c10::intrusive_ptr<c10d::Backend> sums;
};

class Gloo final : public Collectives {
 public:
  Gloo(Job& job, Groups groups, Buffer buffer)
      : job_(job),
        groups_(std::make_unique<Groups>(std::move(groups))),
        buffer_(std::move(buffer)),
        floats_(AsTensor(buffer_, at::kCPU).view(at::kFloat)) {}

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
    std::vector<at::Tensor> tensors = {
        floats_.narrow(0, static_cast<int64_t>(first), static_cast<int64_t>(count))};
    sums_.push_back(groups_->sums->allreduce(tensors));
  }

  absl::Status FinishSums() override {
    for (; !sums_.empty(); sums_.pop_front())
      RETURN_IF_ERROR(Await(*sums_.front(), /*gathering=*/false));
    return absl::OkStatus();
  }

 private:
  // Appends the first `bytes` of every trainer's `own`, with padding, to `all`.
  absl::Status GatherPiece(std::string_view own, size_t bytes, std::vector<std::string>& all) {
    std::vector<at::Tensor> input = {at::zeros({static_cast<int64_t>(bytes)}, at::kByte)};
    own.copy(static_cast<char*>(input[0].data_ptr()), bytes);
    std::vector<std::vector<at::Tensor>> output = {
        at::empty({std::ssize(all), input[0].numel()}, at::kByte).unbind()};
    gather_ = groups_->gathers->allgather(output, input);
    RETURN_IF_ERROR(Await(*gather_, /*gathering=*/true));
    gather_.reset();
    for (size_t rank = 0; rank < all.size(); ++rank)
      all[rank].append(static_cast<const char*>(output[0][rank].data_ptr()), bytes);
    return absl::OkStatus();
  }

  absl::Status Await(c10d::Work& work, bool gathering) {
    // This throws when the time is up, too.
    const auto wait = [&] {
      work.wait(kPeerPoll);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(
        AwaitPeers(job_, [&] { return Catching(wait).ok() || work.isCompleted(); }, gathering));
    const absl::Status outcome = Catching(wait);
    return outcome.ok() ? outcome : ExplainCollectiveError(job_, outcome);
  }

  Job& job_;
  std::unique_ptr<Groups> groups_;
  const Buffer buffer_;
  const at::Tensor floats_;
  std::deque<Work> sums_;
  Work gather_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectGloo(Job& job, const StoreLink& link,
                                                         Buffer buffer) {
  using Group = c10d::ProcessGroupGloo;
  const auto groups = std::make_shared<Groups>();
  RETURN_IF_ERROR(AwaitAside(job, [=, cluster = job.cluster()] {
    const auto options = Group::Options::create(CollectiveTimeout(cluster));
    const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
    options->devices = {interface != nullptr && *interface != 0
                            ? Group::createDeviceForInterface(interface)
                            : Group::createDeviceForHostname(link.own_address)};
    const auto connect = [&](const char* name) {
      return c10::make_intrusive<Group>(c10::make_intrusive<c10d::PrefixStore>(name, link.store),
                                        cluster.index, cluster.trainers, options);
    };
    *groups = {connect("gathers"), connect("sums")};
  }));
  return std::make_unique<Gloo>(job, std::move(*groups), std::move(buffer));
}

}  // namespace shardline
