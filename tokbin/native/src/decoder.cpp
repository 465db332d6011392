#include "decoder.h"

#include <algorithm>

namespace tokbin {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct Character {
  size_t size;
  bool is_whole;
};

// The longest start of a character at `text`, or else one byte. Rust and Python give one U+FFFD for each such.
Character character_at(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const size_t whole = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates, and what lies beyond U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  size_t size = 1;
  for (; size < std::min(whole, text.size()); ++size, low = 0x80, high = 0xBF) {
    const auto tail = static_cast<uint8_t>(text[size]);
    if (tail < low || tail > high) break;
  }
  return {size, size == whole};
}

void append_mended(std::string_view rest, Text& out) {
  for (size_t at = 0; at < rest.size();) {
    const auto [size, is_whole] = character_at(rest.substr(at));
    if (is_whole) {
      at += size;
      continue;
    }
    out.append(rest.substr(0, at));
    out.append(kReplacement);
    rest.remove_prefix(std::exchange(at, 0) + size);
  }
  out.append(rest);
}

}  // namespace

void Text::append(std::string_view bytes) {
  std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<char*>(room_for(bytes.size())));
  size_ += bytes.size();
}

void Text::grow(size_t more) {
  const size_t capacity = std::max(2 * capacity_, size_ + more + 1);
  auto* grown = static_cast<uint8_t*>(std::realloc(data(), capacity));
  if (!grown) throw std::bad_alloc();
  release();
  data_.reset(grown);
  capacity_ = capacity;
}

Decoder::Decoder(const std::vector<Token>& tokens, size_t spaces_stripped, const InstructionSet& instructions)
    : bounds_{0}, spaces_stripped_(spaces_stripped), instructions_(instructions) {
  for (const auto& [text, first_text, flags] : tokens) {
    Short entry{{}, kNotShort};
    if (flags == kKnown && text.size() <= sizeof entry.bytes) {
      std::copy(text.begin(), text.end(), entry.bytes);
      entry.size = static_cast<uint8_t>(text.size());
    }
    shorts_.push_back(entry);
    flags_.push_back(flags);
    bounds_.push_back(texts_.append(text).size());
    bounds_.push_back(texts_.append(first_text).size());
  }
}

template <class Id>
bool Decoder::decode(const Id* ids, const Id* end, bool skips_special, Text& out) const {
  constexpr ptrdiff_t kAtOnce = 256;
  const Short* const shorts = shorts_.data();
  const size_t count = shorts_.size(), start = out.size();
  size_t in_byte_run = 0;
  bool is_first = true;
  out.room_for(0);
  while (ids != end) {
    const auto id = static_cast<size_t>(load<Id>(ids++));  // a negative one becomes huge
    if (id >= count || !(flags_[id] & kKnown)) return false;
    if (skips_special && flags_[id] & kSpecial) continue;
    const std::string_view text = text_of(id, std::exchange(is_first, false));
    if (flags_[id] & kByte) {
      out.append(text);
      in_byte_run += text.size();
      continue;
    }
    if (in_byte_run) end_byte_run(out, std::exchange(in_byte_run, 0));
    out.append(text);

    const ptrdiff_t most = std::min(end - ids, kAtOnce);
    uint8_t* next = out.room_for(static_cast<size_t>(most) * sizeof(Short));
    for (const Id* stop = ids + most; ids != stop; ++ids) {
      const auto usual = static_cast<size_t>(load<Id>(ids));
      if (unlikely(usual >= count)) break;
      const uint8_t size = shorts[usual].size;
      if (unlikely(size == kNotShort)) break;
      std::memcpy(next, &shorts[usual], sizeof(Short));
      next += size;
    }
    out.end_at(next);
  }
  if (in_byte_run) end_byte_run(out, in_byte_run);
  finish(out, start);
  return true;
}

template bool Decoder::decode(const uint16_t*, const uint16_t*, bool, Text&) const;
template bool Decoder::decode(const uint32_t*, const uint32_t*, bool, Text&) const;
template bool Decoder::decode(const int64_t*, const int64_t*, bool, Text&) const;

std::string_view Decoder::text_of(size_t id, bool is_first) const {
  const size_t* bound = &bounds_[2 * id + is_first];
  return {texts_.data() + bound[0], bound[1] - bound[0]};
}

bool Decoder::is_utf8(const Text& text, size_t from) const {
  return instructions_.first_invalid_utf8({{text.data() + from, text.data() + text.size()}}) < 0;
}

void Decoder::end_byte_run(Text& out, size_t count) const {
  const size_t start = out.size() - count;
  for (std::string_view rest(reinterpret_cast<const char*>(out.data() + start), count); !rest.empty();) {
    const auto [size, is_whole] = character_at(rest);
    if (!is_whole) {
      out.end_at(out.data() + start);
      while (count--) out.append(kReplacement);
      return;
    }
    rest.remove_prefix(size);
  }
}

void Decoder::finish(Text& out, size_t start) const {
  uint8_t *const begin = out.data() + start, *const end = out.data() + out.size();
  uint8_t* const kept = std::find_if(begin, begin + std::min(spaces_stripped_, out.size() - start),
                                     [](uint8_t byte) { return byte != ' '; });
  if (kept != begin) out.end_at(std::copy(kept, end, begin));
  if (is_utf8(out, start)) return;
  const std::string broken(begin, out.data() + out.size());
  out.end_at(begin);
  append_mended(broken, out);
}

}  // namespace tokbin
