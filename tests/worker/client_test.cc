#include "worker/client/client.h"

#include <map>
#include <numeric>

#include "ops/embedding/id_groups.h"
#include "rpc/routing.h"
#include "tests/local_shards.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

TEST(IdGroups, AgreeWithAnOrderedMap) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    // From all distinct to very few ids, each repeated often.
    std::vector<uint64_t> ids(random.Below(trial < 20 ? 3 : 600));
    const uint64_t distinct = uint64_t{1} << random.Below(12);
    std::map<uint64_t, std::vector<uint32_t>> expected;
    for (uint32_t i = 0; i < ids.size(); ++i) {
      ids[i] = trial + random.Below(distinct);
      expected[HashId(ids[i])].push_back(i);
    }
    const IdGroups groups(ids);
    ASSERT_EQ(groups.ids().size(), expected.size());
    int64_t group = 0;
    for (const auto& [hash, positions] : expected) {
      ASSERT_EQ(HashId(groups.ids()[group]), hash);
      ASSERT_TRUE(std::ranges::equal(groups.positions(group++), positions));
    }
  }
}

TEST(Client, QueuedPullsAndPushesTakeEffectInTheOrderMade) {
  const auto client = ConnectToLocalShards(3);
  const Table table =
      client->OpenTable({.name = "t", .dim = 1, .optimizer = Sgd{1}, .init_range = 0}).value();
  const std::vector<uint64_t> ids = {4, 9, 4};
  std::vector<std::vector<float>> rows(50, std::vector<float>(3));
  std::vector<std::future<absl::Status>> pulls;
  for (std::vector<float>& row : rows) {
    pulls.push_back(client->PullAsync({{table, ids, row}}));
    ASSERT_OK(client->PushAsync({{table, ids, std::vector<float>{-1, -5, -2}}}));
  }
  EXPECT_EQ(client->step(), 50);
  for (int i = 0; i < 50; ++i) {
    ASSERT_OK(pulls[i].get());
    EXPECT_THAT(rows[i], testing::ElementsAre(3 * i, 5 * i, 3 * i));
  }
  EXPECT_OK(client->Close());
}

TEST(Client, ManyTablesAndTensorsOfAnySizeShareOneCall) {
  const auto client = ConnectToLocalShards(2);
  std::vector<std::vector<float>> values;
  std::vector<Table> tables;
  for (int64_t size : {1, 1023, 1024, 1025, 300'000}) {
    std::vector<float>& initial = values.emplace_back(size);
    std::iota(initial.begin(), initial.end(), 1);
    tables.push_back(
        client
            ->OpenTensor({.name = absl::StrCat(size), .shape = {size}, .optimizer = Sgd{3}},
                         initial)
            .value());
  }
  std::vector<Rows<const float>> gradients;
  std::vector<Rows<float>> reads;
  for (size_t t = 0; t < tables.size(); ++t) {
    gradients.push_back({tables[t], {}, values[t]});
    reads.push_back({tables[t], {}, values[t]});
  }
  ASSERT_OK(client->Push(gradients));
  ASSERT_OK(client->Pull(reads));
  for (const std::vector<float>& tensor : values) {
    for (int64_t i = 0; i < std::ssize(tensor); ++i) ASSERT_EQ(tensor[i], -2.0f * (i + 1));
  }
}

TEST(Client, MistakesAreErrorsThatLeaveItUsable) {
  const auto client = ConnectToLocalShards(1);
  std::vector<float> three(3);
  EXPECT_BAD_INPUT(client->OpenTable({.name = "t"}), "table t: dim must be");
  EXPECT_BAD_INPUT(client->OpenTable({.name = "a b", .dim = 1}), "no spaces");
  EXPECT_BAD_INPUT(client->OpenTable({.name = "t", .dim = 1, .optimizer = LazyAdam{.beta2 = 1}}),
                   "beta2");
  EXPECT_BAD_INPUT(client->OpenTensor({.name = "w", .shape = {3, -1}}, three), "shape [3, -1]");
  EXPECT_BAD_INPUT(client->OpenTensor({.name = "w", .shape = {4}}, three), "4 floats");
  EXPECT_BAD_INPUT(client->Pull({{Table(), {}, three}}), "not opened by this client");

  const Table tensor = client->OpenTensor({.name = "w", .shape = {3}}, three).value();
  EXPECT_BAD_INPUT(client->PullAsync({{tensor, {{1}}, three}}).get(), "takes no ids");
  EXPECT_OK(client->Pull({{tensor, {}, three}}));
  EXPECT_OK(client->Close());
  EXPECT_BAD_INPUT(client->Pull({{tensor, {}, three}}), "the client is closed");
}

TEST(Client, SavesWhileItPushesAndEachCheckpointHasItsOwnMoment) {
  const auto client = ConnectToLocalShards(2);
  const Table table =
      client->OpenTable({.name = "t", .dim = 8, .optimizer = Sgd{1}, .init_range = 0}).value();
  std::vector<uint64_t> ids(5000);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<float> rows(ids.size() * 8, -1);
  std::vector<std::future<absl::StatusOr<std::filesystem::path>>> saves;
  for (int step = 1; step <= 5; ++step) {
    ASSERT_OK(client->PushAsync({{table, ids, rows}}));
    saves.push_back(client->SaveAsync(TestPath("saved"), {.increments = 2}));
  }
  for (int step = 1; step <= 5; ++step) {
    ASSERT_OK(client->Restore(saves[step - 1].get().value(), LoadRequestFor(Restoring::kEverything))
                  .status());
    ASSERT_OK(client->Pull({{table, ids, rows}}));
    EXPECT_EQ(client->step(), step);
    EXPECT_THAT(rows, testing::Each(step));
  }
}

TEST(Client, AssignReplacesWeightsAndKeepsTheOptimizersState) {
  const auto client = ConnectToLocalShards(2);
  const Table table =
      client->OpenTable({.name = "t", .dim = 1, .optimizer = Momentum{1, 0.5}, .init_range = 0})
          .value();
  const std::vector<uint64_t> ids = {1, 2};
  std::vector<float> rows = {4, 8};
  ASSERT_OK(client->Push({{table, {{1}}, std::span(rows).first(1)}}, {.steps = 3}));
  ASSERT_OK(client->Assign({{table, ids, rows}}));
  EXPECT_BAD_INPUT(client->Assign({{table, {{1, 1}}, rows}}), "an id is assigned twice");
  ASSERT_OK(client->Push({{table, ids, std::vector<float>{0, 0}}}));
  ASSERT_OK(client->Pull({{table, ids, rows}}));
  EXPECT_THAT(rows, testing::ElementsAre(4 - 0.5 * 4, 8));
  EXPECT_EQ(client->step(), 4);
}

}  // namespace
}  // namespace shardline
