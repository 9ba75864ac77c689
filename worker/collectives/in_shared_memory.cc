#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "common/status.h"
#include "common/vector_math.h"
#include "rpc/shared_memory.h"
#include "worker/collectives/collectives.h"
#include "worker/collectives/peer_wait.h"

namespace shardline {
namespace {

// A block stays in the cache from when it is summed until it has been handed out.
constexpr size_t kBlockFloats = 2048;

// The start of a trainer's memory, which only it writes. Its floats follow.
struct alignas(4096) Mailbox {
  struct Letter {
    // Of the value, from this piece on.
    size_t bytes_left;
    std::array<char, 256 << 10> piece;
  };

  // The barriers that the trainer has come to. It is a futex.
  std::atomic<uint32_t> barriers;
  // Used in turn, since a peer may still be reading the last.
  std::array<Letter, 2> letters;
};

class InSharedMemory final : public Collectives {
 public:
  InSharedMemory(Job& job, std::vector<Buffer> memories)
      : job_(job),
        rank_(job.client().rank()),
        memories_(std::move(memories)),
        buffer_(memories_[rank_].After(sizeof(Mailbox))) {}

  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) override {
    job_.client().CountDirectGather();
    std::vector<std::string> values(memories_.size());
    for (bool more = true; std::exchange(more, false);) {
      const size_t turn = mailbox(rank_).barriers % 2;
      Mailbox::Letter& own = mailbox(rank_).letters[turn];
      own.bytes_left = value.size();
      value.remove_prefix(value.copy(own.piece.data(), own.piece.size()));
      RETURN_IF_ERROR(Barrier(/*gathering=*/true));
      for (size_t rank = 0; rank < values.size(); ++rank) {
        const auto& [bytes_left, piece] = mailbox(rank).letters[turn];
        values[rank].append(piece.data(), std::min(bytes_left, piece.size()));
        more |= bytes_left > piece.size();
      }
    }
    return values;
  }

  const Buffer& buffer() const override { return buffer_; }
  void StartSum(size_t /*first*/, size_t /*count*/) override {}

  absl::Status FinishSums() override {
    RETURN_IF_ERROR(Barrier());
    const size_t trainers = memories_.size();
    const size_t end = floats(0).size() * (rank_ + 1) / trainers;
    for (size_t first = floats(0).size() * rank_ / trainers; first < end; first += kBlockFloats) {
      const auto block = [&](size_t rank) {
        return floats(rank).subspan(first, std::min(kBlockFloats, end - first));
      };
      for (size_t rank = 1; rank < trainers; ++rank) AddTo(block(0).data(), block(rank));
      for (size_t rank = 1; rank < trainers; ++rank)
        std::ranges::copy(block(0), block(rank).begin());
    }
    return Barrier();
  }

 private:
  Mailbox& mailbox(size_t rank) const { return memories_[rank].As<Mailbox>()[0]; }
  std::span<float> floats(size_t rank) const {
    return memories_[rank].As<float>().subspan(sizeof(Mailbox) / sizeof(float));
  }

  absl::Status Barrier(bool gathering = false) {
    const uint32_t own = ++mailbox(rank_).barriers;
    syscall(SYS_futex, &mailbox(rank_).barriers, FUTEX_WAKE, INT_MAX);
    size_t come = 0;
    const auto all_have_come = [&] {
      const timespec poll = absl::ToTimespec(absl::FromChrono(kPeerPoll));
      for (; come < memories_.size(); ++come) {
        std::atomic<uint32_t>& theirs = mailbox(come).barriers;
        if (theirs == own - 1) syscall(SYS_futex, &theirs, FUTEX_WAIT, own - 1, &poll);
        if (theirs == own - 1) return false;
      }
      return true;
    };
    return AwaitPeers(job_, all_have_come, gathering);
  }

  Job& job_;
  const size_t rank_;
  // By rank.
  const std::vector<Buffer> memories_;
  const Buffer buffer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectInSharedMemory(Job& job, size_t bytes) {
  Client& client = job.client();
  const absl::StatusOr<SharedMemory> own = SharedMemory::Create(sizeof(Mailbox) + bytes);
  const bool willing = own.ok() && job.cluster().shared_memory;
  ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                   client.AllGather("the offer of shared memory", willing ? own->address() : ""));
  std::vector<Buffer> memories;
  for (const std::string& address : addresses) {
    absl::StatusOr<Buffer> memory = SharedMemory::Map(address, sizeof(Mailbox) + bytes);
    if (memory.ok()) memories.push_back(*std::move(memory));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> answers,
                   client.AllGather("the choice of shared memory",
                                    memories.size() == addresses.size() ? "yes" : ""));
  if (std::ranges::any_of(answers, &std::string::empty)) return nullptr;
  return std::make_unique<InSharedMemory>(job, std::move(memories));
}

}  // namespace shardline
