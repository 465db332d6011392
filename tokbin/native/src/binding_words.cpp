// The Python module's WordPiece and Unigram.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "binding.h"

namespace tokbin {
namespace {

using Numbers = Array<const uint32_t, nb::ndim<1>>;
using Scores = Array<const double, nb::ndim<1>>;

std::vector<std::string_view> texts_of(const Bytes& data, const Offsets& offsets) {
  const Batch batch = batch_of(data, offsets);
  std::vector<std::string_view> texts;
  for (size_t i = 0; i < batch.documents(); ++i) {
    texts.emplace_back(reinterpret_cast<const char*>(batch.bounds[i]), bytes_between(batch.bounds[i], batch.bounds[i + 1]));
  }
  require(choose_instruction_set(false).first_invalid_utf8(batch) < 0, "a token is not UTF-8");
  return texts;
}

template <class Make>
WordPipeline pipeline_of(WordTokens tokens, const std::vector<AddedRow>& rows, Make make) {
  require(!tokens.ids.empty() && tokens.texts.size() == tokens.ids.size(), "each token needs one id");
  AddedTokens added = added_tokens_of(rows);
  const uint32_t largest =
      std::max({*std::max_element(tokens.ids.begin(), tokens.ids.end()), tokens.unknown_id, added.largest_id()});
  require(largest < bit(21), "an id is too large");
  return {std::move(added), make(std::move(tokens)), largest};
}

WordPipeline word_piece(const Bytes& data, const Offsets& offsets, const Numbers& ids, uint32_t unknown_id,
                        const std::vector<AddedRow>& added, bool cleans, bool spaces_han, bool strips_accents,
                        bool lowers, const std::string& prefix, size_t longest_word) {
  const nb::gil_scoped_release unlocked;
  const WordPieceOptions options{cleans, spaces_han, strips_accents, lowers, prefix, longest_word};
  return pipeline_of({texts_of(data, offsets), {ids.data(), ids.data() + ids.size()}, unknown_id}, added,
                     [&](WordTokens tokens) { return make_word_piece(std::move(tokens), options); });
}

// A token's id is its place in the list.
WordPipeline unigram(const Bytes& data, const Offsets& offsets, const Scores& scores, uint32_t unknown_id,
                     const std::vector<AddedRow>& added, bool falls_back_on_bytes,
                     const std::vector<std::tuple<std::string, std::string>>& character_map) {
  const nb::gil_scoped_release unlocked;
  UnigramOptions options{{scores.data(), scores.data() + scores.size()}, falls_back_on_bytes, {}, {}};
  for (const auto& [replaced, replacement] : character_map) {
    options.replaced.push_back(replaced);
    options.replacements.push_back(replacement);
  }
  std::vector<uint32_t> ids(scores.size());
  for (uint32_t id = 0; id < ids.size(); ++id) ids[id] = id;
  return pipeline_of({texts_of(data, offsets), std::move(ids), unknown_id}, added,
                     [&](const WordTokens& tokens) { return make_unigram(tokens, std::move(options)); });
}

}  // namespace

void bind_words(nb::module_& module) {
  nb::class_<WordPipeline>(module, "WordPipeline");
  module.def("word_piece", &word_piece);
  module.def("unigram", &unigram);
}

}  // namespace tokbin
