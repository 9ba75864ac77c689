#include "models/psenet/demo.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "common/random.h"
#include "opencv2/imgproc.hpp"
#include "shardline/split.h"

namespace shardline::psenet {
namespace {

constexpr int kTrainingImages = 64;
constexpr int kTestImages = 16;
constexpr int kLines = 3;

int Below(Random& random, int bound) { return static_cast<int>(random.Below(bound)); }

cv::Scalar Colour(Random& random, int darkest) {
  cv::Scalar colour;
  for (int c = 0; c < 3; ++c) colour[c] = darkest + Below(random, 100);
  return colour;
}

TextBox WriteWord(cv::Mat& image, int line, Random& random) {
  constexpr int kLineHeight = kDemoSide / kLines;
  constexpr int kMargin = 3;
  std::string word(2 + Below(random, 3), ' ');
  for (char& letter : word) letter = static_cast<char>('A' + Below(random, 26));
  const double scale = 0.8 + 0.1 * Below(random, 3);
  const cv::Size size = cv::getTextSize(word, cv::FONT_HERSHEY_SIMPLEX, scale, 2, nullptr) +
                        cv::Size(2 * kMargin, 2 * kMargin);
  const int left = Below(random, kDemoSide - size.width);
  const int top = line * kLineHeight + Below(random, kLineHeight - size.height - 2 * kMargin);
  cv::putText(image, word, {left + kMargin, top + size.height - kMargin}, cv::FONT_HERSHEY_SIMPLEX,
              scale, Colour(random, 0), 2, cv::LINE_AA);
  const double x0 = left, y0 = top, x1 = left + size.width, y1 = top + size.height;
  return {{{{x0, y0}, {x1, y0}, {x1, y1}, {x0, y1}}}};
}

Scene Generate(int number) {
  Random random(Key(Fingerprint("scene"), number));
  Scene scene{.name = absl::StrCat("demo_", number),
              .generated = cv::Mat(kDemoSide, kDemoSide, CV_8UC3, Colour(random, 155)),
              .truth = std::vector<TextBox>()};
  for (int shape = 0; shape < 4; ++shape) {
    const cv::Point centre{Below(random, kDemoSide), Below(random, kDemoSide)};
    const int radius = 8 + Below(random, 24);
    cv::circle(scene.generated, centre, radius, Colour(random, 130), cv::FILLED);
  }
  for (int line = 0; line < kLines; ++line) {
    if (Below(random, 3) > 0) scene.truth->push_back(WriteWord(scene.generated, line, random));
  }
  return scene;
}

}  // namespace

SceneSplits GenerateScenes() {
  SceneSplits splits;
  for (int i = 0; i < kTrainingImages + kTestImages; ++i) {
    splits[static_cast<int>(i < kTrainingImages ? Split::kTrain : Split::kTest)].push_back(
        Generate(i + 1));
  }
  return splits;
}

}  // namespace shardline::psenet
