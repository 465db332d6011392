"""The records that tokbin stores, their validation and their names. docs/format.md describes them."""
