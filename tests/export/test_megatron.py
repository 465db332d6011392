from support import documents

from tests.export.exports import flat, read_with
from tokbin import export_source

MEGATRON = """
from megatron.core.datasets.indexed_dataset import IndexedDataset
def read(folder, width):
    parts = [IndexedDataset(str(path)[:-4]) for path in sorted(folder.glob("*.idx"))]
    assert all(part.document_indices.tolist() == list(range(len(part) + 1)) for part in parts)
    return [part[i].tolist() for part in parts for i in range(len(part))]
"""


def test_megatron_reads_its_export(web, wide, tmp_path):
    narrow, broad, shuffled = read_with(
        MEGATRON,
        export_source(web, tmp_path / "a", "megatron"),
        export_source(wide, tmp_path / "b", "megatron"),
        export_source(wide, tmp_path / "c", "megatron", shuffle=1),
    )
    assert narrow == documents(web) and broad == documents(wide) and max(flat(broad)) == 69_999
    assert shuffled != broad and sorted(shuffled) == sorted(broad)
