"""Text files, plain or compressed, as blocks of whole lines."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from layermodel.data.limits import MAX_LINE
from layermodel.errors import DataError

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK = 1 << 24  # characters


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def blocks(path: Path, size: int | None = None, skip_lines: int = 0, quoted: bool = False) -> Iterator[str]:
    """Blocks of about `size` characters whose lines end in LF. With `quoted`, none ends inside quotes."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            for _ in range(skip_lines):
                file.readline()
            while block := file.read(size or BLOCK):
                parts = [block, "" if block.endswith("\n") else file.readline(MAX_LINE + 1)]
                unclosed, spare = (
                    quoted and sum(part.count('"') for part in parts if '"' in part) % 2,
                    MAX_LINE,
                )
                while unclosed and spare > 0 and (line := file.readline(MAX_LINE + 1)):
                    parts.append(line)
                    unclosed, spare = line.count('"') % 2 == 0, spare - len(line)
                block = "".join(parts)
                _check_lines(path, block)
                yield block if block.endswith("\n") else block + "\n"
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise DataError(f"{path} is not UTF-8 text, near {near!r}. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _check_lines(path: Path, block: str) -> None:
    start = 0
    while len(block) - start > MAX_LINE:
        end = block.rfind("\n", start, start + MAX_LINE + 1)
        if end < 0:
            raise DataError(
                f"{path} has a line of more than {MAX_LINE:,} characters, the limit. It starts with "
                f"{block[start : start + 30]!r}. Each row must be on a line of its own."
            )
        start = end + 1
