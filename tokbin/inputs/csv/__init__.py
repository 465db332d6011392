"""CSV and TSV with a header. A quoted field may hold line ends, so a file is never split."""

from tokbin.inputs.csv.reader import read as read
