"""Renders loop nests, which run strips of iterations of the user's loops without guards, as vectors and on threads."""
