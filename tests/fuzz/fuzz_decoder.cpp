// Any spellings and any ids, beside a decoder that takes one byte at a time.
#include <fuzzer/FuzzedDataProvider.h>

#include <nlohmann/json.hpp>

#include "check.h"
#include "decoder.h"

namespace tokbin {
namespace {

struct Spelling {
  std::string text, first_text;
  uint8_t flags;
};

// nlohmann/json replaces what is not UTF-8 by the same rule as Rust.
std::string lossy(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

std::optional<std::string> expected(const std::vector<Spelling>& tokens, const std::vector<int64_t>& ids,
                                    bool skips_special, size_t spaces_stripped) {
  std::string text, run;
  const auto end_run = [&] {
    const bool is_utf8 = lossy(run) == run;
    for (const char byte : std::exchange(run, {})) text += is_utf8 ? std::string(1, byte) : "\xEF\xBF\xBD";
  };
  bool is_first = true;
  for (const int64_t id : ids) {
    if (id < 0 || id >= static_cast<int64_t>(tokens.size()) || !(tokens[id].flags & Decoder::kKnown)) return {};
    const Spelling& token = tokens[id];
    if (skips_special && token.flags & Decoder::kSpecial) continue;
    if (!(token.flags & Decoder::kByte)) end_run();
    (token.flags & Decoder::kByte ? run : text) += std::exchange(is_first, false) ? token.first_text : token.text;
  }
  end_run();
  return lossy(text.erase(0, std::min(spaces_stripped, text.find_first_not_of(' '))));
}

template <class Id>
void check(const Decoder& decoder, const std::vector<int64_t>& ids, bool skips_special,
           const std::optional<std::string>& text) {
  const std::vector<Id> typed(ids.begin(), ids.end());
  Text out;
  for (int document = 0; document < 2; ++document) {  // the second must leave the first alone
    CHECK(decoder.decode(typed.data(), typed.data() + typed.size(), skips_special, out) == text.has_value());
  }
  CHECK(!text || std::string(out.data(), out.data() + out.size()) == *text + *text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  std::vector<Spelling> tokens(input.ConsumeIntegralInRange(1, 16));
  std::vector<Decoder::Token> views;
  for (Spelling& token : tokens) {
    token.text = input.ConsumeBytesAsString(input.ConsumeIntegralInRange(0, 20));
    token.first_text = input.ConsumeBool() ? input.ConsumeBytesAsString(3) : token.text;
    token.flags = input.ConsumeIntegralInRange(0, 7) ^ Decoder::kKnown;
    views.push_back({token.text, token.first_text, token.flags});
  }
  const size_t spaces_stripped = input.ConsumeIntegralInRange(0, 3);
  const bool skips_special = input.ConsumeBool();
  std::vector<int64_t> ids;
  for (const uint8_t byte : input.ConsumeRemainingBytes<uint8_t>()) {
    ids.push_back(byte == 0xFF ? -1 : byte == 0xFE ? tokens.size() : byte % tokens.size());
  }

  const auto text = expected(tokens, ids, skips_special, spaces_stripped);
  for (const bool portable : {false, true}) {
    const Decoder decoder(views, spaces_stripped, choose_instruction_set(portable));
    check<uint16_t>(decoder, ids, skips_special, text);
    check<uint32_t>(decoder, ids, skips_special, text);
    check<int64_t>(decoder, ids, skips_special, text);
  }
  return 0;
}

}  // namespace tokbin
