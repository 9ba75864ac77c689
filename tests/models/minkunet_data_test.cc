#include <cmath>
#include <numbers>

#include "models/minkunet/augmentation.h"
#include "models/minkunet/dataset.h"
#include "tests/matchers.h"

namespace shardline::minkunet {
namespace {

using testing::DoubleEq;
using testing::Each;
using testing::ElementsAre;
using testing::Pair;

TEST(Augmentation, DistortsAsMuchAsTwiceBlurredUnitNoiseWould) {
  // On nodes of the grid, too far apart to share any noise.
  std::vector<double> nodes;
  for (int x = -32; x < 32; ++x) {
    for (int y = -32; y < 32; ++y) nodes.insert(nodes.end(), {x * 2.5, y * 2.5, 0});
  }
  std::vector<double> moved = nodes;
  DistortElastically(moved, 0.25, 2, /*key=*/1);
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    sum += moved[i] - nodes[i];
    squares += std::pow(moved[i] - nodes[i], 2);
  }
  EXPECT_NEAR(sum / nodes.size(), 0, 0.01);
  // Along each axis the blur is (1, 2, 3, 2, 1) / 9.
  EXPECT_NEAR(std::sqrt(squares / nodes.size()), 2 * std::pow(19.0 / 81, 1.5), 0.01);
}

TEST(Augmentation, DistortsSmoothlyAndLeavesWhatIsNotANumber) {
  std::vector<double> points = {-1e-6, 0.3, 5.4e6, 1e-6, 0.3, 5.4e6, NAN, 0, 0};
  DistortElastically(points, 0.2, 0.4, /*key=*/2);
  EXPECT_NE(points[1], 0.3);
  for (int axis = 0; axis < 3; ++axis) EXPECT_NEAR(points[axis], points[3 + axis], 1e-5);
  EXPECT_TRUE(std::isnan(points[6]));
}

TEST(Augmentation, TurnsScalesMirrorsAndThinsWithinTheRecipesLimits) {
  constexpr int kRounds = 2000;
  constexpr std::array<double, 3> kCentre = {5, 0, 0};
  Random random(3);
  double mirrored = 0;
  double backwards = 0;
  double thinned = 0;
  for (int round = 0; round < kRounds; ++round) {
    // The centre, and a step along x, y and z from it.
    std::array<double, 12> p = {5, 0, 0, 6, 0, 0, 5, 1, 0, 5, 0, 1};
    MoveRigidly(p, kCentre, random);
    ASSERT_THAT(std::span(p).first(3), ElementsAre(5, 0, 0));
    const double scale = std::hypot(p[3] - 5, p[4], p[5]);
    ASSERT_NEAR(scale, 1, 0.1 + 1e-6);
    ASSERT_NEAR(std::hypot(p[9] - 5, p[10], p[11]), scale, 1e-9);
    ASSERT_GE(p[11] / scale, std::pow(std::cos(std::numbers::pi / 64), 2) - 1e-9);
    mirrored += (p[3] - 5) * p[7] < p[4] * (p[6] - 5);
    backwards += p[3] < 5;
    const Thinning thinning(random);
    int kept = 0;
    for (int32_t i = 0; i < 1000; ++i) kept += thinning.Keeps({i % 10, i / 10 % 10, -i / 100});
    // Five standard deviations.
    ASSERT_THAT(kept, testing::AnyOf(1000, testing::AllOf(testing::Gt(736), testing::Lt(864))));
    thinned += kept < 1000;
  }
  EXPECT_NEAR(mirrored / kRounds, 0.95 / 2, 0.04);
  EXPECT_NEAR(backwards / kRounds, 0.5, 0.04);
  EXPECT_NEAR(thinned / kRounds, 0.2, 0.03);
}

TEST(Augmentation, JittersColoursByAShiftAndNoise) {
  constexpr int kRounds = 4000;
  Random random(4);
  double squares = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<float> colors = {0, 128, 255};
    JitterColors(colors, random);
    ASSERT_THAT(colors, Each(testing::AllOf(testing::Ge(0), testing::Le(255))));
    squares += std::pow(colors[1] - 128, 2);
  }
  EXPECT_NEAR(squares / kRounds / (0.95 * (25.5 * 25.5 / 3 + 12.75 * 12.75)), 1, 0.06);
}

