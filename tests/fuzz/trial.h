// One tokenizer on both paths of the kernel, at one width of id.
#pragma once

#include <stdexcept>

#include "cases.h"
#include "check.h"
#include "kernel.h"

namespace tokbin {

// The documents in one allocation of exactly their size, so that ASan sees any read outside it.
class Packed {
 public:
  explicit Packed(const std::vector<std::string>& documents) {
    std::string all;
    for (const std::string& document : documents) all += document;
    bytes_.reset(new uint8_t[all.size()]);
    std::copy(all.begin(), all.end(), bytes_.get());
    batch.bounds = {bytes_.get()};
    for (const std::string& document : documents) batch.bounds.push_back(batch.end() + document.size());
  }

  Batch batch;

 private:
  std::unique_ptr<uint8_t[]> bytes_;
};

inline Pipeline pipeline_of(const Spec& spec) {
  Model model{{}, spec.merges, spec.byte_ids, spec.family == Family::kSentencePiece, spec.ignores_merges};
  model.first_internal_id = spec.first_internal_id;
  model.takes_fewest = spec.takes_fewest;
  model.has_only_effective = spec.has_only_effective;
  std::vector<std::vector<char>> texts;  // a string's spare bytes would hide a read past its end
  for (const auto& [text, id] : spec.tokens) {
    texts.emplace_back(text.begin(), text.end());
    model.tokens.push_back({{texts.back().data(), text.size()}, id});
  }
  const auto stage = [](const StageSpec& it) { return Stage{AddedTokens(it.added), it.rewrite, it.prefix}; };
  return {Vocabulary(model), spec.family, {stage(spec.stages[0]), stage(spec.stages[1])}};
}

class Trial {
 public:
  // Throws what the kernel throws. The ids are as narrow as they can be, unless `is_wide`.
  Trial(const Spec& spec, bool is_wide, bool has_markers) : pipeline_(pipeline_of(spec)) {
    output_.id_size = is_wide || pipeline_.largest_id() > UINT16_MAX ? 4 : 2;
    if (has_markers) output_.bos = 1, output_.eos = 2;
    for (const bool portable : {false, true}) {
      encoders_.push_back(choose_instruction_set(portable).make_encoder(pipeline_, output_));
    }
  }

  // Each path encodes twice, the second time from its caches. The reference is asked if there is one.
  void check(const std::vector<std::string>& documents, const Reference* reference) {
    const Packed packed(documents);
    const std::vector<Ids> ids = encode(*encoders_[0], packed.batch);
    for (const size_t path : {0, 1, 1}) CHECK(encode(*encoders_[path], packed.batch) == ids);
    for (size_t number = 0; reference && number < documents.size(); ++number) {
      if (!Reference::knows(documents[number])) continue;
      Ids expected = reference->encode(documents[number]);
      if (output_.bos) expected.insert(expected.begin(), *output_.bos);
      if (output_.eos) expected.push_back(*output_.eos);
      CHECK(ids[number] == expected);
    }
  }

 private:
  std::vector<Ids> encode(Encoder& encoder, const Batch& batch) const {
    return output_.id_size == 2 ? encode_as<uint16_t>(encoder, batch) : encode_as<uint32_t>(encoder, batch);
  }

  template <class Id>
  std::vector<Ids> encode_as(Encoder& encoder, const Batch& batch) const {
    const size_t bytes = bytes_between(batch.begin(), batch.end());
    std::vector<Id> flat(Encoder::ids_needed(pipeline_, bytes, batch.documents()));
    std::vector<int64_t> ends(batch.documents());
    encoder.encode(batch, flat.data(), ends.data());
    std::vector<Ids> ids;
    int64_t begin = 0;
    for (const int64_t end : ends) ids.emplace_back(&flat[std::exchange(begin, end)], &flat[end]);
    return ids;
  }

  const Pipeline pipeline_;
  Output output_;
  std::vector<std::unique_ptr<Encoder>> encoders_;
};

// The kernel gets `spec`, and must give the reference's ids for the case. Half of the time `spec` is damaged
// first; then it must be refused, or else give the same ids on both paths.
inline void check_or_damage(const Case& it, Spec spec) {
  FuzzedDataProvider choices(it.for_damage.data(), it.for_damage.size());
  const int damages = choices.PickValueInArray({0, 0, 0, 0, 1, 2, 4, 32});
  for (int turn = 0; turn < damages; ++turn) damage(spec, choices);
  std::optional<Trial> trial;
  try {
    trial.emplace(spec, it.is_wide, it.has_markers);
  } catch (const std::invalid_argument&) {
    CHECK(damages > 0);
    return;
  }
  const Reference reference(it.spec);
  trial->check(it.documents, damages ? nullptr : &reference);
}

}  // namespace tokbin
