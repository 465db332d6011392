// The decoder's part of the Python module. Its methods return None if an id has no token.
#include "binding.h"
#include "decoder.h"

using namespace nanobind::literals;

namespace tokbin {
namespace {

using AnyIds = Array<nb::ro, nb::ndim<1>>;

std::string_view string_at(const Batch& batch, size_t index) {
  return {reinterpret_cast<const char*>(batch.bounds[index]),
          bytes_between(batch.bounds[index], batch.bounds[index + 1])};
}

void init_decoder(Decoder* self, const Bytes& data, const Offsets& offsets, const Bytes& flags,
                  size_t spaces_stripped, bool portable) {
  const Batch texts = batch_of(data, offsets);
  const size_t count = flags.size();
  require(texts.documents() == count || texts.documents() == 2 * count, "each token needs one text or two");
  std::vector<Decoder::Token> tokens;
  for (size_t id = 0; id < count; ++id) {
    tokens.push_back({string_at(texts, id), string_at(texts, texts.documents() - count + id), flags.data()[id]});
  }
  new (self) Decoder(tokens, spaces_stripped, choose_instruction_set(portable));
}

bool decode_part(const Decoder& decoder, const AnyIds& ids, size_t start, size_t stop, bool skips_special,
                 Text& text) {
  const auto decode = [&](auto type) {
    const auto* first = static_cast<const decltype(type)*>(ids.data());
    return decoder.decode(first + start, first + stop, skips_special, text);
  };
  if (ids.dtype() == nb::dtype<uint16_t>()) return decode(uint16_t{});
  if (ids.dtype() == nb::dtype<uint32_t>()) return decode(uint32_t{});
  require(ids.dtype() == nb::dtype<int64_t>(), "ids must be uint16, uint32 or int64");
  return decode(int64_t{});
}

nb::object decode_batch(const Decoder& decoder, const AnyIds& ids, const Array<const int64_t, nb::ndim<1>>& offsets,
                        bool skips_special) {
  require(offsets.size() > 0, "offsets must hold one position more than there are documents");
  Text text;
  std::vector<int64_t> bounds(offsets.size());
  bool is_known = true;
  {
    const nb::gil_scoped_release unlocked;
    text.room_for(0);
    auto start = load<size_t>(offsets.data());
    for (size_t i = 1; is_known && i < bounds.size(); ++i) {
      const auto stop = load<size_t>(offsets.data() + i);
      require(start <= stop && stop <= ids.size(), "offsets must lie inside ids and never decrease");
      is_known = decode_part(decoder, ids, std::exchange(start, stop), stop, skips_special, text);
      bounds[i] = static_cast<int64_t>(text.size());
    }
  }
  if (!is_known) return nb::none();
  const nb::capsule owner(text.data(), [](void* data) noexcept { std::free(data); });
  return nb::make_tuple(nb::ndarray<nb::numpy, uint8_t>(text.release(), {text.size()}, owner), to_numpy(bounds));
}

nb::object to_str(const Text& text) { return nb::str(reinterpret_cast<const char*>(text.data()), text.size()); }

nb::object decode_array(const Decoder& decoder, const AnyIds& ids, bool skips_special) {
  Text text;
  return decode_part(decoder, ids, 0, ids.size(), skips_special, text) ? to_str(text) : nb::none();
}

// Also None if an item is not an int.
nb::object decode_list(const Decoder& decoder, const nb::list& list, bool skips_special) {
  std::vector<int64_t> ids(list.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    PyObject* item = PyList_GetItem(list.ptr(), static_cast<Py_ssize_t>(i));
    if (!PyLong_CheckExact(item)) return nb::none();
    int overflow;
    ids[i] = PyLong_AsLongLongAndOverflow(item, &overflow);  // -1 if it does
  }
  Text text;
  return decoder.decode(ids.data(), ids.data() + ids.size(), skips_special, text) ? to_str(text) : nb::none();
}

}  // namespace

void bind_decoder(nb::module_& module) {
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", &init_decoder, "data"_a, "offsets"_a, "flags"_a, "spaces_stripped"_a, "portable"_a)
      .def("decode_batch", &decode_batch, "ids"_a.noconvert(), "offsets"_a.noconvert(), "skips_special"_a)
      .def("decode_array", &decode_array, "ids"_a.noconvert(), "skips_special"_a)
      .def("decode_list", &decode_list, "ids"_a, "skips_special"_a);
}

}  // namespace tokbin
