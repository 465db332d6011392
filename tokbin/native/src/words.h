// WordPiece and Unigram, each with the steps before it. They get text that word_encoder.h has no ids for yet.
#pragma once

#include <memory>

#include "added_tokens.h"
#include "trie.h"

namespace tokbin {

// Text between spaces, tabs and line ends. It may hold several of the reference's words, or none.
struct Word {
  const uint8_t *begin, *end;
  bool follows_space;
};

// The memory that one thread works in.
struct WordScratch {
  struct Path {
    double score;
    uint32_t size, id;  // of its last token
  };

  std::vector<uint32_t> ids, codes;
  std::vector<uint8_t> text, piece;
  std::vector<Path> paths;
};

// Immutable, so threads share one.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `scratch.ids`. Returns whether the word has those ids wherever it stands.
  virtual bool encode(Word word, WordScratch& scratch) const = 0;

  bool cuts_at_punctuation = false, cuts_at_han = false;
  size_t most_ids_a_byte = 0;
};

struct WordPipeline {
  AddedTokens added;
  std::shared_ptr<const WordModel> model;
  uint32_t largest_id;
};

struct WordTokens {
  std::vector<std::string_view> texts;
  std::vector<uint32_t> ids;
  uint32_t unknown_id;
};

struct WordPieceOptions {
  bool cleans, spaces_han, strips_accents, lowers;
  std::string prefix;
  size_t longest_word;  // in characters
};

struct UnigramOptions {
  std::vector<double> scores;
  bool falls_back_on_bytes;
  std::vector<std::string_view> replaced;
  std::vector<std::string> replacements;
};

std::unique_ptr<WordModel> make_word_piece(WordTokens tokens, WordPieceOptions options);
std::unique_ptr<WordModel> make_unigram(const WordTokens& tokens, UnigramOptions options);

}  // namespace tokbin
