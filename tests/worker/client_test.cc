#include "worker/client/client.h"

#include <map>
#include <numeric>

#include "server/local_shard.h"
#include "tests/matchers.h"
#include "worker/batch_order.h"
#include "worker/client/id_groups.h"

namespace shardline {
namespace {

std::unique_ptr<Client> ConnectInProcess(int count) {
  Cluster cluster{.role = Role::kPserver, .pservers = std::vector<std::string>(count)};
  std::vector<std::unique_ptr<Shard>> shards;
  for (; cluster.index < count; ++cluster.index) {
    shards.push_back(std::make_unique<LocalShard>(cluster, 2));
  }
  return Client::Connect({}, std::move(shards)).value();
}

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
    const internal::IdGroups groups(ids);
    ASSERT_EQ(groups.ids().size(), expected.size());
    int64_t group = 0;
    for (const auto& [hash, positions] : expected) {
      ASSERT_EQ(HashId(groups.ids()[group]), hash);
      ASSERT_TRUE(std::ranges::equal(groups.positions(group++), positions));
    }
  }
}

TEST(Client, QueuedPullsAndPushesTakeEffectInTheOrderMade) {
  const auto client = ConnectInProcess(3);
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
  const auto client = ConnectInProcess(2);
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
  const auto client = ConnectInProcess(1);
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

TEST(BatchOrder, TrainersShareOutEachEpochWhollyAndAfresh) {
  for (int64_t samples : {2, 50, 51}) {
    std::vector<std::vector<int64_t>> epochs(2);
    for (int rank = 0; rank < 3; ++rank) {
      BatchOrder order(samples, 8, rank, 3, 1);
      for (int64_t step = 0; step < 2 * order.steps_per_epoch(); ++step) {
        const std::vector<int64_t> batch = order.SamplesAt(step);
        ASSERT_FALSE(batch.empty());
        // What a trainer that resumes at this step would take.
        ASSERT_EQ(batch, BatchOrder(samples, 8, rank, 3, 1).SamplesAt(step));
        std::ranges::copy(batch, std::back_inserter(epochs[step / order.steps_per_epoch()]));
      }
    }
    EXPECT_TRUE(samples == 2 || epochs[0] != epochs[1]);
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_THAT(epochs, testing::Each(testing::UnorderedElementsAreArray(all)));
  }
}

}  // namespace
}  // namespace shardline
