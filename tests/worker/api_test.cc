// The C++ API, through the public headers alone. tests/python has it among real processes.

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <vector>

#include "shardline/log.h"
#include "shardline/torch/distributed_optimizer.h"
#include "shardline/torch/embedding.h"
#include "shardline/torch/training.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

using at::Tensor;
using testing::ElementsAre;

const at::Device kSimulatedGpu(at::kPrivateUse1, 1);

std::unique_ptr<Worker> Alone() { return Worker::FromEnvironment().value(); }

TEST(Worker, TablesAndTensorsTakeOneStepTogetherAndComeBackFromACheckpoint) {
  const std::vector<uint64_t> ids = {7, 7};
  const std::vector<float> ones = {1, 1};
  std::vector<float> rows(2);
  std::vector<float> dense(2);
  for (const bool saving : {true, false}) {
    const auto worker = Alone();
    const Table table =
        worker->OpenTable({.name = "t", .dim = 1, .optimizer = Sgd{1}, .init_range = 0}).value();
    const Table tensor = worker->OpenTensor({"d", {2}, Sgd{0.5}}, ones).value();
    if (saving) {
      ASSERT_OK(worker->Push({{table, ids, ones}, {tensor, {}, ones}}));
      ASSERT_OK(worker->Save(TestPath("saved")));
    } else {
      ASSERT_OK(worker->Restore(TestPath("saved")));
    }
    ASSERT_OK(table.Push(ids, ones));
    ASSERT_OK(worker->PullAsync({{table, ids, rows}, {tensor, {}, dense}}).get());
    EXPECT_THAT(rows, ElementsAre(-4, -4));
    EXPECT_THAT(dense, ElementsAre(0.5, 0.5));
    EXPECT_EQ(worker->step(), 2);
    EXPECT_OK(worker->Close());
    EXPECT_BAD_INPUT(table.Pull(ids, rows), "the worker is closed");
  }
  EXPECT_BAD_INPUT(Table().Pull(ids, rows), "not opened by a worker");
}

TEST(Worker, LogsOnlyWhenAsked) {
  testing::internal::CaptureStderr();
  Alone();
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  static std::string logged;
  SendLogsTo([](Severity, std::string_view message) { logged += message; });
  Alone();
  SendLogsTo(nullptr);
  EXPECT_THAT(logged, testing::StartsWith("running in one process"));
}

// Predicts scale * row.
struct Product : torch::nn::Module {
  Tensor forward(const Tensor& ids) { return rows->forward(ids) * scale; }

  std::shared_ptr<Embedding> rows = register_module("rows", std::make_shared<Embedding>("r", 1));
  Tensor scale = register_parameter("scale", at::full({1}, 3.0f));
  Tensor tied = register_parameter("tied", scale);
};

class OnDevice : public testing::TestWithParam<at::Device> {};

TEST_P(OnDevice, AStepFollowsTheGradient) {
  for (const Mode mode : {Mode::kAsync, Mode::kSync, Mode::kGeo, Mode::kAllReduce}) {
    const auto worker = Alone();
    Product network;
    network.to(GetParam());
    const Tensor ids = at::tensor({int64_t{1} << 60}).to(GetParam());
    EXPECT_THROW(network.forward(ids), c10::Error);
    DistributedOptimizer optimizer =
        DistributedOptimizer::Create(*worker, network, {.mode = mode, .rule = {Sgd{0.5}}}).value();
    const auto row = network.rows->forward(ids).item<float>();
    network.forward(ids).sum().backward();
    network.rows->Prefetch(ids);
    EXPECT_TRUE(optimizer.Step(/*weight=*/4).value());
    EXPECT_FLOAT_EQ(network.rows->forward(ids).item<float>(), row - 0.5f * 3);
    ASSERT_OK(optimizer.Join());
    EXPECT_FLOAT_EQ(network.scale.item<float>(), 3 - 0.5f * row);
    EXPECT_EQ(network.scale.device(), GetParam());
    EXPECT_OK(worker->Close());
    EXPECT_EQ(worker->step(), 1);
    EXPECT_BAD_INPUT(optimizer.Step(), "the worker is closed");
  }
}

INSTANTIATE_TEST_SUITE_P(, OnDevice, testing::Values(at::Device(at::kCPU), kSimulatedGpu));

// Learns the number 2.
class Constant : public Model {
 public:
  torch::nn::Module& network() override { return network_; }
  std::vector<Embedding> embeddings() const override { return {}; }
  int64_t SampleCount(Split) const override { return 1; }
  absl::StatusOr<std::unique_ptr<Batch>> Load(Split, std::span<const int64_t>,
                                              uint64_t) const override {
    return std::make_unique<Batch>();
  }
  Tensor Loss(const Batch&, const std::vector<Tensor>&) override {
    return (value_ - 2).square().sum();
  }
  std::vector<double> Tally(const Batch&, const std::vector<Tensor>&) override {
    return {value_.item<double>()};
  }
  Metrics Summarize(std::span<const double> totals) const override {
    return {{"value", totals[0]}};
  }
  std::string main_metric() const override { return "value"; }

 private:
  torch::nn::Module network_;
  Tensor value_ = network_.register_parameter("value", at::zeros({1}));
};

TEST(Train, TakesTheFlagsOfTheCommandAndResumesWithThoseItSaved) {
  const auto train = [](std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--device=cpu", "--resume=auto", "--output", TestPath("run")});
    Constant model;
    return Train(*Alone(), model, flags);
  };
  // Each step halves the distance.
  EXPECT_EQ(train({"--optimizer=sgd", "--lr=0.25", "--steps=2"}).value().metrics["test_value"],
            1.5);
  EXPECT_EQ(train({"--steps=3"}).value().metrics["test_value"], 1.75);
  EXPECT_BAD_INPUT(train({"--stpes=3"}), "did you mean --steps");
}

}  // namespace
}  // namespace shardline