TEST(Classes, LeavesAClassThatNeverComesUpOutOfTheMeanIou) {
  const Classes classes{.count = 4};
  const std::vector<double> confusion = {6, 1, 1, 0, /**/ 2, 2, 0, 0, /**/ 0, 0, 0, 0, 0, 0, 0, 0};
  EXPECT_THAT(
      classes.Score(confusion),
      ElementsAre(Pair("accuracy", DoubleEq(8. / 12)), Pair("iou_0", DoubleEq(0.6)),
                  Pair("iou_1", DoubleEq(0.4)), Pair("iou_2", 0), Pair("miou", DoubleEq(1. / 3))));
  EXPECT_TRUE(classes.Score(std::vector<double>(16)).empty());
}

TEST(Classes, MapsLabelsToTargetsAndBack) {
  const Classes scannet{.scheme = Classes::Scheme::kScanNet};
  EXPECT_THAT(*scannet.ToTargets(std::array{0, 1, 12, 13, 14, 16, 24, 28, 33, 34, 36, 39, 40}),
              ElementsAre(kIgnored, 0, 11, kIgnored, 12, 13, 14, 15, 16, 17, 18, 19, kIgnored));
  EXPECT_EQ(scannet.ToLabel(19), 39);
  const std::array labels = {0, 19, 255, -1};
  EXPECT_THAT(*Classes().ToTargets(labels), ElementsAre(0, 19, kIgnored, kIgnored));
  EXPECT_THAT(*Classes{Classes::Scheme::kSemanticKitti}.ToTargets(labels),
              ElementsAre(kIgnored, 19, kIgnored, kIgnored));
  EXPECT_BAD_INPUT(Classes().ToTargets(std::array{20}), "the label 20, but --num_class is 20");
}

TEST(Sampling, TrainsOnFirstPointsAndPredictsFromMeans) {
  const PointCloud cloud{.positions = {1.1, 0, 0, 0.1, 0, 0, NAN, 0, 0, 1.2, 0, 0},
                         .colors = {255, 0, 0, 0, 255, 0, 9, 9, 9, 0, 0, 255}};
  const Sampling sampling{
      .voxel_size = 1, .features = {.color = true}, .center_colors = true, .augment = false};
  const Sample training =
      MergeForTraining(sampling.ForTraining(cloud, std::array{1, 2, 3, 4}, 0).value(), 3);
  EXPECT_THAT(training.cells, ElementsAre(std::array{0, 0, 0}, std::array{1, 0, 0}));
  EXPECT_THAT(training.features, ElementsAre(-0.5, 0.5, -0.5, 0.5, -0.5, -0.5));
  EXPECT_THAT(training.targets, ElementsAre(2, kIgnored));
  const Sample inference = MergeForInference(sampling.ForInference(cloud).value(), 3);
  EXPECT_THAT(inference.features, ElementsAre(-0.5, 0.5, -0.5, 0, -0.5, 0));
  EXPECT_THAT(inference.row_of_point, ElementsAre(1, 0, kNoRow, 1));
}

TEST(Scans, AreFoundAndSplitInSemanticKittisLayout) {
  for (const std::string file :
       {"00/velodyne/0.bin", "00/labels/0.label", "00/voxels/0.bin", "00/velodyne/0.pred.ply",
        "08/velodyne/0.bin", "08/labels/0.label", "11/velodyne/0.bin"}) {
    std::filesystem::create_directories(TestPath("sequences/" + file).parent_path());
    WriteFile("sequences/" + file, "");
  }
  const Splits splits = SplitScans(FindScans(TestPath(""), {}).value(), "", "1?");
  const auto named = [](const std::string& name, bool lacks_labels) {
    return ElementsAre(
        testing::FieldsAre("sequences/" + name, testing::_, lacks_labels, testing::_));
  };
  EXPECT_THAT(splits, ElementsAre(named("00/velodyne/0", false), named("08/velodyne/0", false),
                                  named("11/velodyne/0", true)));
}

}  // namespace
}  // namespace shardline::minkunet
