"""Lets the reference show the docstrings that estimators put together from those of their bases."""

import griffe

import daskem


class LiveDocstrings(griffe.Extension):
    def on_class_instance(self, *, cls, **unused):
        if cls.docstring and cls.name in daskem.__all__:
            cls.docstring.value = griffe.Docstring(getattr(daskem, cls.name).__doc__).value
