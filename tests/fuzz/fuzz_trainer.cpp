// Counting pieces and learning merges, against a map and a trainer that counts every pair again for each merge.
#include "trainer.h"
#include "trial.h"

namespace tokbin {
namespace {

using Counts = std::map<std::string, uint64_t>;
using Pair = std::array<uint32_t, 2>;

// Enough for the counter's table to grow.
std::string many_words() {
  std::string text;
  for (int n = 0; n < 2500; ++n) text += {' ', char('a' + n % 26), char('a' + n / 26 % 26), char('a' + n / 676)};
  return text;
}

Ids merged(const Ids& tokens, Pair pair, uint32_t result) {
  Ids after;
  for (const uint32_t token : tokens) {
    if (!after.empty() && Pair{after.back(), token} == pair) {
      after.back() = result;
    } else {
      after.push_back(token);
    }
  }
  return after;
}

void check_merges(Trainer trainer, const Counts& counts, size_t most) {
  std::vector<std::pair<Ids, uint64_t>> pieces;
  for (const auto& [text, count] : counts) {
    const std::vector<uint8_t> bytes(text.begin(), text.end());
    pieces.emplace_back(Ids(bytes.begin(), bytes.end()), count);
  }
  for (size_t made = 0;; ++made) {
    std::map<Pair, uint64_t> pairs;
    std::vector<uint64_t> exposures(256 + made);
    for (const auto& [tokens, count] : pieces) {
      for (const uint32_t token : tokens) exposures[token] += count;
      for (size_t at = 1; at < tokens.size(); ++at) pairs[{tokens[at - 1], tokens[at]}] += count;
    }
    CHECK(trainer.merges().size() == made && trainer.exposures() == exposures);
    if (made == most) return;
    CHECK(trainer.merge_once() == !pairs.empty());
    if (pairs.empty()) return;

    const auto is_rarer = [](const auto& one, const auto& other) { return one.second < other.second; };
    const auto best = std::max_element(pairs.begin(), pairs.end(), is_rarer);  // of equals, the smallest pair
    CHECK(trainer.merges().back() == best->first && trainer.merge_counts().back() == best->second);
    for (auto& [tokens, count] : pieces) tokens = merged(tokens, best->first, 256 + made);
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) { return without_huge_pages(); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  const auto family = static_cast<Family>(choices.ConsumeIntegralInRange(0, kByteFamilies - 1));
  const size_t most_merges = choices.ConsumeIntegral<uint8_t>();
  const bool is_crowded = choices.ConsumeIntegral<uint8_t>() == 1;
  std::vector<std::string> documents = documents_in(choices.ConsumeBytesAsString(size * 3 / 4));
  for (std::string& document : documents) document = mended(document);
  if (is_crowded) documents.push_back(many_words());

  PieceCounter counter;
  Counts counts;
  const Packed packed(documents);
  if (std::all_of(documents.begin(), documents.end(), Reference::knows)) {
    for (const bool portable : {false, true}) {
      choose_instruction_set(portable).count_pieces(family, packed.batch, counter);
    }
    for (const std::string& document : documents) {
      for (const std::string& piece : Reference::split(family, document)) counts[piece] += 2;
    }
  }
  if (choices.ConsumeBool()) {  // as a checkpoint's are added: whole, and with counts that may pass 32 bits
    std::vector<uint64_t> added;
    for (const std::string& document : documents) {
      added.push_back(uint64_t{1} << choices.ConsumeIntegralInRange(0, 36));
      counts[document] += added.back();
    }
    counter.add(packed.batch.bounds.data(), added.size(), packed.batch.end(), added.data());
  }
  const auto pieces = counter.sorted();
  CHECK(counter.size() == counts.size() && pieces == decltype(pieces)(counts.begin(), counts.end()));
  check_merges(Trainer(pieces), counts, is_crowded ? 2 : most_merges);
  return 0;
}

}  // namespace tokbin
