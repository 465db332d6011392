// From ids back to UTF-8. The caller says how each token is spelt; what depends on its neighbours is done here.
#pragma once

#include <cstdlib>
#include <string>

#include "kernel.h"

namespace tokbin {

// Bytes that grow at their end. Unlike a vector's, they are not cleared first, and can be handed to numpy.
class Text {
 public:
  struct Free {
    void operator()(uint8_t* data) const { std::free(data); }
  };

  // Returns the end, after which `more` bytes may be written.
  uint8_t* room_for(size_t more) {
    if (capacity_ - size_ <= more) grow(more);
    return data() + size_;
  }
  void end_at(const uint8_t* end) { size_ = bytes_between(data(), end); }
  void append(std::string_view bytes);

  uint8_t* data() const { return data_.get(); }
  size_t size() const { return size_; }
  uint8_t* release() { return data_.release(); }

 private:
  void grow(size_t more);

  std::unique_ptr<uint8_t, Free> data_;
  size_t size_ = 0, capacity_ = 0;
};

// Immutable, so threads share one.
class Decoder {
 public:
  enum Flag : uint8_t {
    kKnown = 1,
    kSpecial = 2,
    kByte = 4,  // a run of these that is not UTF-8 gives one U+FFFD for each
  };

  struct Token {
    std::string_view text, first_text;  // the second is for the start of a document
    uint8_t flags;
  };

  // A token's id is its index. Up to `spaces_stripped` spaces are taken from the start of each document.
  Decoder(const std::vector<Token>& tokens, size_t spaces_stripped, const InstructionSet& instructions);

  // Appends one document, with U+FFFD for what is not UTF-8. Returns false if an id has no token.
  template <class Id>
  bool decode(const Id* ids, const Id* end, bool skips_special, Text& out) const;

 private:
  // Most tokens are written by copying all of this.
  struct alignas(16) Short {
    uint8_t bytes[15], size;
  };
  static constexpr uint8_t kNotShort = 0xFF;

  std::string_view text_of(size_t id, bool is_first) const;
  bool is_utf8(const Text& text, size_t from) const;
  void end_byte_run(Text& out, size_t count) const;
  void finish(Text& out, size_t start) const;

  std::vector<Short> shorts_;
  std::vector<uint8_t> flags_;
  std::string texts_;
  std::vector<size_t> bounds_;  // in texts_, where each token has its text and then its first text
  size_t spaces_stripped_;
  const InstructionSet& instructions_;
};

}  // namespace tokbin
