"""The models that retrieval leans on: embedders and rerankers, in this process or over HTTP."""
