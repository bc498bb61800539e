"""A small Django and Celery project, and what `resultql demo` needs to run it."""
