"""Writes tests/data/parquet with pyarrow. The tests state the same records, and compare with JSON Lines."""

import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parent.parent / "data" / "parquet"


def write(name: str, rows: list[dict[str, Any]], **options: Any) -> None:
    pq.write_table(pa.Table.from_struct_array(pa.array(rows)), FOLDER / name, **options)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    many = [{"text": f"café {n % 7}"} for n in range(5000)]
    write("many.parquet", many, row_group_size=3000, compression="zstd")

    unused = {
        "score": float("nan"),
        "id": 2**63 - 1,
        "made": datetime.date(2024, 2, 1),
        "picture": {"bytes": b"\x89PNG\xff", "path": "a.png"},
        'it\'s "odd"; --': [float("inf")],
    }
    write("binary.parquet", [{"text": "café".encode(), **unused}])
    write("gap.parquet", [{"text": "a"}, {"text": None}])

    # A few hundred bytes that unfold into many megabytes
    write("repeated.parquet", [{"text": "ab " * 10_000}] * 2048, compression="zstd")
    write("long-list.parquet", [{"text": "a", "x": [1] * 4_000_000}], compression="zstd")

    def call(**arguments: object) -> dict[str, Any]:
        function = {"name": "weigh", "arguments": arguments}
        return {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": function}],
        }

    question = {"role": "user", "content": "How heavy?"}
    answers = [call(grams=3), call(share=0.5), {"role": "assistant", "content": "Light."}]
    write("chats.parquet", [{"messages": [question, answer]} for answer in answers])


if __name__ == "__main__":
    main()
