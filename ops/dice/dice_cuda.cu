#include <limits>

#include "ops/cuda/algorithms.h"
#include "ops/dice/dice_cuda.h"

namespace shardline::cuda {

// Text sorts below all background, so the hardest background is at the end.
template <typename T>
void SelectHardExamples(const Stream& stream, int64_t images, int64_t pixels, const T* logits,
                        const T* text, const T* mask, bool* selected) {
  if (pixels == 0) return;
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  const Array<T> ranks = Tabulate<T>(stream, images * pixels, [=] __device__(int64_t i) {
    return IsSet(text[i]) ? kLowest : Hardness(logits[i]);
  });
  T* const sorted = ranks.data();
  for (int64_t image = 0; image < images; ++image) Sort(stream, sorted + image * pixels, pixels);

  const Array<PixelCounts> counts = stream.Allocate<PixelCounts>(images);
  SumRows(stream, counts.data(), images, pixels, PixelCounts(),
          [=] __device__(int64_t image, int64_t i) {
            return PixelCounts::Of(text[image * pixels + i], mask[image * pixels + i]);
          });
  Generate(stream, selected, images, pixels,
           [=, of_image = counts.data()] __device__(int64_t image, int64_t pixel) {
             const int64_t hard = of_image[image].Hard();
             const T threshold = hard == 0 ? kLowest : sorted[(image + 1) * pixels - hard];
             const int64_t i = image * pixels + pixel;
             return IsSelected(logits[i], text[i], mask[i], threshold);
           });
}

template <typename T>
void DiceBatch<T>::Sum(const Stream& stream, DiceSums* sums) const {
  const DiceBatch batch = *this;
  SumRows(stream, sums, images * maps, pixels, DiceSums(), [=] __device__(int64_t map, int64_t i) {
    if (!batch.selected[map / batch.maps * batch.pixels + i]) return DiceSums{0, 0};
    const int64_t at = map * batch.pixels + i;
    return DiceSums::Of(batch.logits[at], batch.targets[at]);
  });
}

template <typename T>
void DiceBatch<T>::Backward(const Stream& stream, const DiceSums* sums, const T* scales,
                            T* logit_gradient) const {
  const DiceBatch batch = *this;
  const Array<DiceSlope<T>> slopes = Tabulate<DiceSlope<T>>(
      stream, images * maps,
      [=] __device__(int64_t map) { return DiceSlope<T>::Of(sums[map], scales[map]); });
  Generate(stream, logit_gradient, images * maps, pixels,
           [=, slope = slopes.data()] __device__(int64_t map, int64_t i) {
             const int64_t at = map * batch.pixels + i;
             return slope[map].At(batch.logits[at], batch.targets[at],
                                  batch.selected[map / batch.maps * batch.pixels + i]);
           });
}

template void SelectHardExamples(const Stream&, int64_t, int64_t, const float*, const float*,
                                 const float*, bool*);
template void SelectHardExamples(const Stream&, int64_t, int64_t, const double*, const double*,
                                 const double*, bool*);
template struct DiceBatch<float>;
template struct DiceBatch<double>;

}  // namespace shardline::cuda
