#include "ops/sparse/site_family.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace shardline {
namespace {

// The most that a stride, or the span of a kernel, may be in the input's units.
constexpr int64_t kMaxReach = 1 << 28;
constexpr int32_t kMaxKernelSize = 31;
constexpr Triple kOnes = {1, 1, 1};

absl::Status Validate(const Window& window, Triple unit) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t most = kMaxReach / unit[axis];
    if (window.size[axis] >= 1 && window.size[axis] <= kMaxKernelSize && window.stride[axis] >= 1 &&
        window.stride[axis] <= most && window.dilation[axis] >= 1 &&
        window.dilation[axis] <= most / window.size[axis]) {
      continue;
    }
    return BadInput("expected a kernel size from 1 to ", kMaxKernelSize,
                    " and a positive stride and dilation that reach at most 2^28 cells, got ",
                    ToText(window.size), ", ", ToText(window.stride), " and ",
                    ToText(window.dilation));
  }
  return absl::OkStatus();
}

Offsets CentredOffsets(const Window& window, Triple unit) {
  Offsets offsets{.size = window.size};
  for (int axis = 0; axis < 3; ++axis) {
    const int32_t size = window.size[axis];
    offsets.step[axis] = window.dilation[axis] * unit[axis];
    offsets.first[axis] = size % 2 == 0 ? 0 : -(size / 2) * offsets.step[axis];
  }
  return offsets;
}

absl::StatusOr<Triple> RegularShape(Triple shape, const Window& window, Triple padding) {
  Triple result;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t room = shape[axis] + 2 * int64_t{padding[axis]} -
                         int64_t{window.dilation[axis]} * (window.size[axis] - 1) - 1;
    if (padding[axis] < 0 || padding[axis] > kMaxReach || room < 0) {
      return BadInput("a kernel of ", ToText(window.size), " does not fit a grid of ",
                      ToText(shape), " with a padding of ", ToText(padding));
    }
    result[axis] = static_cast<int32_t>(room / window.stride[axis] + 1);
  }
  return result;
}

absl::StatusOr<Triple> TransposedShape(Triple shape, const Window& window, Triple padding,
                                       Triple output_padding) {
  Triple result;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t reach = (shape[axis] - int64_t{1}) * window.stride[axis] +
                          int64_t{window.dilation[axis]} * (window.size[axis] - 1) + 1;
    const int64_t side = reach + output_padding[axis] - 2 * int64_t{padding[axis]};
    if (padding[axis] < 0 || padding[axis] > kMaxReach || side < 1 ||
        std::max(reach, side) > kMaxCoordinate) {
      return BadInput("a transposed kernel of ", ToText(window.size), " with a padding of ",
                      ToText(padding), " and an output padding of ", ToText(output_padding),
                      " does not make a grid of 1 to 2^30 cells a side from one of ",
                      ToText(shape));
    }
    result[axis] = static_cast<int32_t>(side);
  }
  return result;
}

Offsets PaddedOffsets(const Window& window, Triple padding) {
  return {window.size, window.dilation, {-padding[0], -padding[1], -padding[2]}};
}

}  // namespace

absl::StatusOr<std::shared_ptr<SiteFamily>> SiteFamily::Create(Triple stride,
                                                               std::optional<Triple> shape,
                                                               MakeRoot make_root) {
  RETURN_IF_ERROR(Validate({.stride = stride}, kOnes));
  if (shape && stride != kOnes) return BadInput("a tensor with a grid shape must have stride 1");
  ASSIGN_OR_RETURN(auto root, make_root({stride, shape.has_value(), shape.value_or(Triple())}));
  std::shared_ptr<SiteFamily> family(new SiteFamily);
  family->Add(std::move(root.set), stride).shape = shape;
  family->row_of_given_ = std::move(root.row_of_given);
  family->first_given_ = std::move(root.first_given);
  return family;
}

absl::StatusOr<std::shared_ptr<SiteFamily>> SiteFamily::Branch(
    std::shared_ptr<const SiteFamily> parent, const Sites& like, MakeRoot make_root) {
  ASSIGN_OR_RETURN(std::shared_ptr<SiteFamily> family, Create(like.stride, like.shape, make_root));
  family->parent_ = std::move(parent);
  family->members_.front().generated_from = &static_cast<const Member&>(like);
  return family;
}

SiteFamily::Member& SiteFamily::Add(std::unique_ptr<const SiteSet> set, Triple stride) {
  Member& member = members_.emplace_back();
  member.set = std::move(set);
  member.stride = stride;
  return member;
}

const SiteFamily::Link* SiteFamily::FindLink(const Key& key) const {
  if (const auto found = links_.find(key); found != links_.end()) return &found->second;
  return parent_ == nullptr ? nullptr : parent_->FindLink(key);
}

SiteFamily::Result SiteFamily::Cached(const Key& key,
                                      absl::FunctionRef<absl::StatusOr<Link>()> make) {
  if (const Link* found = FindLink(key)) return found;
  ASSIGN_OR_RETURN(Link link, make());
  return &links_.emplace(key, std::move(link)).first->second;
}

const SiteFamily::Member* SiteFamily::FindRounding(const Member* origin, Triple stride) const {
  for (const Member& member : members_) {
    if (member.origin == origin && member.stride == stride) return &member;
  }
  return parent_ == nullptr ? nullptr : parent_->FindRounding(origin, stride);
}

const SiteFamily::Member* SiteFamily::FindFiner(const Member& input, Triple stride) const {
  for (const Member* from = &input; from != nullptr; from = from->origin->generated_from) {
    if (const Member* found = FindRounding(from->origin, stride)) return found;
  }
  return nullptr;
}

