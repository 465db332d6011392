// Normalization Form C as the reference makes it, with its old tables. nfc_scan.h is the way in.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "unicode.h"

namespace tokbin {

// What NFC needs to know of a character, in one byte. Most characters have 0.
enum NfcTraits : uint8_t {
  kMarkRank = 0x3F,  // the place of its combining class among the classes; 0 for a starter
  kNfcKind = 0xC0,
  kComposite = 0x40,  // NFC makes it of two others
  kJoiner = 0x80,     // it may be the second of such two
  kRemoved = 0xC0,    // NFC never leaves it
};

class NfcTables {
 public:
  static const NfcTables& get();

  uint8_t traits(uint32_t code) const { return code < kCodes ? traits_[code] : 0; }

  // The character that the two make, or 0.
  uint32_t joined(uint32_t first, uint32_t second) const;

  // Appends the character's smallest parts.
  void decompose(uint32_t code, std::vector<uint32_t>& codes) const;

 private:
  static constexpr uint32_t kCodes = 0x30000;

  NfcTables();

  std::vector<uint8_t> traits_;
  std::unordered_map<uint32_t, std::array<uint32_t, 2>> parts_;
  std::unordered_map<uint64_t, uint32_t> composites_;
};

// Normalizes a text around the characters that it is shown, and writes to `out` from the first change on.
class NfcRewriter {
 public:
  NfcRewriter(const uint8_t* begin, const uint8_t* end, std::vector<uint8_t>& out);
  ~NfcRewriter();

  // Takes a joiner, a removed character or a mark out of order. Returns null if it plainly stays as it is,
  // and otherwise the end of the stretch that was normalized, from where the search goes on.
  const uint8_t* settle(const uint8_t* at);

  // Completes `out`, if anything changed, and tells whether it did.
  bool finish();

 private:
  bool stays(const uint8_t* at) const;
  bool starts_stretch(const uint8_t* at) const;
  void order_marks();
  void compose();
  void replace(const uint8_t* from, const uint8_t* to);

  const NfcTables& tables_;
  const uint8_t *begin_, *end_;
  const uint8_t* copied_;  // `out_` stands for the text before it
  std::vector<uint8_t>& out_;
  std::vector<uint32_t> codes_;  // the stretch in hand
};

}  // namespace tokbin
