// WordPiece and Unigram, with tokens taken from the text. Cutting and caching must not change the ids that the
// model gives for the whole text. tests/native/test_words.py sets the models beside `tokenizers`.
#include <fuzzer/FuzzedDataProvider.h>

#include "trial.h"

namespace tokbin {
namespace {

const char* const kRare[] = {"\u2581", "\u0301", "\u0340", "\u0600", "\u200d", "\u0915",     "\u094d", "\u4e00",
                             "\u96e8", "\uac01", "\u3000", "\u0130", "\u00e9", "\U0001d165", "\ufdfa", "\r\n"};

std::string characters(FuzzedDataProvider& input, size_t most) {
  std::string text;
  for (const uint8_t byte : input.ConsumeBytes<uint8_t>(most)) {
    text += byte < 0x80 ? std::string(1, static_cast<char>(byte)) : kRare[byte % std::size(kRare)];
  }
  return text;
}

void run(FuzzedDataProvider& input) {
  const auto switches = input.ConsumeIntegral<uint8_t>();
  std::vector<std::string> texts{"?"};
  for (size_t count = input.ConsumeIntegralInRange<size_t>(0, 30); count; --count) {
    texts.push_back((count % 3 ? "" : "##") + characters(input, 1 + count % 4));
  }
  for (const char* name : {"<0xE2>", "<0x96>", "<0x81>", "<0x20>", "<0x61>"}) texts.push_back(name);
  WordTokens tokens{{texts.begin(), texts.end()}, {}, 0};
  std::vector<double> scores;
  for (uint32_t id = 0; id < texts.size(); ++id) {
    tokens.ids.push_back(id);
    scores.push_back(-1.0 - id % 3);
  }
  const auto is_on = [&](int place) { return (switches >> place & 1) != 0; };
  const WordPipeline pipeline{
      {},
      is_on(0) ? make_word_piece(tokens, {is_on(1), is_on(2), is_on(3), is_on(4), "##", 20})
               : make_unigram(tokens, {scores, is_on(1), {"\u0340", "\ufdfa", "\n", "b"}, {"a", "a a a a a a a a", " ", ""}}),
      static_cast<uint32_t>(texts.size())};

  const std::string once = characters(input, input.remaining_bytes());
  const Packed packed({once + once});
  WordScratch whole;
  if (!once.empty()) pipeline.model->encode({packed.batch.begin(), packed.batch.end(), false}, whole);
  for (const bool portable : {false, true}) {
    std::vector<uint32_t> ids(Encoder::ids_needed(pipeline.model->most_ids_a_byte, 2 * once.size(), 1));
    int64_t count;
    choose_instruction_set(portable).make_word_encoder(pipeline, {4, {}, {}})->encode(packed.batch, ids.data(), &count);
    ids.resize(static_cast<size_t>(count));
    CHECK(ids == whole.ids);
  }
}

}  // namespace
}  // namespace tokbin

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  tokbin::run(input);
  return 0;
}
