"""Reads data sets, in whichever file format and shape, as examples of a few standard shapes.

    source = DataSource("data/test.jsonl")              # a file, a folder or a Hub id
    check_source(submission, source, "dataset")     # at submit: quick, and imports nothing heavy
    for batch in batches(encode_all(tokenizer, source, max_length=512, limit=128), 8):
        model(**batch)                              # input_ids, attention_mask and labels

`DataSource` is in `source`, `check_source` and `read_examples` in `examples`, and the rest in
`tokens`. An options class gains the flags that name columns by deriving from `DataOptions`.
"""
