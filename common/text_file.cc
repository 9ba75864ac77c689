#include "common/text_file.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "common/input_limits.h"
#include "zlib.h"

namespace shardline {
namespace {

absl::StatusOr<std::string> Gunzip(std::string_view bytes) {
  constexpr int kGzipWindowBits = 16 + MAX_WBITS;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) return Failure("out of memory");
  absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string text;
  std::array<char, 1 << 16> block;
  const size_t size = bytes.size();
  while (true) {
    const auto offered = static_cast<uInt>(std::min(bytes.size(), block.size()));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END)
      return BadInput("its gzip data is cut short or damaged");
    bytes.remove_prefix(offered - stream.avail_in);
    text.append(block.data(), block.size() - stream.avail_out);
    RETURN_IF_ERROR(CheckInflation(size - bytes.size(), text.size(), "gunzip it first"));
    if (result != Z_STREAM_END) continue;
    if (bytes.empty()) return text;
    inflateReset(&stream);  // Gzip files may be joined end to end.
  }
}

void AppendUtf8(uint32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int more = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text.push_back(static_cast<char>((0xff80 >> more) | (code >> (6 * more))));
  for (int i = more - 1; i >= 0; --i) {
    text.push_back(static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f)));
  }
}

absl::StatusOr<std::string> FromUtf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return BadInput("its UTF-16 text is cut short");
  const auto unit = [&](size_t i) -> uint32_t {
    return static_cast<uint8_t>(bytes[i + !big_endian]) << 8 |
           static_cast<uint8_t>(bytes[i + big_endian]);
  };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if (code >> 10 == 0x36 && i + 2 < bytes.size()) {  // A surrogate pair.
      i += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(i) & 0x3ff));
    }
    AppendUtf8(code, text);
  }
  return text;
}

absl::StatusOr<std::string> Decode(std::string_view bytes) {
  std::string text;
  if (bytes.starts_with("\x1f\x8b")) {
    ASSIGN_OR_RETURN(text, Gunzip(bytes));
  } else {
    text = bytes;
  }
  // Without a byte-order mark, the zero half of a first ASCII character gives UTF-16 away.
  const bool big_endian = text.starts_with("\xfe\xff") || text.starts_with('\0');
  if (big_endian || text.starts_with("\xff\xfe") || (text.size() > 1 && text[1] == '\0')) {
    ASSIGN_OR_RETURN(text, FromUtf16(text, big_endian));
  }
  if (absl::StrContains(text, '\0')) return BadInput("it is not a text file");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (absl::StrContains(text, '\r')) absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return text;
}

bool IsPlain(std::string_view bytes) {
  // The first bytes of gzip and of the byte-order marks.
  return (bytes.empty() || !absl::StrContains("\x1f\xef\xfe\xff", bytes[0])) &&
         !absl::StrContains(bytes, '\0') && !absl::StrContains(bytes, '\r');
}

}  // namespace

absl::StatusOr<Text> ReadText(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return DecodeText({file.bytes(), std::make_shared<MappedFile>(file)}, path.string());
}

absl::StatusOr<Text> DecodeText(Text bytes, std::string_view name) {
  if (IsPlain(bytes.view)) return bytes;
  ASSIGN_OR_RETURN(std::string text,
                   WithContext(Decode(bytes.view), absl::StrCat("cannot read ", name)));
  const auto decoded = std::make_shared<std::string>(std::move(text));
  return Text{*decoded, decoded};
}

}  // namespace shardline
