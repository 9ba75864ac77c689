#include "checkpoint/foreign_weights.h"

#include <array>
#include <string_view>

#include "common/file.h"
#include "common/status.h"

namespace shardline {
namespace {

struct Format {
  std::string_view extension;
  // Python that sets `w` to the NumPy arrays of the file sys.argv[1].
  std::string_view reader;
};

constexpr std::string_view kTorch =
    "import torch; w = {k: v.detach().contiguous().numpy() for k, v in torch.load(sys.argv[1], "
    "'cpu').items()}";

constexpr auto kFormats = std::to_array<Format>({
    {".pth", kTorch},
    {".pt", kTorch},
    {".pdparams", "import paddle; w = {k: v.numpy() for k, v in paddle.load(sys.argv[1]).items()}"},
    {".ckpt",
     "import mindspore; w = {k: v.asnumpy() for k, v in "
     "mindspore.load_checkpoint(sys.argv[1]).items()}"},
});

}  // namespace

absl::Status RefuseForeignWeights(const std::filesystem::path& path) {
  if (IsFolder(path)) return absl::OkStatus();
  // Paddle's programs name their weights without the extension.
  const std::filesystem::path paddle = path.string() + ".pdparams";
  const std::filesystem::path& file = !IsFile(path) && IsFile(paddle) ? paddle : path;
  for (const Format& format : kFormats) {
    if (file.extension() != format.extension) continue;
    return BadInput(file.string(),
                    " is in another framework's format; convert it for --pre_trained with: ",
                    "python -c \"import sys, safetensors.numpy; ", format.reader,
                    "; safetensors.numpy.save_file(w, sys.argv[2])\" FILE", format.extension,
                    " weights.safetensors");
  }
  return absl::OkStatus();
}

}  // namespace shardline
