// A slow and obvious tokenizer. It splits with Oniguruma, as `tokenizers` does, and has no cache and no cuts.
#pragma once

#include <map>

#include "pipeline.h"

namespace tokbin {

using Ids = std::vector<uint32_t>;

struct StageSpec {
  std::vector<AddedToken> added;
  Rewrite rewrite = Rewrite::kNothing;
  Prefix prefix = Prefix::kNever;
};

// A tokenizer, for the kernel and for the reference.
struct Spec {
  Family family = Family::kGpt2;
  bool ignores_merges = false;
  std::map<std::string, uint32_t> tokens;
  std::vector<Merge> merges;
  std::array<uint32_t, 256> byte_ids{};
  std::array<StageSpec, 2> stages;
  uint32_t first_internal_id = kNoToken;
  bool takes_fewest = false, has_only_effective = false;
};

class Reference {
 public:
  explicit Reference(const Spec& spec);

  Ids encode(const std::string& text) const;

  static bool is_utf8(const std::string& text);

  // Whether all its characters are in the installed Oniguruma's Unicode, which may be older than the
  // kernel's.
  static bool knows(const std::string& text);

  static std::vector<std::string> split(Family family, const std::string& text);

  // Bytes, or characters under SentencePiece, without the dropped ones.
  static std::vector<std::string> symbols(const Spec& spec, const std::string& text);

 private:
  void run_stage(size_t number, const std::string& text, bool at_start, Ids& ids) const;
  bool is_visible(const std::string& text) const;
  void merge(const std::string& piece, Ids& ids) const;
  void take_fewest(const std::string& piece, Ids& ids) const;

  const Spec& spec_;
  std::map<std::pair<uint32_t, uint32_t>, size_t> ranks_;
};

}  // namespace tokbin
