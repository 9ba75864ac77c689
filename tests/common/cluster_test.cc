#include "cluster/cluster.h"

#include "tests/matchers.h"

namespace shardline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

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

TEST(Cluster, PaddlesLauncherChoosesTheGpu) {
  EXPECT_EQ(SelectedGpu({}, 4).value(), std::nullopt);
  EXPECT_EQ(SelectedGpu({{"FLAGS_selected_gpus", "3,1"}}, 4).value(), 3);
  EXPECT_BAD_INPUT(SelectedGpu({{"FLAGS_selected_gpus", "4"}}, 4), "from 0 to 3");
}

// Such as "1 of 2 at a:1".
std::string Place(const Environment& environment) {
  const absl::StatusOr<Cluster> cluster = Cluster::FromEnvironment(environment);
  if (!cluster.ok()) return std::string(cluster.status().message());
  return absl::StrCat(cluster->index, " of ", cluster->trainers, " at ", cluster->rendezvous);
}

const Environment kTorchrun = {
    {"RANK", "2"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "::1"}, {"MASTER_PORT", "9"}};
const Environment kSlurm = {{"SLURM_PROCID", "5"},
                            {"SLURM_NTASKS", "16"},
                            {"SLURM_STEP_NUM_TASKS", "8"},
                            {"SLURM_JOB_ID", "77"},
                            {"SLURM_STEP_ID", "0"},
                            {"SLURM_JOB_NODELIST", "other"},
                            {"SLURM_STEP_NODELIST", "n[01-03,07],gpu5"}};

TEST(Cluster, PaddleCollectiveGoesByRankOrByEndpoint) {
  const Environment list = {{"PADDLE_TRAINER_ENDPOINTS", "a:1,b:1,b:2"}};
  EXPECT_EQ(Place(With(list, {{"PADDLE_TRAINER_ID", "1"}})), "1 of 3 at a:1");
  EXPECT_EQ(Place(With(list, {{"PADDLE_CURRENT_ENDPOINT", "b:2"}})), "2 of 3 at a:1");
  EXPECT_EQ(
      Place({{"PADDLE_GLOBAL_RANK", "1"}, {"PADDLE_GLOBAL_SIZE", "2"}, {"PADDLE_MASTER", "m:5"}}),
      "1 of 2 at m:5");
  EXPECT_THAT(Place(With(list, {{"PADDLE_TRAINERS_NUM", "2"}})), HasSubstr("lists 3 trainers"));
  EXPECT_THAT(Place(With(list, {{"PADDLE_CURRENT_ENDPOINT", "c:2"}})), HasSubstr("c:2: not in"));
}

TEST(Cluster, TensorFlowsChiefIsTrainerZero) {
  const auto config = [](std::string_view task, std::string_view ps = "") {
    return Environment{
        {"TF_CONFIG", absl::StrCat(R"({"cluster": {"worker": ["w:1", "w:2"], "chief": ["c:1"])", ps,
                                   R"(}, "task": )", task, "}")}};
  };
  EXPECT_EQ(Place(config(R"({"type": "worker", "index": "1"})")), "2 of 3 at c:1");
  const Cluster served =
      Cluster::FromEnvironment(config(R"({"type": "ps", "index": 1})", R"(, "ps": ["p:1", "p:2"])"))
          .value();
  EXPECT_EQ(served.Describe(), "pserver 1 of 2 at p:2 (from TF_CONFIG)");
  EXPECT_EQ(Place({{"TF_CONFIG", "{}"}}), "0 of 1 at ");
  EXPECT_THAT(Place(config(R"({"type": "worker", "index": 2})")),
              HasSubstr("from 0 to 1, not '2'"));
  EXPECT_THAT(Place(config(R"({"type": "evaluator"})")), HasSubstr("not 'evaluator'"));
  EXPECT_THAT(Place(config("[")), HasSubstr("expected JSON"));
}

TEST(Cluster, SlurmMeetsOnTheFirstNodeOfTheStep) {
  const auto rendezvous = [](const char* nodes) {
    return Place(With(kSlurm, {{"SLURM_STEP_NODELIST", nodes}, {"MASTER_PORT", "9"}}));
  };
  EXPECT_EQ(rendezvous("n[01-03,07],gpu5"), "5 of 8 at n01:9");
  EXPECT_EQ(rendezvous("gpu-5,n[1-2]"), "5 of 8 at gpu-5:9");
  EXPECT_EQ(rendezvous("r[2,4]n[08-11]-ib"), "5 of 8 at r2n08-ib:9");
  EXPECT_THAT(rendezvous("n[1"), HasSubstr("is not a host name"));
  EXPECT_NE(Place(kSlurm), Place(With(kSlurm, {{"SLURM_STEP_ID", "1"}})));
}

TEST(Cluster, ASlurmBatchScriptIsAlone) {
  const Environment script = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "7"}};
  EXPECT_EQ(Place(script), "0 of 1 at ");
  EXPECT_EQ(Place(With(script, {{"SLURM_STEP_ID", "4294967290"}})), "0 of 1 at ");
}

TEST(Cluster, MpiNeedsAnAddressOnlyAcrossMachines) {
  const Environment mpi = {{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}};
  EXPECT_THAT(Place(With(mpi, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}})),
              HasSubstr("1 of 2 at 127.0.0.1:2"));
  EXPECT_EQ(Place(With(mpi, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}})), "1 of 2 at ");
  EXPECT_EQ(Place(With(With(kSlurm, mpi), {{"MASTER_ADDR", "m"}, {"MASTER_PORT", "9"}})),
            "1 of 2 at m:9");
}

TEST(Cluster, TheInnerLauncherWinsAndLendsNothingToAnother) {
  EXPECT_EQ(Place(With(kSlurm, kTorchrun)), "2 of 4 at [::1]:9");
  EXPECT_EQ(Place(With(kTorchrun, kPgl)), "1 of 2 at ");
  EXPECT_EQ(Place(With(kSlurm, {{"RANK_ID", "1"}, {"RANK_SIZE", "2"}})),
            "1 of 2 at 127.0.0.1:29500");
  EXPECT_THAT(Place(With(kSlurm, {{"RANK", "1"}})), HasSubstr("WORLD_SIZE is not set"));
  EXPECT_THAT(Place(With(kTorchrun, {{"RANK", "4"}})), HasSubstr("RANK=4: expected"));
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

TEST(Cluster, ALocalRankCountsOnlyBesideTheRankThatGaveTheRole) {
  const auto local_rank = [](const Environment& environment) {
    return LocalRank(Cluster::FromEnvironment(environment).value(), environment);
  };
  const Environment torchrun = {
      {"RANK", "5"}, {"WORLD_SIZE", "8"}, {"SLURM_PROCID", "1"}, {"SLURM_LOCALID", "0"}};
  EXPECT_EQ(local_rank(torchrun).value(), 5);
  EXPECT_EQ(local_rank(With(torchrun, {{"LOCAL_RANK", "2"}})).value(), 2);
  EXPECT_EQ(local_rank(With(kPgl, {{"LOCAL_RANK", "2"}, {"PADDLE_RANK_IN_NODE", "3"}})).value(), 3);
  EXPECT_THAT(local_rank(With(torchrun, {{"LOCAL_RANK", "-1"}})).status().message(),
              HasSubstr("LOCAL_RANK"));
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
