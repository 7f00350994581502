"""CSV files: `tokenizer` splits text, `layout` finds the header, `blocks` streams columns, `inference` types them."""
