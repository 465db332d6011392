// Takes one string field from each line of JSON Lines, checking the rest of the line as it goes.
// It only ever vouches for a line. Whatever is invalid or unusual is left for Python to judge.
#pragma once

#include "kernel.h"

namespace tokbin {

template <class Block>
class JsonLine {
 public:
  JsonLine(const uint8_t* line, JsonField field, uint8_t* text) : at_(line), field_(field), out_(text) {}

  // Whether the line is one object with the field as a string. No method reads on past a newline.
  bool parse() { return next() == '{' && object(0, field_.name) && next() == '\n' && found_; }

  const uint8_t* position() const { return at_; }
  uint8_t* text_end() const { return out_; }
  bool is_respelled() const { return is_respelled_; }

 private:
  static constexpr int kDeepest = 64;

  uint8_t next() {
    while (*at_ == ' ' || *at_ == '\t' || *at_ == '\r') ++at_;
    return *at_;
  }

  bool take(uint8_t wanted) { return *at_ == wanted && ++at_; }
  bool take_token(uint8_t wanted) { return next() == wanted && ++at_; }

  bool take_word(std::string_view word) {
    return std::memcmp(at_, word.data(), word.size()) == 0 && (at_ += word.size());
  }

  bool take_digits() {
    const uint8_t* const first = at_;
    while (*at_ >= '0' && *at_ <= '9') ++at_;
    return at_ != first;
  }

  // Looks for `wanted`, if there is one, as inputs/fields.py does. Only one key may so much as resemble it.
  bool object(int depth, std::optional<std::string_view> wanted) {
    ++at_;
    if (take_token('}')) return true;
    bool is_taken = false, is_inexact = false, has_wide_key = false;
    do {
      const uint8_t* const key_end = next() == '"' ? string() : nullptr;
      if (!key_end || !take_token(':')) return false;
      const std::string_view key(reinterpret_cast<const char*>(out_), bytes_between(out_, key_end));
      const std::string_view start = wanted ? wanted->substr(0, wanted->find('.')) : key;
      const bool is_whole = wanted && resembles(key, *wanted);
      if (is_whole || (wanted && start.size() < wanted->size() && resembles(key, start))) {
        if (std::exchange(is_taken, true)) return false;
        is_inexact = key != (is_whole ? *wanted : start);
        has_wide_key |= !is_ascii(key);
        if (!(is_whole ? text()
                       : next() == '{' && depth < kDeepest && object(depth + 1, wanted->substr(start.size() + 1)))) {
          return false;
        }
      } else {
        has_wide_key |= wanted && !is_ascii(key);
        if (!value(depth + 1)) return false;
      }
    } while (take_token(','));
    is_respelled_ |= is_inexact;
    // Outside ASCII, only Python knows which keys are alike.
    return !(is_inexact && has_wide_key) && take_token('}');
  }

  static bool is_ascii(std::string_view key) {
    return std::all_of(key.begin(), key.end(), [](char byte) { return (byte & 0x80) == 0; });
  }

  static bool resembles(std::string_view key, std::string_view name) {
    for (std::string_view* each : {&key, &name}) {
      while (!each->empty() && each->front() == ' ') each->remove_prefix(1);
      while (!each->empty() && each->back() == ' ') each->remove_suffix(1);
    }
    const auto folded = [](char byte) { return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte; };
    return std::equal(key.begin(), key.end(), name.begin(), name.end(),
                      [&](char left, char right) { return folded(left) == folded(right); });
  }

  bool array(int depth) {
    ++at_;
    if (take_token(']')) return true;
    do {
      if (!value(depth + 1)) return false;
    } while (take_token(','));
    return take_token(']');
  }

  bool text() {
    uint8_t* const end = next() == '"' ? string() : field_.may_be_integer ? integer() : nullptr;
    if (end) out_ = end;
    return found_ = end != nullptr;
  }

  // A fraction or an exponent after it fails as a missing comma would.
  uint8_t* integer() {
    const uint8_t* const first = at_;
    take('-');
    return take('0') || take_digits() ? std::copy(first, at_, out_) : nullptr;
  }

  bool value(int depth) {
    switch (next()) {
      case '"': return string() != nullptr;
      case '{': return depth < kDeepest && object(depth, std::nullopt);
      case '[': return depth < kDeepest && array(depth);
      case 't': return take_word("true");
      case 'f': return take_word("false");
      case 'n': return take_word("null");
      case 'N': return take_word("NaN");  // not JSON, but Python writes it
      default: return number();
    }
  }

