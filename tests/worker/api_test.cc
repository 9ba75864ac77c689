// The C++ API, through the public headers alone. tests/python has it among real processes.

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/core/StreamGuard.h>
#include <torch/nn/module.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shardline/log.h"
#include "shardline/torch/batch_norm.h"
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

TEST(Worker, CountsListsAndDeletesRowsAndLoadsWhatMatches) {
  const std::vector<uint64_t> ids = {1, 2, 3};
  const std::vector<float> gradients = {-1, -2, -3};
  auto worker = Alone();
  const Table old =
      worker->OpenTable({.name = "t", .dim = 1, .optimizer = Sgd{1}, .init_range = 0}).value();
  ASSERT_OK(old.Push(ids, gradients));
  ASSERT_OK(old.Delete(std::span(ids).subspan(1, 1)));
  ASSERT_OK(worker->Save(TestPath("some")).status());
  ASSERT_OK(worker->Close());

  worker = Alone();
  const Table table = worker->OpenTable({.name = "t", .dim = 1}).value();
  ASSERT_OK(worker->OpenTable({.name = "u", .dim = 1}).status());
  const LoadReport report = worker->RestoreMatching(TestPath("some")).value();
  EXPECT_THAT(report.loaded, ElementsAre("t"));
  EXPECT_THAT(report.missing, ElementsAre("u"));
  EXPECT_EQ(table.Summarize().value().rows, 2);
  std::map<uint64_t, float> found;
  for (TableScan scan{.batch_rows = 1}; !scan.done();) {
    ASSERT_OK(table.Scan(scan));
    if (!scan.ids.empty()) found[scan.ids[0]] += scan.rows[0];
  }
  EXPECT_THAT(found, ElementsAre(testing::Pair(1, 1), testing::Pair(3, 3)));
  EXPECT_OK(worker->Close());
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

TEST_P(OnDevice, ACollectionIsItsMembersAsLibTorchHasThem) {
  const auto worker = Alone();
  const auto item = std::make_shared<Embedding>("item", 3, 1);
  const EmbeddingRules faster{.rule = UpdateRule{Sgd{2}}};
  const auto words = std::make_shared<EmbeddingBag>("word", 5, EmbeddingBag::Mode::kSum, 1, faster);
  EmbeddingCollection network(
      {{"item", item},
       {"seen", std::make_shared<EmbeddingBag>("item", 3, EmbeddingBag::Mode::kMean, 1)},
       {"words", words}});
  DistributedOptimizer optimizer =
      DistributedOptimizer::Create(*worker, network, {.rule = {Sgd{1}}}).value();
  const auto on = [](const Tensor& tensor) { return tensor.to(GetParam()); };
  const auto rows = [&](Embedding& table) {
    return table.forward(on(at::arange(6))).detach().cpu();
  };
  const Tensor ids = at::tensor({4, 0, 4, 5, 1, 4}, at::kLong);
  const Tensor offsets = at::tensor({0, 2, 2}, at::kLong);
  const Tensor weights = at::linspace(-1, 2, 6);
  // With three items, all have as many rows.
  for (const Tensor& items : {ids.slice(0, 0, 3), ids.view({2, 3})}) {
    const Tensor item_rows = rows(*item).requires_grad_(),
                 word_rows = rows(*words).requires_grad_();
    const std::map<std::string, Tensor> expected = {
        {"item", at::embedding(item_rows, items)},
        {"seen", std::get<0>(at::embedding_bag(item_rows, ids, at::arange(0, 6, 2), false, 1))},
        {"words",
         std::get<0>(at::embedding_bag(word_rows, ids, offsets, false, 0, false, weights))}};
    const EmbeddingCollection::Inputs inputs = {{"item", {on(items)}},
                                                {"seen", {on(ids.view({3, 2}))}},
                                                {"words", {on(ids), on(offsets), on(weights)}}};
    network.Prefetch(inputs);
    Tensor loss = on(at::zeros({}));
    for (const auto& [key, found] : network.forward(inputs)) {
      EXPECT_TRUE(found.cpu().allclose(expected.at(key), 1e-5, 1e-6)) << key;
      loss = loss + found.square().sum();
      expected.at(key).square().sum().backward();
    }
    loss.backward();
    ASSERT_OK(optimizer.Step());
    EXPECT_TRUE(rows(*item).allclose(item_rows - item_rows.grad(), 1e-5, 1e-5));
    EXPECT_TRUE(rows(*words).allclose(word_rows - 2 * word_rows.grad(), 1e-5, 1e-5));
  }
  EXPECT_THROW(network.forward({{"other", {ids}}}), c10::Error);
  EXPECT_THROW(words->forward(ids), c10::Error);
  EXPECT_THROW(words->forward(ids, offsets.flip(0)), c10::Error);
  EXPECT_OK(worker->Close());
}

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

TEST_P(OnDevice, TiedWeightsAndEveryBufferComeBackFromACheckpoint) {
  for (const Mode mode : {Mode::kGeo, Mode::kAllReduce}) {
    const auto worker = Alone();
    const auto network = std::make_shared<Product>();
    const Tensor count = network->register_buffer("count", at::tensor({int64_t{5}}));
    const auto norm = network->register_module("norm", std::make_shared<BatchNorm>(1));
    network->to(GetParam());
    DistributedOptimizer optimizer =
        DistributedOptimizer::Create(*worker, *network, {.mode = mode, .rule = {Momentum{1, 0.5}}})
            .value();
    const auto step = [&] {
      (network->scale + network->tied).sum().backward();
      EXPECT_TRUE(optimizer.Step().value());
      return network->scale.item<float>();
    };
    EXPECT_EQ(step(), 3 - 2);
    network->scale.data().fill_(10);
    const std::filesystem::path saved = worker->Save(TestPath("tied"), /*reuse=*/true).value();
    step();
    count.zero_();
    ASSERT_OK(worker->Restore(saved));
    EXPECT_EQ(count.item<int64_t>(), 5);
    EXPECT_EQ(step(), 10 - 3);

    network->replace_module("norm", std::make_shared<BatchNorm>(2))->to(GetParam());
    EXPECT_BAD_INPUT(optimizer.Step(), "norm.weight has become");
    EXPECT_BAD_INPUT(worker->Save(TestPath("tied")), "norm.weight has become");
  }
}

TEST(SimulatedGpu, IsAsUnforgivingAsARealOne) {
  EXPECT_TRUE(at::empty({3}, kSimulatedGpu).isnan().all().item<bool>());
  const c10::impl::VirtualGuardImpl streams(kSimulatedGpu.type());
  const c10::Stream side = streams.getStreamFromGlobalPool(kSimulatedGpu);
  const Tensor host = at::ones({1}).pin_memory();
  const Tensor device = at::zeros({1}, kSimulatedGpu);
  {
    const c10::StreamGuard guard(side);
    device.copy_(host, /*non_blocking=*/true);
  }
  EXPECT_EQ(device.item<float>(), 0);
  host.fill_(2);
  side.synchronize();
  EXPECT_EQ(device.item<float>(), 2);
  host.copy_(device + 1, /*non_blocking=*/true);
  EXPECT_EQ(host.item<float>(), 2);
  streams.getStream(kSimulatedGpu).synchronize();
  EXPECT_EQ(host.item<float>(), 3);

  at::autocast::set_autocast_enabled(kSimulatedGpu.type(), true);
  const Tensor product = at::mm(device.view({1, 1}), device.view({1, 1}));
  EXPECT_EQ(product.scalar_type(), at::autocast::get_autocast_dtype(kSimulatedGpu.type()));
  EXPECT_EQ(product.exp().scalar_type(), at::kFloat);
  at::autocast::set_autocast_enabled(kSimulatedGpu.type(), false);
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
