#include "common/cluster.h"

#include "tests/matchers.h"

namespace shardline {
namespace {

using testing::ElementsAre;

Environment With(Environment base, const Environment& changes) {
  for (const auto& [name, value] : changes) base[name] = value;
  return base;
}

const Environment kPgl = {{"PADDLE_PSERVERS", "127.0.0.1"},
                          {"PADDLE_PORT", "6184,6185"},
                          {"PADDLE_TRAINERS_NUM", "2"},
                          {"PADDLE_TRAINER_ID", "1"}};
const Environment kFleet = {{"TRAINING_ROLE", "PSERVER"},
                            {"PADDLE_PSERVERS_IP_PORT_LIST", "a:1, [::1]:2,Host-B:3"},
                            {"PADDLE_TRAINERS_NUM", "4"},
                            {"POD_IP", "::1"},
                            {"PADDLE_PORT", "2"}};

TEST(Cluster, NoVariablesMeanOneProcess) {
  const Cluster cluster = Cluster::FromEnvironment({{"POD_IP", "10.0.0.1"}}).value();
  EXPECT_EQ(cluster.role, Role::kTrainer);
  EXPECT_EQ(cluster.trainers, 1);
  EXPECT_TRUE(cluster.pservers.empty());
}

TEST(Cluster, PglHasOneHostAtSeveralPortsAndATrainerByDefault) {
  const Cluster cluster = Cluster::FromEnvironment(kPgl).value();
  EXPECT_THAT(cluster.pservers, ElementsAre("127.0.0.1:6184", "127.0.0.1:6185"));
  EXPECT_EQ(cluster.Describe(),
            "trainer 1 of 2, with 2 pservers (from PADDLE_PSERVERS, PADDLE_PORT, "
            "PADDLE_TRAINERS_NUM, PADDLE_TRAINER_ID)");
}

TEST(Cluster, PglHasSeveralHostsAtTheDefaultPortAndNumbersItsPservers) {
  const Cluster cluster = Cluster::FromEnvironment(With(kPgl, {{"TRAINING_ROLE", "PSERVER"},
                                                               {"PADDLE_PSERVERS", "a,b"},
                                                               {"PADDLE_PORT", ""},
                                                               {"POD_IP", "10.0.0.9"}}))
                              .value();
  EXPECT_THAT(cluster.pservers, ElementsAre("a:6174", "b:6174"));
  EXPECT_EQ(cluster.role, Role::kPserver);
  EXPECT_EQ(cluster.index, 1);
}

TEST(Cluster, AFleetPserverFindsItselfByAddress) {
  const Cluster cluster = Cluster::FromEnvironment(kFleet).value();
  EXPECT_THAT(cluster.pservers, ElementsAre("a:1", "[::1]:2", "host-b:3"));
  EXPECT_EQ(cluster.index, 1);
}

TEST(Cluster, OlderPaddleNamesWork) {
  const Cluster cluster = Cluster::FromEnvironment({{"PADDLE_TRAINING_ROLE", "PSERVER"},
                                                    {"PADDLE_PSERVER_IPS", "a,b"},
                                                    {"PADDLE_PSERVER_PORT", "7"},
                                                    {"PADDLE_TRAINERS", "3"},
                                                    {"PADDLE_CURRENT_IP", "b"}})
                              .value();
  EXPECT_EQ(cluster.pservers[cluster.index], "b:7");
  EXPECT_EQ(cluster.trainers, 3);
}

TEST(Cluster, ReadsTimeouts) {
  const Cluster cluster = Cluster::FromEnvironment({{"FLAGS_rpc_deadline", "3000000"},
                                                    {"SHARDLINE_START_TIMEOUT", "1.5"}})
                              .value();
  EXPECT_EQ(cluster.timeouts.progress, absl::Minutes(50));
  EXPECT_EQ(cluster.timeouts.start, absl::Milliseconds(1500));
}

TEST(Cluster, EachMistakeNamesItsVariable) {
  const auto read = [](const Environment& base, const char* name, const char* value) {
    return Cluster::FromEnvironment(With(base, {{name, value}}));
  };
  EXPECT_BAD_INPUT(read(kPgl, "TRAINING_ROLE", "PSEVER"), "TRAINING_ROLE=PSEVER: expected PSERVER");
  EXPECT_BAD_INPUT(read({}, "TRAINING_ROLE", "PSERVER"), "no pservers are named");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_PORT", "6184,70000"),
                   "PADDLE_PORT=6184,70000: expected a port");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_PORT", "6184,"), "PADDLE_PORT=6184,: expected a port");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_PORT", "1,1"), "two pservers would be at 127.0.0.1:1");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_PSERVERS", "a,b"), "several hosts cannot be combined");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_PSERVERS", "a:1"),
                   "PADDLE_PSERVERS=a:1: 'a:1' is not a host");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_TRAINERS_NUM", "0"), "PADDLE_TRAINERS_NUM=0");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_TRAINERS_NUM", ""), "PADDLE_TRAINERS_NUM is not set");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_TRAINER_ID", "2"), "PADDLE_TRAINER_ID=2");
  EXPECT_BAD_INPUT(read(kPgl, "PADDLE_TRAINER_ID", ""), "PADDLE_TRAINER_ID is not set");
  EXPECT_BAD_INPUT(read(kFleet, "POD_IP", "10.0.0.5"),
                   "at 10.0.0.5:2, which is not among the pservers a:1,");
  EXPECT_BAD_INPUT(read(kFleet, "PADDLE_PSERVERS_IP_PORT_LIST", "a"), "expected host:port");
  EXPECT_BAD_INPUT(read(kFleet, "PADDLE_PSERVERS_IP_PORT_LIST", "::1:2"), "[address]:port");
  EXPECT_BAD_INPUT(read({}, "SHARDLINE_HEARTBEAT_TIMEOUT", "inf"), "a positive number of seconds");
}

TEST(Cluster, WhatIsExportedReadsBackWhateverWasThereBefore) {
  for (Role role : {Role::kPserver, Role::kTrainer}) {
    const Cluster sent{
        .role = role, .index = 1, .trainers = 3, .pservers = {"a:1", "a:2"}, .job = "j"};
    Environment environment = With(kPgl, kFleet);
    ExportCluster(sent, environment);
    const Cluster read = Cluster::FromEnvironment(environment).value();
    EXPECT_EQ(std::tie(read.role, read.index, read.trainers, read.pservers, read.job),
              std::tie(sent.role, sent.index, sent.trainers, sent.pservers, sent.job));
  }
}

}  // namespace
}  // namespace shardline