absl::StatusOr<const SiteFamily::Member*> SiteFamily::Coarsen(const Member& input, Triple stride) {
  if (const Member* found = FindRounding(input.origin, stride)) return found;
  ASSIGN_OR_RETURN(auto set, input.set->Derive({.kind = SiteRule::Kind::kRound, .stride = stride}));
  Member& coarse = Add(std::move(set), stride);
  coarse.origin = input.origin;
  return &coarse;
}

SiteFamily::Result SiteFamily::Convolution(const Sites& input, const Window& window) {
  return Downsample(Kind::kConvolution, input, window);
}

SiteFamily::Result SiteFamily::Pooling(const Sites& input, const Window& window) {
  return Downsample(window.size == window.stride ? Kind::kTiling : Kind::kConvolution, input,
                    window);
}

SiteFamily::Result SiteFamily::Downsample(Kind kind, const Sites& input, const Window& window) {
  return Cached({kind, &input, window, {}}, [&]() -> absl::StatusOr<Link> {
    RETURN_IF_ERROR(Validate(window, input.stride));
    Triple stride = input.stride;
    for (int axis = 0; axis < 3; ++axis) stride[axis] *= window.stride[axis];
    ASSIGN_OR_RETURN(const Member* output, Coarsen(static_cast<const Member&>(input), stride));
    const Offsets offsets = kind == Kind::kTiling ? Offsets{window.size, input.stride}
                                                  : CentredOffsets(window, input.stride);
    return Link{output, input.set->MapTo(*output->set, kOnes, offsets)};
  });
}

SiteFamily::Result SiteFamily::Transposed(const Sites& input, const Window& window,
                                          bool generative) {
  const Kind kind = generative ? Kind::kGenerative : Kind::kTransposed;
  return Cached({kind, &input, window, {}}, [&]() -> absl::StatusOr<Link> {
    Triple stride = input.stride;
    for (int axis = 0; axis < 3; ++axis) {
      if (window.stride[axis] < 1 || stride[axis] % window.stride[axis] != 0) {
        return BadInput("a tensor of stride ", ToText(input.stride), " cannot be refined by ",
                        ToText(window.stride));
      }
      stride[axis] /= window.stride[axis];
    }
    RETURN_IF_ERROR(Validate(window, stride));
    const auto& coarse = static_cast<const Member&>(input);
    const Member* fine = generative ? nullptr : FindFiner(coarse, stride);
    if (fine != nullptr && fine->origin == coarse.origin) {
      // A U-Net's decoder finds here the map that its encoder made.
      ASSIGN_OR_RETURN(const Link* down, Convolution(*fine, window));
      return Link{fine, down->map.Transposed()};
    }
    const Offsets offsets = CentredOffsets(window, stride);
    if (fine == nullptr) {
      ASSIGN_OR_RETURN(auto set, input.set->Derive({SiteRule::Kind::kSpread, offsets}));
      Member& generated = Add(std::move(set), stride);
      generated.generated_from = &coarse;
      fine = &generated;
    }
    return Link{fine, fine->set->MapTo(*input.set, kOnes, offsets).Transposed()};
  });
}

SiteFamily::Result SiteFamily::Regular(const Sites& input, const Window& window, Triple padding) {
  const Key key = {Kind::kRegular, &input, window, {padding}};
  return Cached(key, [&]() -> absl::StatusOr<Link> {
    if (!input.shape) return BadInput("a regular convolution needs a tensor with a grid shape");
    RETURN_IF_ERROR(Validate(window, kOnes));
    ASSIGN_OR_RETURN(const Triple shape, RegularShape(*input.shape, window, padding));
    const Offsets offsets = PaddedOffsets(window, padding);
    ASSIGN_OR_RETURN(auto set,
                     input.set->Derive({SiteRule::Kind::kReader, offsets, window.stride, shape}));
    Member& output = Add(std::move(set), kOnes);
    output.shape = shape;
    output.regular = key;
    return Link{&output, input.set->MapTo(*output.set, window.stride, offsets)};
  });
}

SiteFamily::Result SiteFamily::RegularTransposed(const Sites& input, const Window& window,
                                                 Triple padding, Triple output_padding) {
  const Key key = {Kind::kRegularTransposed, &input, window, {padding, output_padding}};
  return Cached(key, [&]() -> absl::StatusOr<Link> {
    if (!input.shape) return BadInput("a regular convolution needs a tensor with a grid shape");
    RETURN_IF_ERROR(Validate(window, kOnes));
    ASSIGN_OR_RETURN(const Triple shape,
                     TransposedShape(*input.shape, window, padding, output_padding));
    const Offsets offsets = PaddedOffsets(window, padding);
    ASSIGN_OR_RETURN(auto set,
                     input.set->Derive({SiteRule::Kind::kWriter, offsets, window.stride, shape}));
    Member& output = Add(std::move(set), kOnes);
    output.shape = shape;
    return Link{&output, output.set->MapTo(*input.set, window.stride, offsets).Transposed()};
  });
}

SiteFamily::Result SiteFamily::Inverse(const Sites& input, Triple size) {
  return Cached({Kind::kInverse, &input, {size}, {}}, [&]() -> absl::StatusOr<Link> {
    const std::optional<Key>& regular = static_cast<const Member&>(input).regular;
    if (!regular) return BadInput("an inverse convolution needs the sites that a regular one made");
    const auto& [kind, source, window, padding] = *regular;
    if (window.size != size) {
      return BadInput("expected the kernel size of the regular convolution, ", ToText(window.size),
                      ", got ", ToText(size));
    }
    return Link{source, FindLink(*regular)->map.Transposed()};
  });
}

}  // namespace shardline
