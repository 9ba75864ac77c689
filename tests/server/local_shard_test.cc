// The pserver's own checks, with requests that Shardline's client would never send.

#include "server/local_shard.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <future>

#include "absl/time/clock.h"
#include "common/descriptor.h"
#include "common/limits.h"
#include "server/durability/byte_budget.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

Waiter Patient() { return Waiter(After(absl::Minutes(1))); }

class LocalShardTest : public testing::Test {
 protected:
  LocalShardTest() {
    join.set_protocol_version(kProtocolVersion);
    join.set_shards(2);
    join.set_trainers(1);
    EXPECT_OK(shard.Join(join));
    proto::OpenTableRequest open;
    open.mutable_spec()->set_name("t");
    open.mutable_spec()->set_dim(1);
    open.mutable_spec()->mutable_optimizer()->set_lr(1);
    open.mutable_spec()->mutable_optimizer()->mutable_sgd();
    EXPECT_OK(shard.OpenTable(open));
    for (uint64_t id = 0; own.size() < 3 || foreign.empty(); ++id) {
      (ShardOfId(id, 2) == 0 ? own : foreign).push_back(id);
    }
    own.resize(3);
    std::ranges::sort(own, {}, HashId);
  }

  static proto::PushHeader Header(int64_t step, int64_t rows, int table = 0) {
    proto::PushHeader header;
    header.set_step(step);
    header.add_parts()->set_table(table);
    header.mutable_parts(0)->set_rows(rows);
    return header;
  }

  static Buffer Payload(const std::vector<uint64_t>& ids, const std::vector<float>& rows) {
    Buffer payload(8 * ids.size() + 4 * rows.size());
    std::ranges::copy(ids, payload.As<uint64_t>(0, 0).data());
    std::ranges::copy(rows, payload.As<float>(8 * ids.size(), 0).data());
    return payload;
  }

  absl::Status Push(int64_t step, const std::vector<uint64_t>& ids,
                    const std::vector<float>& rows) {
    return shard.Push(Header(step, std::ssize(ids)), Payload(ids, rows));
  }

  std::vector<float> Weights() {
    std::vector<float> weights(own.size());
    shard.tables()[0]->Gather(own, weights.data());
    return weights;
  }

  LocalShard shard{{.role = Role::kPserver, .pservers = {"a:1", "a:2"}}, 1};
  proto::JoinRequest join;
  std::vector<uint64_t> own;
  std::vector<uint64_t> foreign;
};

TEST_F(LocalShardTest, ARepeatedPushIsAppliedAndCountedOnce) {
  for (int64_t step : {1, 1, 2, 1, 2}) ASSERT_OK(Push(step, own, {1, 2, 3}));
  EXPECT_THAT(Weights(), testing::ElementsAre(-2, -4, -6));
  EXPECT_EQ(shard.tables()[0]->updates(), 2);
}

TEST_F(LocalShardTest, APushMayBringItsOwnRateButNotAnotherRule) {
  proto::PushHeader header = Header(1, 3);
  proto::Optimizer& tuned = *header.mutable_parts(0)->mutable_optimizer();
  tuned.set_lr(0.5);
  tuned.mutable_momentum()->set_momentum(0.5);
  EXPECT_BAD_INPUT(shard.Push(header, Payload(own, {1, 2, 3})), "from sgd to momentum");
  tuned.mutable_sgd();
  ASSERT_OK(shard.Push(header, Payload(own, {1, 2, 3})));
  ASSERT_OK(Push(2, own, {1, 2, 3}));
  EXPECT_THAT(Weights(), testing::ElementsAre(-1.5, -3, -4.5));
}

