// A new tokenizer for each input. Well formed, it must give the reference's ids. Damaged, it must be refused,
// or else give the same ids on both paths.
#include <sys/prctl.h>

#include <stdexcept>

#include "trial.h"

namespace tokbin {
namespace {

template <class Items>
auto& any_of(Items& items, FuzzedDataProvider& choices) {
  return *std::next(items.begin(), choices.ConsumeIntegralInRange<size_t>(0, items.size() - 1));
}

// Repeated, it reaches any table.
void damage(Spec& spec, FuzzedDataProvider& choices) {
  const auto id = [&] {
    const uint32_t near =
        choices.PickValueInArray<uint32_t>({0, 0, 256, 512, UINT16_MAX, kNoToken, UINT32_MAX});
    return choices.ConsumeBool() ? choices.ConsumeIntegral<uint32_t>()
                                 : near + choices.ConsumeIntegral<uint8_t>();
  };
  const auto text = [&] { return choices.ConsumeRandomLengthString(80); };
  const int kind = choices.ConsumeIntegralInRange(0, 8);
  if (kind == 0) spec.ignores_merges = !spec.ignores_merges;
  if (kind == 1) spec.family = static_cast<Family>(choices.ConsumeIntegralInRange(0, kFamilies - 1));
  if (kind == 2) any_of(spec.byte_ids, choices) = id();
  if (kind == 3) spec.tokens[text()] = id();
  if (kind == 4) spec.merges.push_back({id(), id(), id()});
  if (kind == 5)
    any_of(spec.stages, choices).added.push_back({text(), id(), false, true, choices.ConsumeBool()});
  if (kind == 6 && !spec.tokens.empty()) any_of(spec.tokens, choices).second = id();
  if (kind == 7 && !spec.tokens.empty()) spec.tokens.erase(std::string(any_of(spec.tokens, choices).first));
  if (kind == 8 && !spec.merges.empty()) {
    Merge& merge = any_of(spec.merges, choices);
    *choices.PickValueInArray({&merge.left, &merge.right, &merge.result}) = id();
  }
}

}  // namespace

// With huge pages, each new encoder would spend milliseconds on zeroing its caches.
extern "C" int LLVMFuzzerInitialize(int*, char***) { return prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  const auto family = static_cast<Family>(choices.ConsumeIntegralInRange(0, kFamilies - 1));
  const bool is_wide = choices.ConsumeBool(), has_markers = choices.ConsumeBool();
  const int damages = choices.PickValueInArray({0, 0, 0, 0, 1, 2, 4, 32});

  // The first half is the text, and the rest are choices.
  std::vector<std::string> documents = documents_in(choices.ConsumeBytesAsString(size / 2));
  std::string text;
  for (std::string& document : documents) text += document = mended(document);
  Spec spec = spec_for(family, text, choices);
  for (int turn = 0; turn < damages; ++turn) damage(spec, choices);
  documents.push_back(text);
  if (choices.ConsumeIntegral<uint8_t>() == 1) {  // longer than a queue, and than a window of merging
    while (!text.empty() && documents.back().size() < 3000) documents.back() += text;
  }

  std::optional<Trial> trial;
  try {
    trial.emplace(spec, is_wide, has_markers);
  } catch (const std::invalid_argument&) {
    CHECK(damages > 0);
    return 0;
  }
  const Reference reference(spec);
  trial->check(documents, damages ? nullptr : &reference);
  return 0;
}

}  // namespace tokbin
