"""Reads data sets, in whichever file format and shape, as examples of a few standard shapes.

    source = DataSource("data/test.jsonl")              # a file, a folder or a Hub id
    check_source(submission, source, "dataset")     # at submit: quick, and imports nothing heavy
    for batch in batches(encode_all(tokenizer, source, max_length=512, limit=128), 8):
        model(**batch)                              # input_ids, attention_mask and labels

A row passes through `rows` (from `files` or `datasets_library`), `columns`, `shapes` and
`conversation` to `examples`, and becomes tokens in `encoder`. An options class gains the flags
that name columns by deriving from `DataOptions`.
"""
