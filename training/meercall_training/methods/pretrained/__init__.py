"""Feature sets that use the embeddings of pretrained encoders."""
