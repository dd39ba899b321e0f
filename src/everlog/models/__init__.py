"""The tokenizer, embedders and language models. Each loads only when it is first used."""
