// Any bytes as JSON Lines. Both paths must agree, and nlohmann/json must confirm each line they vouch for.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "check.h"
#include "kernel.h"

namespace tokbin {
namespace {

// Each line with its text. The buffers have exactly the promised size, so that ASan sees any step outside.
std::vector<std::pair<std::string, std::string>> scan(bool portable, const std::string& input,
                                                      JsonField field, uint8_t padding) {
  std::vector<uint8_t> data(input.size() + JsonLines::kPadding, padding), texts(data.size(), padding);
  std::copy(input.begin(), input.end(), data.begin());
  const auto [text_ends, line_ends, respelled] =
      choose_instruction_set(portable).scan_json_lines(data.data(), input.size(), field, texts.data());
  CHECK(text_ends.size() == line_ends.size() && line_ends.back() == static_cast<int64_t>(input.size()));

  std::vector<std::pair<std::string, std::string>> lines;
  for (size_t i = 1; i < line_ends.size(); ++i) {
    CHECK(input.find('\n', line_ends[i - 1]) + 1 == static_cast<size_t>(line_ends[i]));
    lines.emplace_back(std::string(&data[line_ends[i - 1]], &data[line_ends[i]]),
                       std::string(&texts[text_ends[i - 1]], &texts[text_ends[i]]));
  }
  return lines;
}

std::string plainly(std::string key) {
  key.erase(key.find_last_not_of(' ') + 1).erase(0, key.find_first_not_of(' '));
  for (char& byte : key) byte = static_cast<char>(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
  return key;
}

void confirm(const std::string& line, JsonField field, const std::string& text) {
  // The scanner is meant to pass these, and the library to refuse them.
  const auto* bytes = reinterpret_cast<const uint8_t*>(line.data());
  if (kPortable.first_invalid_utf8({{bytes, bytes + line.size()}}) >= 0) return;
  if (line.find("NaN") != line.npos || line.find("Infinity") != line.npos) return;
  nlohmann::json record;
  try {
    record = nlohmann::json::parse(line);
  } catch (const nlohmann::json::out_of_range&) {
    return;  // a number too large for a double
  }
  // The fields here are in lower case, and the scanner takes a key only if no other is like it.
  nlohmann::json value = record;
  for (std::string rest(field.name); !rest.empty();) {
    const std::string start = rest.substr(0, rest.find('.'));
    std::vector<std::pair<std::string, nlohmann::json>> alike;
    for (const auto& [key, inner] : value.items()) {
      const std::string name = plainly(key);
      if (name == rest || name == start) alike.emplace_back(rest.substr(std::min(rest.size(), name.size() + 1)), inner);
    }
    CHECK(value.is_object() && alike.size() == 1);
    std::tie(rest, value) = alike[0];
  }
  if (value.is_string()) return CHECK(value == text);
  CHECK(field.may_be_integer && value == nlohmann::json::parse(text) &&
        text.find_first_of(".eE") == text.npos);
}

// Few mutations leave a line whole. So the bytes also stand as the text, as another value, and for escapes.
std::string lines_from(const std::string& bytes) {
  constexpr const char* kParts[] = {"a",       "0123456789abcde", "\\n",     "\\\\",    "\\\"",    "\\u007f",
                                    "\\u0080", "\\u07FF",         "\\u0800", "\\ud7ff", "\\ud800", "\\udbff",
                                    "\\udc00", "\\udfff",         "\\ue000", "\\uffff"};
  std::string escapes;
  for (const uint8_t byte : bytes.substr(0, 32)) escapes += kParts[byte % std::size(kParts)];
  return bytes + "\n{\"text\":\"" + bytes + "\"}\n{\"id\":1,\"a\":" + bytes + "}\n{\"text\":\"" + escapes +
         "\"}\n";
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input = lines_from({data, data + size});
  for (const JsonField field : {JsonField{"text", false}, JsonField{"id", true}, JsonField{"id.text", false}}) {
    const auto lines = scan(false, input, field, '"');
    CHECK(lines == scan(true, input, field, '\\'));
    for (const auto& [line, text] : lines) {
      if (!text.empty()) confirm(line, field, text);
    }
  }
  return 0;
}

}  // namespace tokbin
