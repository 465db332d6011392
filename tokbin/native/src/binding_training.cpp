#include <nanobind/stl/string.h>

#include "binding.h"
#include "trainer.h"

using namespace nanobind::literals;

namespace tokbin {
namespace {

using Counts = Array<const uint64_t, nb::ndim<1>>;

Batch counted_pieces(const Bytes& data, const Offsets& offsets, const Counts& counts) {
  Batch batch = batch_of(data, offsets);
  require(batch.documents() == counts.size(), "each piece needs one count");
  require(std::find(batch.begin(), batch.end(), 0xFF) == batch.end(), "a piece is not UTF-8");
  return batch;
}

ptrdiff_t add_texts(PieceCounter& counter, const std::string& family, const Bytes& data, const Offsets& offsets,
                    bool portable) {
  const nb::gil_scoped_release unlocked;
  const InstructionSet& instructions = choose_instruction_set(portable);
  const Batch batch = batch_of(data, offsets);
  const ptrdiff_t invalid = instructions.first_invalid_utf8(batch);
  if (invalid < 0) instructions.count_pieces(family_named(family), batch, counter);
  return invalid;
}

void add_counts(PieceCounter& counter, const Bytes& data, const Offsets& offsets, const Counts& counts) {
  const nb::gil_scoped_release unlocked;
  const Batch batch = counted_pieces(data, offsets, counts);
  counter.add(batch.bounds.data(), batch.documents(), batch.end(), counts.data());
}

nb::tuple counts_of(const PieceCounter& counter) {
  std::vector<uint8_t> data;
  std::vector<int64_t> offsets{0};
  std::vector<uint64_t> counts;
  {
    const nb::gil_scoped_release unlocked;
    for (const auto& [text, count] : counter.sorted()) {
      data.insert(data.end(), text.begin(), text.end());
      offsets.push_back(static_cast<int64_t>(data.size()));
      counts.push_back(count);
    }
  }
  return nb::make_tuple(to_numpy(data), to_numpy(offsets), to_numpy(counts));
}

void init_trainer(Trainer* self, const Bytes& data, const Offsets& offsets, const Counts& counts) {
  const nb::gil_scoped_release unlocked;
  const Batch batch = counted_pieces(data, offsets, counts);
  std::vector<std::pair<std::string_view, uint64_t>> pieces;
  uint64_t total = 0, bytes;
  for (size_t i = 0; i < counts.size(); ++i) {
    const size_t size = bytes_between(batch.bounds[i], batch.bounds[i + 1]);
    require(counts.data()[i] > 0 && !__builtin_mul_overflow(counts.data()[i], size, &bytes) &&
                !__builtin_add_overflow(total, bytes, &total),
            "counts must be positive, and their bytes must fit in 64 bits");
    pieces.push_back({{reinterpret_cast<const char*>(batch.bounds[i]), size}, counts.data()[i]});
  }
  new (self) Trainer(pieces);
}

size_t merge(Trainer& trainer, size_t most) {
  const nb::gil_scoped_release unlocked;
  size_t made = 0;
  while (made < most && trainer.merge_once()) ++made;
  return made;
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::class_<PieceCounter>(module, "PieceCounter")
      .def(nb::init<>())
      .def("add_texts", &add_texts, "family"_a, "data"_a.noconvert(), "offsets"_a.noconvert(), "portable"_a)
      .def("add_counts", &add_counts, "data"_a, "offsets"_a, "counts"_a)
      .def("counts", &counts_of)
      .def("__len__", &PieceCounter::size);

  nb::class_<Trainer>(module, "Trainer")
      .def("__init__", &init_trainer, "data"_a, "offsets"_a, "counts"_a)
      .def("merge", &merge, "most"_a)
      .def("merges",
           [](const Trainer& trainer) {
             return to_numpy(reinterpret_cast<const uint32_t*>(trainer.merges().data()), 2 * trainer.merges().size());
           })
      .def("merge_counts", [](const Trainer& trainer) { return to_numpy(trainer.merge_counts()); })
      .def("exposures", [](const Trainer& trainer) { return to_numpy(trainer.exposures()); });
}

}  // namespace tokbin
