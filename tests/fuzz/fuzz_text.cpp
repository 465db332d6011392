// Any bytes as documents, under a few fixed tokenizers of each family. The first byte picks the tokenizer.
#include <random>

#include "trial.h"

namespace tokbin {
namespace {

constexpr int kVariants = 3;

// Any two neighbours merge, so that a wrong split shows in the ids.
Spec any_pair_merges(Family family, const std::string& text, std::mt19937& random) {
  FuzzedDataProvider no_choices(nullptr, 0);
  Spec spec = spec_for(family, text, no_choices);
  const auto symbols = spec.tokens;
  for (const auto& left : symbols) {
    for (const auto& right : symbols) add_merge(spec, left.first, right.first);
  }
  std::shuffle(spec.merges.begin(), spec.merges.end(), random);
  return spec;
}

Spec fixed_spec(int number) {
  const auto family = static_cast<Family>(number % kFamilies);
  std::mt19937 random(number);
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += mended({static_cast<char>(byte)});
  if (number < kFamilies) return any_pair_merges(family, bytes, random);

  std::vector<uint8_t> noise(256);
  for (uint8_t& byte : noise) byte = static_cast<uint8_t>(random());
  FuzzedDataProvider choices(noise.data(), noise.size());
  Spec spec = spec_for(family, bytes + "aaaaaaaa        00000000\n\n\n\n", choices);
  spec.stages[number % 2].added.push_back({"<s>", 3, false, number % 3 == 0, number % 5 == 0});
  return spec;
}

// Kept from one input to the next, since to build one takes far longer than to use it.
struct Tokenizer {
  explicit Tokenizer(int number) : spec(fixed_spec(number)), trial(spec, number % 2, number % 4 > 1) {}

  Spec spec;
  Reference reference{spec};
  Trial trial;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  std::vector<std::string> documents = documents_in(std::string(data + 1, data + size));

  const auto invalid = std::find_if_not(documents.begin(), documents.end(), Reference::is_utf8);
  for (const bool portable : {false, true}) {
    CHECK(choose_instruction_set(portable).first_invalid_utf8(Packed(documents).batch) ==
          (invalid == documents.end() ? -1 : invalid - documents.begin()));
  }

  static std::map<int, Tokenizer> tokenizers;
  const int number = data[0] % (kFamilies * kVariants);
  Tokenizer& tokenizer = tokenizers.try_emplace(number, number).first->second;
  for (std::string& document : documents) document = mended(document);
  tokenizer.trial.check(documents, &tokenizer.reference);
  return 0;
}

}  // namespace tokbin
