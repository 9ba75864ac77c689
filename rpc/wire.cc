#include "rpc/wire.h"

#include <cstdint>

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "rpc/wire.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using HalfTag = hn::Rebind<uint16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;

// Each type has a Tag for its bits, and the least magnitude that it cannot hold.
struct Float32 {
  using Tag = WordTag;
  static constexpr float kTooLarge = __builtin_inff();
  static HWY_INLINE auto Narrow(Floats values) { return hn::BitCast(Tag(), values); }
  static HWY_INLINE Floats Widen(hn::Vec<Tag> bits) { return hn::BitCast(FloatTag(), bits); }
};

// In integers, because the CPUs that have an instruction for it flush small values to zero.
struct Bfloat16 {
  using Tag = HalfTag;
  static constexpr float kTooLarge = 0x1.ffp127f;
  static HWY_INLINE auto Narrow(Floats values) {
    const auto bits = hn::BitCast(WordTag(), values);
    const auto odd = hn::ShiftRight<16>(bits) & hn::Set(WordTag(), 1);
    return hn::TruncateTo(Tag(), hn::ShiftRight<16>(bits + odd + hn::Set(WordTag(), 0x7fff)));
  }
  static HWY_INLINE Floats Widen(hn::Vec<Tag> bits) {
    return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), bits)));
  }
};

struct Float16 {
  using Tag = HalfTag;
  using Halves = hn::Rebind<hwy::float16_t, FloatTag>;
  static constexpr float kTooLarge = 65520;
  static HWY_INLINE auto Narrow(Floats values) {
    return hn::BitCast(Tag(), hn::DemoteTo(Halves(), values));
  }
  static HWY_INLINE Floats Widen(hn::Vec<Tag> bits) {
    return hn::PromoteTo(FloatTag(), hn::BitCast(Halves(), bits));
  }
};

// Calls `convert(i, n)` for the `n` values from `i`, a vector at a time. It returns them as floats.
template <typename Type, typename Convert>
HWY_INLINE bool ConvertAll(size_t count, Convert convert) {
  const FloatTag d;
  const size_t lanes = hn::Lanes(d);
  const Floats limit = hn::Set(d, Type::kTooLarge);
  auto fits = hn::FirstN(d, lanes);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) fits = hn::And(fits, hn::Abs(convert(i, lanes)) < limit);
  if (i < count) fits = hn::And(fits, hn::Abs(convert(i, count - i)) < limit);
  return hn::AllTrue(d, fits);
}

template <typename Type>
bool Encode(const float* values, size_t count, char* bytes) {
  const hn::Repartition<uint8_t, typename Type::Tag> d8;
  constexpr size_t kWidth = sizeof(hn::TFromD<typename Type::Tag>);
  return ConvertAll<Type>(count, [&](size_t i, size_t n) HWY_ATTR {
    const Floats floats = hn::LoadN(FloatTag(), values + i, n);
    const auto narrow = hn::BitCast(d8, Type::Narrow(floats));
    auto* to = reinterpret_cast<uint8_t*>(bytes) + i * kWidth;
    // Masked stores are slow on some CPUs, even with every lane on.
    n == hn::Lanes(FloatTag()) ? hn::StoreU(narrow, d8, to)
                               : hn::StoreN(narrow, d8, to, n * kWidth);
    return floats;
  });
}

template <typename Type>
bool Decode(const char* bytes, size_t count, float* values) {
  const FloatTag d;
  const hn::Repartition<uint8_t, typename Type::Tag> d8;
  constexpr size_t kWidth = sizeof(hn::TFromD<typename Type::Tag>);
  return ConvertAll<Type>(count, [&](size_t i, size_t n) HWY_ATTR {
    const auto* from = reinterpret_cast<const uint8_t*>(bytes) + i * kWidth;
    const Floats floats =
        Type::Widen(hn::BitCast(typename Type::Tag(), hn::LoadN(d8, from, n * kWidth)));
    n == hn::Lanes(d) ? hn::StoreU(floats, d, values + i) : hn::StoreN(floats, d, values + i, n);
    return floats;
  });
}

const WireCodec* Codec(Wire wire) {
  static constexpr std::array<WireCodec, kWireNames.size()> kCodecs = {
      {{4, Encode<Float32>, Decode<Float32>},
       {2, Encode<Bfloat16>, Decode<Bfloat16>},
       {2, Encode<Float16>, Decode<Float16>}}};
  return &kCodecs[static_cast<int>(wire)];
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(Codec);

const WireCodec& WireCodec::Of(Wire wire) { return *HWY_DYNAMIC_DISPATCH(Codec)(wire); }

}  // namespace shardline
#endif
