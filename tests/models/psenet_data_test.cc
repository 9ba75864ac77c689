#include <algorithm>
#include <string>
#include <vector>

#include "models/psenet/decoder.h"
#include "models/psenet/polygon.h"
#include "models/psenet/sample.h"
#include "opencv2/imgproc.hpp"
#include "tests/matchers.h"

namespace shardline::psenet {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

TextBox Upright(double left, double top, double right, double bottom, bool ignored = false) {
  return {{{{left, top}, {right, top}, {right, bottom}, {left, bottom}}}, ignored};
}

cv::Mat1f Plane(std::vector<float>& values, int index, int side) {
  return {side, side, &values[size_t{1} * index * side * side]};
}

TEST(Shrink, MovesEdgesByTheFormulaUpToTwentyPixels) {
  EXPECT_THAT(Shrink(Upright(0, 0, 100, 20).corners, 0.4),
              UnorderedElementsAreArray(Upright(7, 7, 93, 13).corners));
  EXPECT_THAT(Shrink(Upright(0, 0, 400, 400).corners, 0.4),
              UnorderedElementsAreArray(Upright(20, 20, 380, 380).corners));
}

TEST(Shrink, KeepsWhatWouldVanish) {
  for (const TextBox& box : {Upright(0, 0, 100, 2), Upright(5, 5, 5, 5), Upright(0, 3, 9, 3)}) {
    EXPECT_THAT(Shrink(box.corners, 0.4), UnorderedElementsAreArray(box.corners));
  }
}

TEST(Polygon, OneThatCrossesItselfHasTheAreaOfItsParts) {
  const std::vector<Point> bow = {{0, 0}, {4, 4}, {4, 0}, {0, 4}};
  EXPECT_EQ(Area(bow), 8);
  EXPECT_EQ(OverlapArea(bow, Upright(0, 0, 2, 4).corners), 4);
}

TEST(Sampling, AWholeImageHasItsTextKernelsMaskAndColours) {
  const cv::Mat image(128, 256, CV_8UC3, {255, 0, 51});
  const std::vector boxes = {Upright(20, 20, 221, 61), Upright(20, 80, 60, 100, /*ignored=*/true)};
  Samples samples;
  Sampling{.side = 128, .augment = false}.Append(image, boxes, 1, samples);

  // At half the size, outlines included.
  EXPECT_EQ(cv::sum(Plane(samples.targets, 0, 128))[0], 101 * 21 + 21 * 11);
  EXPECT_EQ(cv::sum(Plane(samples.targets, 1, 128))[0], 97 * 17 + 19 * 9);
  EXPECT_EQ(cv::sum(Plane(samples.targets, 6, 128))[0], 87 * 7 + 15 * 5);
  EXPECT_EQ(cv::sum(Plane(samples.mask, 0, 128))[0], 128 * 128 - 21 * 11);
  EXPECT_FLOAT_EQ(samples.pixels[0], (1 - 0.485f) / 0.229f);
  EXPECT_FLOAT_EQ(samples.pixels[2], (0.2f - 0.406f) / 0.225f);
  EXPECT_FLOAT_EQ(samples.pixels.back(), -0.406f / 0.225f);
  EXPECT_EQ(samples.pixels, WholeImageInput(image, 128));
}

TEST(Sampling, AugmentationMovesTheImageAndItsMapsTogether) {
  constexpr int kSide = 64;
  cv::Mat image(100, 180, CV_8UC3, cv::Scalar::all(0));
  image(cv::Rect(70, 30, 61, 21)) = cv::Scalar::all(200);
  const std::vector boxes = {Upright(70, 30, 130, 50)};
  int with_text = 0, with_fractions = 0, with_corners = 0;
  for (uint64_t key = 0; key < 100; ++key) {
    Samples samples, again;
    for (Samples* each : {&samples, &again})
      Sampling{.side = kSide}.Append(image, boxes, key, *each);
    ASSERT_EQ(samples.pixels, again.pixels);

    cv::Mat red, near_text, near_bright;
    cv::extractChannel(cv::Mat(kSide, kSide, CV_32FC3, samples.pixels.data()), red, 0);
    const cv::Mat1f text = Plane(samples.targets, 0, kSide);
    const cv::Mat1f kernel = Plane(samples.targets, 6, kSide);
    const cv::Mat bright = red > -0.5;
    cv::dilate(text > 0, near_text, {}, {-1, -1}, 3);
    cv::dilate(bright, near_bright, {}, {-1, -1}, 3);
    const cv::Rect inner(3, 3, kSide - 6, kSide - 6);
    EXPECT_EQ(cv::countNonZero(cv::Mat((bright & ~near_text) | ((text > 0) & ~near_bright))(inner)),
              0)
        << key;
    EXPECT_EQ(cv::countNonZero((text > 0) & (text < 1)), 0);
    EXPECT_EQ(cv::countNonZero(kernel > text), 0);
    with_text += cv::countNonZero(text) > 0;
    with_fractions += cv::countNonZero((kernel > 0) & (kernel < 1)) > 0;
    with_corners += std::ranges::count(samples.mask, 0) > 0;
  }
  EXPECT_GT(with_text, 60);
  EXPECT_LT(with_text, 100);
  EXPECT_GT(with_fractions, 20);
  EXPECT_GT(with_corners, 10);
}

TEST(Sampling, TakesImagesOfAnyShape) {
  for (const cv::Size size : {cv::Size(1, 1), cv::Size(5000, 2), cv::Size(3, 900)}) {
    Samples samples;
    Sampling{.side = 32}.Append(cv::Mat::ones(size, CV_8UC3),
                                std::vector{Upright(-50, -50, 9e4, 9)}, 3, samples);
    EXPECT_EQ(samples.targets.size(), 7 * 32 * 32);
  }
}

// A digit is the last of the maps that has the pixel. The result has the labels.
std::vector<std::string> Expand(std::vector<std::string> rows) {
  std::vector<cv::Mat1b> maps;
  for (char level = '0'; level <= '2'; ++level) {
    cv::Mat1b& map =
        maps.emplace_back(static_cast<int>(rows.size()), static_cast<int>(rows[0].size()));
    map.forEach([&](uint8_t& value, const int* at) { value = rows[at[0]][at[1]] >= level; });
  }
  ExpandKernels(maps).forEach(
      [&](int label, const int* at) { rows[at[0]][at[1]] = ".abc"[label]; });
  return rows;
}

TEST(ExpandKernels, TheFirstToArriveWinsAndSmallerMapsComeFirst) {
  EXPECT_THAT(Expand({"222220000022222"}), ElementsAre("aaaaaaaabbbbbbb"));
  EXPECT_THAT(Expand({"222221111022222"}), ElementsAre("aaaaaaaaabbbbbb"));
}

TEST(ExpandKernels, DropsTinyKernelsAndDoesNotGrowDiagonally) {
  EXPECT_THAT(Expand({"22222..22220", ".....0......"}),
              ElementsAre("aaaaa.......", "............"));
}

TEST(ExpandKernels, APixelThatHasGrownOneWayCanStillGrowAnother) {
  EXPECT_THAT(Expand({"222221", "....0."}), ElementsAre("aaaaaa", "....a."));
}

TEST(Decoding, KeepsLargeAndSureRegionsAsBoxesInTheImagesPixels) {
  constexpr int kSide = 192;
  std::vector<float> logits(size_t{2} * kSide * kSide, -5);
  const auto mark = [&](const cv::Rect& region, float text, float kernel) {
    Plane(logits, 0, kSide)(region) = text;
    Plane(logits, 1, kSide)(region & (region + cv::Point(1, 0))) = kernel;
  };
  mark({10, 10, 41, 11}, 3, 3);
  mark({10, 30, 41, 11}, 2.5, 3);  // A probability of 0.924.
  mark({10, 50, 41, 11}, 3, 0.9);
  mark({10, 70, 4, 2}, 3, 3);
  const std::vector<cv::Point> diamond = {{100, 100}, {140, 140}, {130, 150}, {90, 110}};
  for (int map : {0, 1}) cv::fillPoly(Plane(logits, map, kSide), diamond, 3);

  const auto boxes = Decoding{.side = kSide, .min_area = 900}.Boxes(logits, 480);
  ASSERT_EQ(boxes.size(), 2);
  EXPECT_EQ(boxes[0].corners, Upright(25, 25, 125, 50).corners);
  EXPECT_THAT(boxes[1].corners,
              UnorderedElementsAreArray<Point>({{250, 250}, {350, 350}, {325, 375}, {225, 275}}));
}

}  // namespace
}  // namespace shardline::psenet
