#include <memory>

#include "ops/dice/dice_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {
namespace {

using CudaDice = DeviceTest;

// Of the images, one has no text, one has little, one has too little background, and one has none.
constexpr std::array<double, 4> kTextShares = {0, 0.05, 0.6, 1};
constexpr int64_t kImages = kTextShares.size();
constexpr int64_t kMaps = 3;

template <typename T>
std::span<T> Part(T* values, int64_t index, int64_t pixels) {
  return {values + index * pixels, static_cast<size_t>(pixels)};
}

template <typename T>
void CheckMining(int64_t pixels) {
  Random random(pixels);
  std::vector<T> logits(kImages * pixels), text(logits), mask(logits);
  for (int64_t i = 0; i < kImages * pixels; ++i) {
    logits[i] = random.Below(200) == 0 ? NAN : std::round(random.Signed() * 300);
    text[i] = (random.Signed() + 1) / 2 < kTextShares[i / pixels];
    mask[i] = random.Below(8) > 0;
  }
  const auto expected = std::make_unique<bool[]>(logits.size());
  for (int64_t i = 0; i < kImages; ++i) {
    shardline::SelectHardExamples<T>(Part(logits.data(), i, pixels), Part(text.data(), i, pixels),
                                     Part(mask.data(), i, pixels), Part(expected.get(), i, pixels));
  }
  const Array<uint8_t> selected = stream().Allocate<uint8_t>(kImages * pixels);
  SelectHardExamples(stream(), kImages, pixels, Up(logits).data(), Up(text).data(), Up(mask).data(),
                     reinterpret_cast<bool*>(selected.data()));
  EXPECT_TRUE(Equal(selected, std::span(expected.get(), logits.size()))) << pixels;
}

template <typename T>
void CheckDice(int64_t pixels) {
  Random random(pixels);
  const int64_t maps = kImages * kMaps;
  std::vector<T> logits = Noise<T>(maps * pixels, random), targets(logits), gradient(logits);
  for (T& target : targets) target = random.Below(2);
  const std::vector<T> scales = Noise<T>(maps, random);
  const auto selected = std::make_unique<bool[]>(kImages * pixels);
  for (int64_t i = pixels; i < kImages * pixels; ++i) selected[i] = random.Below(2) == 0;

  const Array<T> own_logits = Up(logits), own_targets = Up(targets);
  const Array<bool> own_selected = Up(Part(selected.get(), 0, kImages * pixels));
  const DiceBatch<T> batch{
      kImages, kMaps, pixels, own_logits.data(), own_targets.data(), own_selected.data()};
  const Array<DiceSums> own_sums = stream().Allocate<DiceSums>(maps);
  const Array<T> own_gradient = stream().Allocate<T>(maps * pixels);
  batch.Sum(stream(), own_sums.data());
  batch.Backward(stream(), own_sums.data(), Up(scales).data(), own_gradient.data());

  const std::vector<DiceSums> actual = Down(own_sums);
  for (int64_t i = 0; i < maps; ++i) {
    const std::span<const T> x = Part(logits.data(), i, pixels),
                             g = Part(targets.data(), i, pixels);
    const std::span<const bool> chosen = Part(selected.get(), i / kMaps, pixels);
    const DiceSums sums = SumDice(x, g, chosen);
    EXPECT_NEAR(actual[i].Coefficient(), sums.Coefficient(), 1e-6);
    DiceBackward(x, g, chosen, sums, scales[i], Part(gradient.data(), i, pixels));
  }
  EXPECT_TRUE(Close(own_gradient, gradient)) << pixels;
}

TEST_F(CudaDice, MinesThePixelsOfTheCpu) {
  for (int64_t pixels : {0, 1, 50, 2500}) {
    CheckMining<float>(pixels);
    CheckMining<double>(pixels);
  }
}

TEST_F(CudaDice, GivesTheCoefficientsAndGradientsOfTheCpu) {
  for (int64_t pixels : {0, 1, 50, 2500}) {
    CheckDice<float>(pixels);
    CheckDice<double>(pixels);
  }
}

}  // namespace
}  // namespace shardline::cuda