  bool number() {
    take('-');
    if (!take('0') && !take_digits()) return take_word("Infinity");
    if (take('.') && !take_digits()) return false;
    if (!take('e') && !take('E')) return true;
    if (!take('+')) take('-');
    return take_digits();
  }

  // Unescapes to out_ and gives the end, or null. A string that is not kept is simply written over.
  uint8_t* string() {
    const uint8_t* from = at_ + 1;
    uint8_t* to = out_;
    for (;;) {
      const uint8_t* const start = from;
      const Block block(start);
      Mask stops = block.equal('"') | block.equal('\\') | block.between(0, 0x1F);
      // Each stretch between escapes is copied as a whole block, and the surplus overwritten.
      while (stops) {
        const uint8_t* const stop = start + lowest(stops);
        std::memcpy(to, from, kBlockSize);
        to += stop - from;
        if (*stop != '\\') {
          at_ = stop + (*stop == '"');
          return *stop == '"' ? to : nullptr;
        }
        if (const uint8_t plain = kEscapes[stop[1]]) {
          *to++ = plain;
          from = stop + 2;
          stops = without_lowest(stops) & ~((stops & -stops) << 1);
        } else if ((from = unicode_escape(stop, to))) {
          stops &= ~first_bits(bytes_between(start, from));
        } else {
          return nullptr;
        }
      }
      if (from < start + kBlockSize) {
        std::memcpy(to, from, kBlockSize);
        to += start + kBlockSize - from;
        from = start + kBlockSize;
      }
    }
  }

  // Writes the character of a \uXXXX, or of a surrogate pair of them, and gives where that ends.
  static const uint8_t* unicode_escape(const uint8_t* at, uint8_t*& to) {
    uint32_t point = code_unit(at);
    if (point >= 0xD800 && point < 0xE000) {
      const uint32_t low = code_unit(at += 6);
      if (point >= 0xDC00 || low < 0xDC00 || low >= 0xE000) return nullptr;
      point = 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00);
    } else if (point > 0xFFFF) {
      return nullptr;
    }
    const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = static_cast<uint8_t>((trailing ? 0xFF80u >> trailing : 0) | point >> 6 * trailing);
    for (int i = trailing - 1; i >= 0; --i) *to++ = static_cast<uint8_t>(0x80 | (point >> 6 * i & 0x3F));
    return at + 6;
  }

  // More than 0xFFFF unless this is \u and four hex digits.
  static uint32_t code_unit(const uint8_t* at) {
    if (at[0] != '\\' || at[1] != 'u') return kNotHex;
    return kHex[at[2]] << 12 | kHex[at[3]] << 8 | kHex[at[4]] << 4 | kHex[at[5]];
  }

  static constexpr uint32_t kNotHex = 0x10000;

  static constexpr std::array<uint32_t, 256> kHex = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte - '0' < 10 ? byte - '0' : (byte | 0x20) - 'a' < 6 ? (byte | 0x20) - 'a' + 10 : kNotHex;
    }
    return table;
  }();

  static constexpr std::array<uint8_t, 256> kEscapes = [] {
    std::array<uint8_t, 256> table{};
    constexpr uint8_t kWritten[] = "\"\\/bfnrt", kMeant[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; kWritten[i]; ++i) table[kWritten[i]] = kMeant[i];
    return table;
  }();

  const uint8_t* at_;
  JsonField field_;
  uint8_t* out_;
  bool found_ = false, is_respelled_ = false;
};

template <class Block>
JsonLines scan_json_lines(const uint8_t* data, size_t size, JsonField field, uint8_t* texts) {
  JsonLines lines{{0}, {0}, {}};
  const uint8_t* const end = data + size;
  for (const uint8_t* at = data; at < end;) {
    JsonLine<Block> line(at, field, texts + lines.text_ends.back());
    const bool is_vouched = line.parse();
    if (is_vouched && line.is_respelled()) lines.respelled.push_back(static_cast<int64_t>(lines.line_ends.size() - 1));
    lines.text_ends.push_back(is_vouched ? line.text_end() - texts : lines.text_ends.back());
    at = line.position();
    if (*at != '\n') at = static_cast<const uint8_t*>(std::memchr(at, '\n', bytes_between(at, end)));
    lines.line_ends.push_back(++at - data);
  }
  return lines;
}

}  // namespace tokbin