TEST_F(LocalShardTest, ABadPushChangesNothing) {
  PendingPush push = shard.BeginPush(Header(1, 3)).value();
  ASSERT_OK(shard.AdmitPush(push, Patient()).value_or(Failure("it is held")));
  const Buffer payload = Payload(own, {1, 2, NAN});
  EXPECT_BAD_INPUT(shard.ReceivePush(push, {payload.data(), payload.size()}),
                   "a value is not finite");
  EXPECT_BAD_INPUT(Push(1, own, {1, 2, NAN}), "a value is not finite");
  EXPECT_BAD_INPUT(Push(1, own, {1, 2}), "has 32 bytes, not 36");
  EXPECT_BAD_INPUT(Push(1, {own[0], own[0]}, {1, 2}), "repeated or out of hash order");
  EXPECT_BAD_INPUT(Push(1, {own[0], foreign[0]}, {1, 2}), "belongs to pserver 1");
  EXPECT_BAD_INPUT(Push(2, own, {1, 2, 3}), "push 2 of trainer 0 does not follow its push 0");
  EXPECT_BAD_INPUT(shard.Push(Header(1, 0, 5), {}), "no table 5");
  EXPECT_BAD_INPUT(shard.Push(Header(0, 0), {}), "cannot be step 0");
  EXPECT_BAD_INPUT(shard.Push(Header(1, -1), {}), "no room");
  EXPECT_BAD_INPUT(shard.Push(Header(1, int64_t{1} << 62), {}), "no room");
  EXPECT_BAD_INPUT(shard.Push(Header(1, 1'500'000'000), {}), "at most 16 GiB");
  EXPECT_EQ(shard.tables()[0]->rows(), 0);
  EXPECT_EQ(shard.tables()[0]->updates(), 0);
}

TEST_F(LocalShardTest, APayloadIsCheckedWhollyHoweverItIsCut) {
  for (int bad = 0; bad < 3; ++bad) {
    std::vector<float> rows = {1, 2, 3};
    rows[bad] = INFINITY;
    for (const Buffer& payload :
         {Payload(own, rows), Payload({own[1], own[0], own[2]}, {1, 2, 3})}) {
      for (size_t cut = 0; cut <= payload.size(); ++cut) {
        IncomingPush push = shard.BeginPush(Header(1, 3)).value().rows;
        const std::string_view bytes(payload.data(), payload.size());
        EXPECT_FALSE(push.Receive(bytes.substr(0, cut)).ok() &&
                     push.Receive(bytes.substr(cut)).ok());
      }
    }
  }
}

TEST_F(LocalShardTest, PartsOfDifferentTypesAreKeptAsFloatsHoweverTheyAreCut) {
  proto::OpenTableRequest open;
  *open.mutable_spec() = shard.tables()[0]->spec();
  open.mutable_spec()->set_name("another");
  ASSERT_OK(shard.OpenTable(open));
  proto::PushHeader header = Header(1, 3);
  header.mutable_parts(0)->set_wire(ToProto(Wire::kBfloat16));
  *header.add_parts() = Header(1, 1, 1).parts(0);
  const Buffer floats = Payload({own[0], own[1], own[2], own[0]}, {1, -2, 3, 0.1});
  const std::string expected(floats.data(), floats.size());
  // A bfloat16 is the upper half of a float.
  const std::string sent = expected.substr(0, 32) + expected.substr(34, 2) +
                           expected.substr(38, 2) + expected.substr(42);

  for (size_t piece = 1; piece <= sent.size(); ++piece) {
    IncomingPush push = IncomingPush::Create(header, shard.tables(), {0, 2}).value();
    for (size_t at = 0; at < sent.size(); at += piece) {
      ASSERT_FALSE(push.complete());
      ASSERT_OK(push.Receive(sent.substr(at, piece)));
    }
    EXPECT_THAT(push.Pieces(), testing::ElementsAre(expected));
    EXPECT_BAD_INPUT(push.Receive("x"), "more than the 42 bytes");
  }
  header.mutable_parts(0)->set_wire(static_cast<proto::Wire>(proto::Wire_MAX + 1));
  EXPECT_BAD_INPUT(shard.BeginPush(header), "wire");
}

TEST_F(LocalShardTest, StrangersAreTurnedAway) {
  proto::PullRequest pull;
  pull.mutable_caller()->set_rank(-1);
  EXPECT_BAD_INPUT(shard.BeginPull(pull), "there is no trainer -1");
  pull.mutable_caller()->set_rank(0);
  pull.add_parts()->add_ids(foreign[0]);
  EXPECT_BAD_INPUT(shard.BeginPull(pull), "belongs to pserver 1");
  join.set_protocol_version(kProtocolVersion + 1);
  EXPECT_BAD_INPUT(shard.Join(join), "it speaks protocol 2");
}

TEST_F(LocalShardTest, TheNumberOfTablesIsLimited) {
  proto::OpenTableRequest open;
  *open.mutable_spec() = shard.tables()[0]->spec();
  for (int count = 1; count < kMaxTables; ++count) {
    open.mutable_spec()->set_name(absl::StrCat(count));
    ASSERT_OK(shard.OpenTable(open));
  }
  open.mutable_spec()->set_name("another");
  EXPECT_BAD_INPUT(shard.OpenTable(open), "at most 16384 tables");
}

TEST_F(LocalShardTest, ADelayedJoinOfADeadProcessDoesNotReplaceALiveOne) {
  LocalShard fresh{{.role = Role::kPserver, .pservers = {"a:1", "a:2"}}, 1};
  const auto join_as = [&](uint64_t incarnation, uint64_t replaces) {
    join.mutable_caller()->set_incarnation(incarnation);
    join.set_replaces(replaces);
    return fresh.Join(join).value().occupant();
  };
  ASSERT_EQ(join_as(1, 0), 0);
  EXPECT_EQ(join_as(3, 0), 1);
  EXPECT_EQ(join_as(3, 1), 1) << "the first has not yet fallen silent";
  absl::SleepFor(ReplaceableAfter(Timeouts().heartbeat));
  EXPECT_EQ(join_as(3, 1), 0);
  EXPECT_EQ(join_as(2, 1), 3);
  join.mutable_caller()->set_incarnation(3);
  EXPECT_OK(fresh.StopRequested(join.caller()));
}

TEST_F(LocalShardTest, JointPushesAreOneUpdateSummedInRankOrderHoweverTheyArrive) {
  ThreadPool no_threads(0);
  const auto apply = [&](const IncomingPush& sum) {
    sum.Apply(no_threads);
    return absl::OkStatus();
  };
  // With no room, it sums as soon as it can.
  JointStep step(3, absl::Minutes(1), /*room=*/0);
  const Waiter waiter = Patient();
  // In float32, 1e8 + 1 is 1e8.
  const std::vector<std::pair<std::vector<uint64_t>, std::vector<float>>> pushes = {
      {{own[1], own[2]}, {1e8, 5}}, {{own[0], own[1]}, {2, 1}}, {{own[1]}, {-1e8}}};
  std::vector<IncomingPush> added;
  for (int rank : {2, 0, 1}) {
    for (const IncomingPush& push : added) EXPECT_EQ(step.Outcome(push, waiter), std::nullopt);
    EXPECT_FALSE(waiter.woken());
    const auto& [ids, rows] = pushes[rank];
    proto::PushHeader header = Header(1, std::ssize(ids));
    header.mutable_caller()->set_rank(rank);
    IncomingPush push = IncomingPush::Create(header, shard.tables(), {0, 2}).value();
    ASSERT_OK(push.Adopt(Payload(ids, rows)));
    EXPECT_EQ(step.AwaitTurn(push, Patient()).has_value(), rank != 2);
    step.Add(added.emplace_back(push), apply);
  }
  EXPECT_TRUE(waiter.woken());
  for (const IncomingPush& push : added)
    EXPECT_EQ(step.Outcome(push, Waiter(Now())), absl::OkStatus());
  EXPECT_THAT(Weights(), testing::ElementsAre(-2, 0, -5));
  EXPECT_EQ(shard.tables()[0]->updates(), 1);

  step.Add(added[1], apply);
  EXPECT_FAILURE(step.Outcome(added[1], Waiter(Now())).value_or(absl::OkStatus()),
                 "for trainers 1, 2 to push step 1");
}

// The trainer deletes the folder as soon as it has the answer.
TEST_F(LocalShardTest, AFailedSaveIsReportedOnlyWhenItsWriterHasEnded) {
  // Opening a pipe holds the writer up until there is a reader.
  const std::filesystem::path file = TestPath("shard-0-of-2.safetensors");
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  ASSERT_OK(shard.journal().Open(file.parent_path(), /*log_pushes=*/true, {}));
  ASSERT_OK(shard.checkpoints().Hold({}));
  proto::SaveRequest save;
  save.set_folder(file.parent_path().string());
  save.add_trainer_steps(0);

  // The journal has no room for its note of the save.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full{std::filesystem::file_size(TestPath("notes")), usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  const absl::Status started = shard.checkpoints().Save(save);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_FAILURE(started, "File too large");

  auto answer = std::async(std::launch::async, [&] { return shard.checkpoints().AwaitSave({}); });
  EXPECT_EQ(answer.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  const Descriptor reader(open(file.c_str(), O_RDONLY | O_NONBLOCK));
  EXPECT_EQ(answer.get().status(), started);
}

struct Ledger {
  Ledger(int trainers, absl::Duration timeout) : timeout(timeout), ledger(trainers, timeout) {}

  absl::Status Push(int rank, int64_t step) {
    PushLedger::Entry entry{rank, step - 1, step};
    return Await(After(timeout), [&](const Waiter& waiter) {
      return ledger.ApplyOnce(entry, waiter, [] { return Poll(absl::OkStatus()); });
    });
  }

  absl::Status AwaitOthers(int rank, int64_t step) {
    int64_t lowest = 0;
    return Await(After(timeout), [&](const Waiter& waiter) {
      return ledger.AwaitOthers(rank, step, lowest, waiter);
    });
  }

  absl::Duration timeout;
  PushLedger ledger;
};

TEST(PushLedger, ACheckpointLetsInThePushesOfItsCutAndNoOthers) {
  Ledger own(2, absl::Minutes(1));
  PushLedger& ledger = own.ledger;
  ASSERT_OK(own.Push(0, 1));
  EXPECT_THAT(ledger.Hold(), testing::ElementsAre(1, 0));
  auto later = std::async(std::launch::async, [&] { return own.Push(0, 2); });
  auto within = std::async(std::launch::async, [&] { return own.Push(1, 1); });
  ASSERT_OK(ledger.DrainTo({{1, 1}}));
  EXPECT_OK(within.get());
  EXPECT_EQ(ledger.applied(0), 1);
  ledger.Release();
  EXPECT_OK(later.get());
}

TEST(PushLedger, ARepeatThatOvertakesTheOriginalWaitsForItAndIsDropped) {
  Ledger own(1, absl::Minutes(1));
  PushLedger::Entry original{.step = 1};
  PushLedger::Entry repeat = original;
  const auto twice = [] { return Poll(Failure("it was applied twice")); };
  ASSERT_EQ(own.ledger.ApplyOnce(original, Patient(), [] { return Poll(); }), std::nullopt);
  const Waiter waiter = Patient();
  EXPECT_EQ(own.ledger.ApplyOnce(repeat, waiter, twice), std::nullopt);
  EXPECT_FALSE(waiter.woken());
  EXPECT_EQ(own.ledger.ApplyOnce(original, Patient(), [] { return Poll(absl::OkStatus()); }),
            absl::OkStatus());
  EXPECT_TRUE(waiter.woken());
  EXPECT_EQ(own.ledger.ApplyOnce(repeat, Patient(), twice), absl::OkStatus());
}

TEST(PushLedger, ATrainerIsWokenOnlyByThePushThatEndsItsWait) {
  Ledger own(4, absl::Minutes(1));
  ASSERT_OK(own.Push(0, 1));
  int64_t lowest = 0;
  // Trainer 3 is itself behind, and waits only for the others.
  const Waiter ahead = Patient();
  const Waiter behind = Patient();
  ASSERT_EQ(own.ledger.AwaitOthers(0, 1, lowest, ahead), std::nullopt);
  ASSERT_EQ(own.ledger.AwaitOthers(3, 1, lowest, behind), std::nullopt);
  ASSERT_OK(own.Push(1, 1));
  EXPECT_FALSE(ahead.woken() || behind.woken());
  ASSERT_OK(own.Push(2, 1));
  EXPECT_TRUE(behind.woken());
  EXPECT_FALSE(ahead.woken());
  ASSERT_OK(own.Push(3, 1));
  EXPECT_TRUE(ahead.woken());
}

TEST(PushLedger, NoCheckpointWaitsForAPushThatWasRefused) {
  Ledger own(1, absl::Minutes(1));
  PushLedger& ledger = own.ledger;
  ASSERT_EQ(ledger.Admit({.step = 1}, Patient()), absl::OkStatus());
  ledger.Refuse(0, Failure("no room"));
  EXPECT_THAT(ledger.Hold(), testing::ElementsAre(0));
  EXPECT_FAILURE(ledger.DrainTo({{1}}), "needs a refused push of trainer 0: no room");
}

TEST(PushLedger, ItsWaitsEndAndSayWhatWasAwaited) {
  Ledger own(2, absl::Milliseconds(20));
  PushLedger& ledger = own.ledger;
  ledger.Hold();
  EXPECT_FAILURE(own.Push(0, 1), "for a checkpoint");
  EXPECT_FAILURE(ledger.DrainTo({{0, 1}}), "for push 1 of trainer 1");
  EXPECT_FAILURE(own.AwaitOthers(0, 1), "for trainer 1 to push step 1");
  ledger.SetPresent(1, false);
  EXPECT_OK(own.AwaitOthers(0, 1));
}

TEST(PushLedger, AfterALossItCountsTheGapUntilTheNextPushAndThenAllowsNone) {
  Ledger own(1, absl::Minutes(1));
  PushLedger& ledger = own.ledger;
  ledger.Reset({{10}});
  EXPECT_EQ(ledger.SkipTo(0, 14, false), 0);
  ledger.ExpectGaps(100);
  EXPECT_EQ(ledger.SkipTo(0, 14, false), 4);
  EXPECT_EQ(ledger.SkipTo(0, 15, true), 1);
  EXPECT_EQ(ledger.SkipTo(0, 20, true), 0);
  EXPECT_EQ(ledger.lost(), 105);
  EXPECT_EQ(ledger.applied(0), 15);
}

TEST(Rendezvous, ATrainerThatComesAgainGetsTheAnswersOfTheSetUpAndOfRecentPhases) {
  Rendezvous rendezvous(1, absl::Minutes(1), [](const proto::Note&) { return absl::OkStatus(); });
  const auto meet = [&](int phase, int round,
                        const std::string& value) -> absl::StatusOr<proto::AllGatherResponse> {
    proto::AllGatherRequest request;
    request.set_phase(phase);
    request.set_round(round);
    request.set_value(value);
    proto::AllGatherResponse response;
    RETURN_IF_ERROR(
        rendezvous.AllGather(request, response, Patient()).value_or(Failure("it waits")));
    return response;
  };
  for (int phase = 0; phase < 10; ++phase) {
    for (int round : {1, 2}) ASSERT_OK(meet(phase, round, absl::StrCat(phase, round)));
  }
  for (int phase : {0, 1, 7, 8, 9}) {
    EXPECT_EQ(meet(phase, 1, "ignored").value().values(0), absl::StrCat(phase, 1));
  }
  EXPECT_FAILURE(meet(6, 2, ""), "a point that the job has passed");

  const std::string large(8 << 20, 'x');
  for (int round = 3; round < 12; ++round) ASSERT_OK(meet(9, round, large));
  EXPECT_OK(meet(9, 11, ""));
  EXPECT_FAILURE(meet(9, 10, ""), "a point that the job has passed");
}

TEST(ByteBudget, GrantsInOrderUpToItsLimitAndAnythingWhenIdle) {
  ByteBudget budget(100);
  std::optional<ByteBudget::Claim> first(std::in_place, budget, 60);
  EXPECT_TRUE(first->GrantedBy(Now()));
  EXPECT_TRUE(ByteBudget::Claim(budget, 40).GrantedBy(Now()));
  EXPECT_FALSE(ByteBudget::Claim(budget, 41).GrantedBy(Now()));
  const ByteBudget::Claim large(budget, 500);
  EXPECT_FALSE(ByteBudget::Claim(budget, 1).GrantedBy(Now()));
  auto granted =
      std::async(std::launch::async, [&] { return large.GrantedBy(After(absl::Minutes(1))); });
  first.reset();
  EXPECT_TRUE(granted.get());
}

}  // namespace
}  // namespace shardline
