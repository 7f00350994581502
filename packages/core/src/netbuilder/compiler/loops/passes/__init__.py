"""The passes on loop nests, which `compiler/pipeline.py` lists."""
